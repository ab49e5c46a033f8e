package fat

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/filesystem/fat32"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// deepest ends the walk of a folder that contains itself.
const deepest = 64

// Make formats a partition as FAT32, with the files, label, serial number and boot code of another volume, if there is one.
func Make(partition *device.Section, sectorSize int64, from *Volume) error {
	if _, err := partition.WriteAt(make([]byte, size.MiB), 0); err != nil { // No old signature may show through.
		return err
	}
	if _, err := fat32.Create(&device.Storage{Section: partition}, partition.Size(), 0, sectorSize, "", false); err != nil {
		return err
	}
	to, err := Open(partition)
	if err != nil {
		return err
	}
	c := &copier{from: from, to: to, unused: firstCluster}
	root := io.Reader(&bytes.Buffer{})
	if from != nil {
		root = from.rootFolder()
		err = c.copyIdentity()
	}
	if err != nil {
		return err
	}
	if _, err := c.copyFolder(root, 0, 0); err != nil {
		return err
	}
	return c.writeTables()
}

// copier fills a new volume from its first cluster on, which is the top folder's.
type copier struct {
	from, to *Volume
	unused   uint32
}

// entry is one of a folder.
type entry []byte

func (e entry) isFolder() bool { return e[11]&0x10 != 0 }

// hasClusters is false for a deleted entry, a label, a piece of a long name, and an empty file.
func (e entry) hasClusters() bool {
	const deleted, labelOrLongName = 0xe5, 0x08
	return e[0] != deleted && e[11]&labelOrLongName == 0 && (e.isFolder() || e.size() > 0)
}

func (e entry) name() string { return strings.TrimSpace(string(e[:11])) }
func (e entry) size() int64  { return int64(binary.LittleEndian.Uint32(e[28:])) }

func (e entry) cluster(bits int64) uint32 {
	low := uint32(binary.LittleEndian.Uint16(e[26:]))
	if bits < 32 {
		return low
	}
	return uint32(binary.LittleEndian.Uint16(e[20:]))<<16 | low
}

func (e entry) setCluster(n uint32) {
	binary.LittleEndian.PutUint16(e[20:], uint16(n>>16))
	binary.LittleEndian.PutUint16(e[26:], uint16(n))
}

func (c *copier) allocate(bytes int64) (first uint32, err error) {
	first = c.unused
	c.unused += uint32(size.RoundUp(bytes, c.to.ClusterSize) / c.to.ClusterSize)
	if !c.to.isCluster(c.unused) { // The last cluster stays free for the journal.
		return 0, errors.New("its files do not fit the new size")
	}
	for at := first; at < c.unused; at++ {
		c.to.next[at] = at + 1
	}
	c.to.next[c.unused-1] = endOfChain
	return first, nil
}

// copyFolder returns the copy's first cluster. A parent of 0 is the top folder.
func (c *copier) copyFolder(content io.Reader, parent uint32, depth int) (uint32, error) {
	const mostEntries = 1 << 16
	raw, err := io.ReadAll(io.LimitReader(content, mostEntries*entryBytes))
	if err != nil {
		return 0, err
	}
	if depth > deepest {
		return 0, errors.New("a folder in it contains itself")
	}
	length := 0
	for length < len(raw) && raw[length] != 0 {
		length += entryBytes
	}
	folder := make([]byte, size.RoundUp(int64(length+1), c.to.ClusterSize))
	copy(folder, raw[:length])
	self, err := c.allocate(int64(len(folder)))
	if err != nil {
		return 0, err
	}
	asParent := self
	if depth == 0 {
		asParent = 0
	}
	for e := range slices.Chunk(entry(folder[:length]), entryBytes) {
		var cluster uint32
		switch {
		case !e.hasClusters():
		case e.name() == ".":
			cluster = self
		case e.name() == "..":
			cluster = parent
		case e.isFolder():
			cluster, err = c.copyFolder(c.from.chain(e.cluster(c.from.bits)), asParent, depth+1)
		default:
			cluster, err = c.copyFile(e)
		}
		if err != nil {
			return 0, err
		}
		if !e.isPieceOfName() {
			e.setCluster(cluster)
		}
	}
	_, err = c.to.partition.WriteAt(folder, c.to.cluster(self).Start)
	return self, err
}

func (e entry) isPieceOfName() bool { return e[11]&0x3f == 0x0f }

func (c *copier) copyFile(e entry) (uint32, error) {
	first, err := c.allocate(e.size())
	if err != nil {
		return 0, err
	}
	_, err = io.CopyN(io.NewOffsetWriter(c.to.partition, c.to.cluster(first).Start), c.from.chain(e.cluster(c.from.bits)), e.size())
	if errors.Is(err, io.EOF) {
		return 0, fmt.Errorf("the file %q in it is cut short", e.name())
	}
	return first, err
}

func (c *copier) copyIdentity() error {
	const serialOfFAT16, serialOfFAT32, serialAndLabel, code, signature = 39, 67, 15, 90, 510
	old, oldErr := device.Read(c.from.partition, layout.Extent{Size: 512})
	sector, err := device.Read(c.to.partition, layout.Extent{Size: 512})
	if err := errors.Join(oldErr, err); err != nil {
		return err
	}
	serial := serialOfFAT16
	if c.from.bits == 32 { // The boot code of the others cannot read FAT32.
		serial = serialOfFAT32
		copy(sector[:3], old)
		copy(sector[code:signature], old[code:])
	}
	copy(sector[serialOfFAT32:][:serialAndLabel], old[serial:])
	return c.writeWithBackup(sector, 0)
}

// writeWithBackup writes to the first sectors of the volume, and to their copy.
func (c *copier) writeWithBackup(data []byte, offset int64) error {
	_, err := c.to.partition.WriteAt(data, offset)
	_, backupErr := c.to.partition.WriteAt(data, offset+int64(c.to.boot.Backup)*int64(c.to.boot.SectorSize))
	return errors.Join(err, backupErr)
}

func (c *copier) writeTables() error {
	table, err := binary.Append(nil, binary.LittleEndian, c.to.next[:c.unused])
	for _, start := range []int64{c.to.table.Start, c.to.table.End()} {
		if err == nil {
			_, err = c.to.partition.WriteAt(table, start)
		}
	}
	const freeCountAt = 488
	free := binary.LittleEndian.AppendUint32(nil, uint32(c.to.Free()/c.to.ClusterSize))
	return errors.Join(err, c.writeWithBackup(free, int64(c.to.boot.InfoSector)*int64(c.to.boot.SectorSize)+freeCountAt))
}
