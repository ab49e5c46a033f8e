// Package fat copies a FAT filesystem into a larger one.
//
// go-diskfs formats the new one, and reads both to compare them. The folders are copied here, entry for entry, because the
// library writes entries that fsck.fat rejects: for empty files, for ".." and for names that begin with a dot.
package fat

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// bootSector has the fields that FAT12, FAT16 and FAT32 share, and then those of FAT32.
type bootSector struct {
	_                  [11]byte
	SectorSize         uint16
	SectorsPerCluster  uint8
	ReservedSectors    uint16
	Tables             uint8
	RootEntries        uint16
	Sectors16          uint16
	_                  uint8
	SectorsPerTable16  uint16
	_                  [8]byte
	Sectors32          uint32
	SectorsPerTable32  uint32
	_                  [4]byte
	RootCluster        uint32
	InfoSector, Backup uint16
}

const (
	entryBytes   = 32
	firstCluster = 2
	endOfChain   = 0x0fffffff
)

// Volume is a FAT filesystem whose chains of clusters have been checked.
type Volume struct {
	partition *device.Section
	boot      bootSector
	// bits is the width of an entry of the table: 12, 16 or 32.
	bits int64
	// table is the first copy of the table, and root the top folder of FAT12 and FAT16. The clusters follow that.
	table, root layout.Extent
	// ClusterSize is the unit in which files take space.
	ClusterSize int64
	// next holds the table's entry for each cluster.
	next []uint32
}

// Open refuses a damaged table, on which go-diskfs would loop for ever.
func Open(partition *device.Section) (*Volume, error) {
	v := &Volume{partition: partition}
	if err := binary.Read(io.NewSectionReader(partition, 0, 512), binary.LittleEndian, &v.boot); err != nil {
		return nil, err
	}
	b, sector := v.boot, int64(v.boot.SectorSize)
	v.ClusterSize = sector * int64(b.SectorsPerCluster)
	v.table = layout.Extent{Start: int64(b.ReservedSectors) * sector, Size: int64(cmp.Or(uint32(b.SectorsPerTable16), b.SectorsPerTable32)) * sector}
	total := int64(cmp.Or(uint32(b.Sectors16), b.Sectors32)) * sector
	if sector != 512 && sector != 4096 || v.ClusterSize == 0 || b.Tables != 2 || total > partition.Size() {
		return nil, errors.New("it holds no FAT filesystem that fits it")
	}
	v.root = layout.Extent{Start: v.table.End() + v.table.Size, Size: size.RoundUp(int64(b.RootEntries)*entryBytes, sector)}
	clusters := (total - v.root.End()) / v.ClusterSize
	const mostOfFAT12 = 4084
	switch {
	case b.RootEntries == 0:
		v.bits = 32
	case clusters > mostOfFAT12:
		v.bits = 16
	default:
		v.bits = 12
	}
	if clusters <= 0 || (clusters+firstCluster)*v.bits > v.table.Size*8 {
		return nil, errors.New("its boot sector is damaged")
	}
	if err := v.readTable(clusters + firstCluster); err != nil {
		return nil, err
	}
	return v, v.checkChains()
}

func (v *Volume) readTable(entries int64) error {
	raw, err := device.Read(v.partition, layout.Extent{Start: v.table.Start, Size: entries*v.bits/8 + 4})
	mask := uint32(1)<<min(v.bits, 28) - 1
	v.next = make([]uint32, entries)
	for i := range entries {
		bit := i * v.bits
		v.next[i] = binary.LittleEndian.Uint32(raw[bit/8:]) >> (bit % 8) & mask
	}
	return err
}

func (v *Volume) isCluster(n uint32) bool { return n >= firstCluster && int(n) < len(v.next) }

// checkChains passes a table in which each cluster that is in use lies on one chain, and every chain ends.
func (v *Volume) checkChains() error {
	damaged := errors.New("its chains of clusters cross, loop or break off")
	pointedAt, unvisited := make([]bool, len(v.next)), 0
	for _, next := range v.next[firstCluster:] {
		if !v.isCluster(next) {
			continue
		}
		if pointedAt[next] || v.next[next] == 0 {
			return damaged
		}
		pointedAt[next] = true
		unvisited++
	}
	for head := uint32(firstCluster); v.isCluster(head); head++ {
		for at := v.next[head]; !pointedAt[head] && v.isCluster(at); at = v.next[at] {
			unvisited--
		}
	}
	if unvisited != 0 {
		return damaged
	}
	return nil
}

// Free is the space that is left.
func (v *Volume) Free() (bytes int64) {
	for _, next := range v.next[firstCluster:] {
		if next == 0 {
			bytes += v.ClusterSize
		}
	}
	return bytes
}

func (v *Volume) cluster(n uint32) layout.Extent {
	return layout.Extent{Start: v.root.End() + int64(n-firstCluster)*v.ClusterSize, Size: v.ClusterSize}
}

// chain reads the clusters from one on.
func (v *Volume) chain(first uint32) io.Reader {
	var runs []layout.Extent
	for at := first; v.isCluster(at) && v.next[at] != 0; at = v.next[at] {
		if last := len(runs) - 1; last >= 0 && runs[last].End() == v.cluster(at).Start {
			runs[last].Size += v.ClusterSize
		} else {
			runs = append(runs, v.cluster(at))
		}
	}
	readers := make([]io.Reader, len(runs))
	for i, run := range runs {
		readers[i] = device.NewSection(v.partition, run)
	}
	return io.MultiReader(readers...)
}

func (v *Volume) rootFolder() io.Reader {
	if v.bits == 32 {
		return v.chain(v.boot.RootCluster)
	}
	return device.NewSection(v.partition, v.root)
}
