// Package table reads and writes a disk's GPT and MBR.
package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// OnDisk is a table as it was read.
type OnDisk struct {
	layout.Table
	disk   device.Device
	parsed *gpt.Table
}

// header holds the fields that must be checked before go-diskfs trusts them.
type header struct {
	Signature               [8]byte
	_                       [32]byte
	FirstUsable, _          uint64
	_                       [16]byte
	ArrayAt                 uint64
	Entries, BytesOfAnEntry uint32
}

// Read returns the primary GPT, or the backup if that is damaged. A sector size of 0 is found out.
func Read(disk device.Device, sectorSize int64) (*OnDisk, error) {
	head, sectorSize, err := findHeader(disk, sectorSize)
	if err != nil {
		return nil, err
	}
	storage := &device.Storage{Section: device.NewSection(disk, layout.Extent{Size: disk.Size()})}
	parsed, err := gpt.Read(storage, int(sectorSize), int(sectorSize))
	if err != nil {
		return nil, fmt.Errorf("both copies of the GPT are damaged; restore one with gdisk: %w", err)
	}
	if enlarged := parsed.TotalSize() != uint64(disk.Size()/sectorSize*sectorSize); enlarged {
		parsed.Resize(uint64(disk.Size()))
	}
	parsed.ProtectiveMBR = false // Or the library would write the MBR too.

	span := func(first, last uint64) layout.Extent {
		const beyondAnyDisk = 1 << 48
		first, last = min(first, beyondAnyDisk), min(last, beyondAnyDisk)
		return layout.Extent{Start: int64(first) * sectorSize, Size: (int64(last) - int64(first) + 1) * sectorSize}
	}
	t := &OnDisk{layout.Table{SectorSize: sectorSize, Usable: span(head.FirstUsable, parsed.LastDataSector()), Slots: int(head.Entries)}, disk, parsed}
	for _, p := range parsed.Partitions {
		t.Partitions = append(t.Partitions, layout.Partition{
			Number: p.Index, Label: p.Name, GUID: p.GUID, Type: string(p.Type), Attributes: p.Attributes, Extent: span(p.Start, p.End),
		})
	}
	if err := t.Validate(); err != nil {
		return nil, fmt.Errorf("the GPT is damaged: %w; mend it with gdisk", err)
	}
	t.MBR, err = readMBR(disk, sectorSize)
	return t, err
}

// findHeader returns the first header whose checksum holds, and the sector size that its place implies.
func findHeader(disk device.Device, givenSize int64) (header, int64, error) {
	for _, backup := range []bool{false, true} {
		for _, sectorSize := range []int64{512, 4096} {
			sector := int64(1)
			if backup {
				sector = disk.Size()/sectorSize - 1
			}
			head, found := readHeader(disk, sector*sectorSize)
			if !found {
				continue
			}
			if givenSize != 0 && givenSize != sectorSize {
				return head, 0, fmt.Errorf("the GPT is for sectors of %d bytes, not %d; leave out --sector", sectorSize, givenSize)
			}
			// go-diskfs writes the entries right beside each header, whatever is there.
			arrayBytes := int64(head.Entries) * gpt.PartitionEntrySize
			usual := head.BytesOfAnEntry == gpt.PartitionEntrySize && arrayBytes <= size.MiB && arrayBytes%sectorSize == 0 && (backup || head.ArrayAt == 2)
			if !usual {
				return head, 0, errors.New("the GPT's entries have an unusual place or size, which this tool cannot write back; reinstall instead")
			}
			return head, sectorSize, nil
		}
	}
	return header{}, 0, errors.New("it has no GPT, or both copies are damaged; name the whole boot disk, not a partition")
}

func readHeader(disk device.Device, offset int64) (head header, found bool) {
	raw, err := device.Read(disk, layout.Extent{Start: offset, Size: int64(binary.Size(head)) + 4})
	if err != nil {
		return head, false
	}
	_, err = binary.Decode(raw, binary.LittleEndian, &head)
	checksum := binary.LittleEndian.Uint32(raw[16:])
	clear(raw[16:20])
	return head, err == nil && string(head.Signature[:]) == "EFI PART" && checksum == crc32.ChecksumIEEE(raw)
}

type write struct {
	offset int64
	data   []byte
}

// recorder collects what go-diskfs would write, so that the order and the syncs are ours.
type recorder struct {
	io.ReaderAt
	writes []write
}

func (r *recorder) WriteAt(data []byte, offset int64) (int, error) {
	r.writes = append(r.writes, write{offset, slices.Clone(data)})
	return len(data), nil
}

// changes returns the writes that each copy lacks in order to hold a table.
func (t *OnDisk) changes(want layout.Table) (primary, backup []write, err error) {
	if err := want.Validate(); err != nil { // The library would write it all the same.
		return nil, nil, err
	}
	next, sector := *t.parsed, uint64(t.SectorSize)
	next.Partitions = nil
	for _, p := range want.Partitions {
		next.Partitions = append(next.Partitions, &gpt.Partition{
			Index: p.Number, Name: p.Label, GUID: p.GUID, Type: gpt.Type(p.Type), Attributes: p.Attributes,
			Start: uint64(p.Start) / sector, End: uint64(p.End())/sector - 1, Size: uint64(p.Size),
		})
	}
	encoded := &recorder{ReaderAt: t.disk}
	if err := next.Write(&device.Storage{Section: device.NewSection(encoded, layout.Extent{Size: t.disk.Size()})}, t.disk.Size()); err != nil {
		return nil, nil, err
	}
	for _, w := range encoded.writes {
		extent := layout.Extent{Start: w.offset, Size: int64(len(w.data))}
		present, err := device.Read(t.disk, extent)
		switch {
		case err != nil:
			return nil, nil, err
		case extent.Overlaps(t.Usable):
			return nil, nil, errors.New("the GPT is damaged: it leaves itself no room; mend it with gdisk")
		case bytes.Equal(present, w.data):
		case w.offset < t.Usable.Start:
			primary = append(primary, w)
		default:
			backup = append(backup, w)
		}
	}
	return primary, backup, nil
}

// Flaws lists what Mend would put right.
func (t *OnDisk) Flaws() (flaws []string, err error) {
	_, backup, err := t.changes(t.Table)
	if t.parsed.RecoveredFromBackup {
		flaws = append(flaws, "the primary GPT is damaged, so the backup is used")
	} else if len(backup) > 0 {
		flaws = append(flaws, "the backup GPT is damaged, misplaced or out of date")
	}
	if t.MendedMBR() != t.MBR {
		flaws = append(flaws, "the hybrid MBR does not point at the ESP")
	}
	return flaws, err
}

// Mend makes both copies of the GPT and the MBR agree.
func (t *OnDisk) Mend() error { return t.Write(t.Table) }

// Write stores a table so that one whole copy of the GPT is on the disk at every moment, and then mends the MBR.
func (t *OnDisk) Write(want layout.Table) error {
	fresh, err := Read(t.disk, t.SectorSize)
	if err != nil {
		return err
	}
	if !slices.Equal(fresh.Partitions, t.Partitions) { // An update may have set an image's bits.
		return errors.New("something else has changed the partition table meanwhile, so it is left as it is; run this again")
	}
	primary, backup, err := t.changes(want)
	if err != nil {
		return err
	}
	spare, inForce := backup, primary
	if t.parsed.RecoveredFromBackup {
		spare, inForce = primary, backup
	}
	if err := t.apply(spare, device.FirstGPT); err != nil {
		return err
	}
	if err := t.apply(inForce, device.SecondGPT); err != nil {
		return err
	}
	t.Partitions, t.parsed.RecoveredFromBackup = want.Partitions, false
	return t.mendMBR()
}

func (t *OnDisk) apply(writes []write, barrier device.Barrier) error {
	if len(writes) == 0 {
		return nil
	}
	for _, w := range writes {
		if _, err := t.disk.WriteAt(w.data, w.offset); err != nil {
			return fmt.Errorf("writing %s: %w", barrier, err)
		}
	}
	return t.disk.Sync(barrier)
}
