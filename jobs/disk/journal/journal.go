// Package journal keeps a conversion's step on the disk, in one sector that no filesystem uses.
// A sector is written whole or not at all, so it needs no second copy.
package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/undo"
)

// Step is how far a conversion has come.
type Step uint32

// The steps. Their numbers are stored.
const (
	None Step = iota
	// Shrinking says that the filesystem is unusable until it has been rolled back.
	Shrinking
	// Shrunk says that the filesystem is sound, and that its partition has yet to be cut.
	Shrunk
	// Growing says that the new partitions are being built, or are next.
	Growing
)

// Record is the journal's content. All but Step are for a shrink, and offsets count from its partition's start.
type Record struct {
	Step Step
	// Target is the partition's size once it is cut.
	Target int64
	Log    undo.Log
	// Visits shows whether anyone else has touched the filesystem since.
	Visits ext.Visits
	// Filesystem is the one that is shrunk. Format 1 lacks it, and has zeros in its place.
	Filesystem ext.ID
}

const (
	magic   = "storage-resizer\n"
	version = 2
	// Size is that of the journal.
	Size = 512
)

// stored is followed by zeros, and by a checksum in the last four bytes. That, Magic and Version keep their places in every format.
type stored struct {
	Magic   [len(magic)]byte
	Version uint32
	Record
}

// Place is where on the disk a journal is kept.
type Place int64

// InFilesystem is the place for a shrink: ext leaves its first 1,024 bytes unused, and a reformat wipes them.
func InFilesystem(p layout.Partition) Place { return Place(p.Start + Size) }

// InTail is the place for growing: the last usable bytes of the disk, which no new partition fills.
func InTail(t layout.Table) Place { return Place(t.Usable.End() - Size) }

// Extent is the bytes that the journal takes.
func (p Place) Extent() layout.Extent { return layout.Extent{Start: int64(p), Size: Size} }

// ErrDamaged says that no storage-resizer can use a journal.
var ErrDamaged = errors.New("damaged")

// Read returns the zero Record if there is no journal.
func (p Place) Read(disk io.ReaderAt) (Record, error) {
	sector, err := device.Read(disk, p.Extent())
	if err != nil || !bytes.HasPrefix(sector, []byte(magic)) {
		return Record{}, err
	}
	var s stored
	_, err = binary.Decode(sector, binary.LittleEndian, &s)
	whole := err == nil && binary.LittleEndian.Uint32(sector[Size-4:]) == checksum(sector)
	if whole && s.Version > version {
		return Record{}, fmt.Errorf("a newer storage-resizer left a journal of version %d; finish with that one", s.Version)
	}
	if !whole || s.Version == 0 || s.Step > Growing {
		return Record{}, fmt.Errorf("the journal at byte %d is %w; copy the disk, then run `recover --discard` and e2fsck", p, ErrDamaged)
	}
	return s.Record, nil
}

// IsFreeFor says whether a journal may take the place of these bytes.
func IsFreeFor(sector []byte) bool {
	return bytes.HasPrefix(sector, []byte(magic)) || bytes.Equal(sector, make([]byte, Size))
}

// Write stores a record, and leaves the sync to the caller.
func (p Place) Write(disk io.WriterAt, r Record) error {
	_, err := disk.WriteAt(encode(r), int64(p))
	return err
}

// Clear durably removes the journal, if there is one.
func (p Place) Clear(disk device.Device) error {
	sector, err := device.Read(disk, p.Extent())
	if err != nil || !bytes.HasPrefix(sector, []byte(magic)) {
		return err
	}
	if _, err := disk.WriteAt(make([]byte, Size), int64(p)); err != nil {
		return err
	}
	return disk.Sync(device.JournalEnd)
}

func encode(r Record) []byte {
	sector := make([]byte, Size)
	_, _ = binary.Encode(sector, binary.LittleEndian, stored{[len(magic)]byte([]byte(magic)), version, r}) // Its size is fixed, and fits.
	binary.LittleEndian.PutUint32(sector[Size-4:], checksum(sector))
	return sector
}

func checksum(sector []byte) uint32 { return crc32.ChecksumIEEE(sector[:Size-4]) }
