// Package device is the one way by which a disk is read, written and synced.
package device

import (
	"fmt"
	"io"
	"os"

	"vmfailback.io/failback/jobs/disk/layout"
)

// Barrier names what a sync makes durable. The power-cut tests show that each is needed.
type Barrier string

// The barriers.
const (
	EarlierRun    Barrier = "what an earlier run wrote"
	Repair        Barrier = "what e2fsck has repaired"
	UndoLog       Barrier = "the undo log"
	Shrunk        Barrier = "the shrunk filesystem"
	Commit        Barrier = "the end of the shrink"
	RolledBack    Barrier = "the restored filesystem"
	NewPartitions Barrier = "the new partitions"
	FirstGPT      Barrier = "one copy of the GPT"
	SecondGPT     Barrier = "the other copy of the GPT"
	MBR           Barrier = "the MBR"
	JournalEnd    Barrier = "the end of the journal"
)

// ReadWriter is a disk or a part of one.
type ReadWriter interface {
	io.ReaderAt
	io.WriterAt
}

// Device is a whole disk.
type Device interface {
	ReadWriter
	Size() int64
	Sync(Barrier) error
	// DropCache makes the next reads come from the medium, as far as they have been synced.
	DropCache() error
	// File is for programs that only read, and for questions to the kernel.
	File() *os.File
}

// Section is a part of a disk. It refuses a write that would reach beyond it.
type Section struct {
	*io.SectionReader
	disk   ReadWriter
	extent layout.Extent
}

// NewSection counts offsets from the start of the extent.
func NewSection(disk ReadWriter, extent layout.Extent) *Section {
	return &Section{io.NewSectionReader(disk, extent.Start, extent.Size), disk, extent}
}

// WriteAt implements io.WriterAt.
func (s *Section) WriteAt(data []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(data)) > s.extent.Size {
		return 0, fmt.Errorf("a write of %d bytes at %d would leave a partition of %d", len(data), offset, s.extent.Size)
	}
	return s.disk.WriteAt(data, s.extent.Start+offset)
}

// Read returns the bytes of an extent.
func Read(from io.ReaderAt, extent layout.Extent) ([]byte, error) {
	data := make([]byte, extent.Size)
	_, err := from.ReadAt(data, extent.Start)
	return data, err
}
