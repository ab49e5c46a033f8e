package relay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// call is a system call that has succeeded, and that its thread has not yet returned from.
type call struct {
	thread         int
	number, result int64
	args           [6]uint64
}

type standIn struct {
	file   *os.File
	info   fs.FileInfo
	target Target
	buffer []byte
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making a file in memory: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func newStandIn(target Target, length int64) (*standIn, error) {
	file, err := memoryFile("partition")
	if err != nil {
		return nil, err
	}
	s := &standIn{file: file, target: target, buffer: make([]byte, 256*size.KiB)}
	s.info, err = file.Stat()
	if err := errors.Join(err, file.Truncate(length)); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *standIn) close() { _ = s.file.Close() } // It holds nothing.

// relay repeats on the target what a call has done to the stand-in.
func (s *standIn) relay(c call) error {
	var repeat func(call) error
	switch c.number {
	case unix.SYS_PREAD64, unix.SYS_READ:
		repeat = s.read
	case unix.SYS_PWRITE64, unix.SYS_WRITE:
		repeat = s.write
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		repeat = s.sync
	case unix.SYS_FALLOCATE:
		repeat = s.fallocate
	case unix.SYS_READV, unix.SYS_PREADV, unix.SYS_PREADV2, unix.SYS_WRITEV, unix.SYS_PWRITEV, unix.SYS_PWRITEV2,
		unix.SYS_SENDFILE, unix.SYS_SPLICE, unix.SYS_COPY_FILE_RANGE:
		repeat = func(call) error { return fmt.Errorf("it uses system call %d, which is not relayed", c.number) }
	default:
		return nil
	}
	opened, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", c.thread, int32(c.args[0])))
	if err != nil || !os.SameFile(opened, s.info) {
		return err
	}
	return repeat(c)
}

// extent returns the bytes that a read or write has covered.
func (c call) extent() (layout.Extent, error) {
	if c.number == unix.SYS_PREAD64 || c.number == unix.SYS_PWRITE64 {
		return layout.Extent{Start: int64(c.args[3]), Size: c.result}, nil
	}
	info, err := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", c.thread, int32(c.args[0])))
	var position int64
	if err == nil {
		_, err = fmt.Sscanf(string(info), "pos: %d", &position)
	}
	return layout.Extent{Start: position - c.result, Size: c.result}, err
}

// transfer copies between a chunk and the thread's buffer, from some way into that.
func (c call) transfer(how func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), chunk []byte, into int64) error {
	local := unix.Iovec{Base: &chunk[0]}
	local.SetLen(len(chunk))
	n, err := how(c.thread, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(c.args[1]) + uintptr(into), Len: len(chunk)}}, 0)
	if err == nil && n < len(chunk) {
		return io.ErrShortBuffer
	}
	return err
}

func (s *standIn) inChunks(extent layout.Extent, each func(chunk []byte, into int64) error) error {
	for into := int64(0); into < extent.Size; into += int64(len(s.buffer)) {
		if err := each(s.buffer[:min(int64(len(s.buffer)), extent.Size-into)], into); err != nil {
			return err
		}
	}
	return nil
}

func (s *standIn) read(c call) error {
	extent, err := c.extent()
	if err != nil {
		return err
	}
	return s.inChunks(extent, func(chunk []byte, into int64) error {
		if _, err := s.target.ReadAt(chunk, extent.Start+into); err != nil {
			return err
		}
		return c.transfer(unix.ProcessVMWritev, chunk, into)
	})
}

func (s *standIn) write(c call) error {
	extent, err := c.extent()
	if err != nil || extent.Size == 0 {
		return err
	}
	err = s.inChunks(extent, func(chunk []byte, into int64) error {
		if err := c.transfer(unix.ProcessVMReadv, chunk, into); err != nil {
			return err
		}
		_, err := s.target.WriteAt(chunk, extent.Start+into)
		return err
	})
	return cmp.Or(err, s.empty(extent))
}

func (s *standIn) sync(call) error {
	if s.target.Sync == nil {
		return nil
	}
	return s.target.Sync()
}

func (s *standIn) fallocate(c call) error {
	extent := layout.Extent{Start: int64(c.args[2]), Size: int64(c.args[3])}
	if c.args[1]&(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_ZERO_RANGE) == 0 {
		return s.empty(extent)
	}
	clear(s.buffer)
	return s.inChunks(extent, func(zeros []byte, into int64) error {
		_, err := s.target.WriteAt(zeros, extent.Start+into)
		return err
	})
}

// empty frees the memory behind a write that has been relayed.
func (s *standIn) empty(extent layout.Extent) error {
	const page = 2 * size.MiB // It may be a huge one.
	start := extent.Start - extent.Start%page
	return unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, size.RoundUp(extent.End(), page)-start)
}

// checkNothingMissed finds a write, or a mapping, of a kind that relay does not know: its pages are still in the stand-in.
func (s *standIn) checkNothingMissed() error {
	offset, err := s.file.Seek(0, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("it touched byte %d by a call that is not relayed", offset))
}
