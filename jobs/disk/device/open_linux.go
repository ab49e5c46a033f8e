package device

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

type file struct {
	handle *os.File
	size   int64
}

// Open opens a block device or an image file. The caller closes its File.
// One that is opened for writing is locked against another run, and against QEMU.
func Open(path string, write bool) (Device, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeDevice {
		return nil, fmt.Errorf("%s is neither a block device nor an image file", path)
	}
	f, mode := &file{}, os.O_RDONLY
	if write {
		mode = os.O_RDWR
	}
	if f.handle, err = os.OpenFile(path, mode, 0); err != nil {
		return nil, err
	}
	f.size, err = f.handle.Seek(0, io.SeekEnd)
	if err == nil && write {
		err = f.lock()
	}
	if err == nil && !info.Mode().IsRegular() {
		err = f.DropCache() // The kernel caches a disk apart from its partitions, so it may hold what they have since replaced.
	}
	if err != nil {
		return nil, errors.Join(err, f.handle.Close())
	}
	return f, nil
}

func (f *file) lock() error {
	err := unix.FcntlFlock(f.handle.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("%s is in use by another run or by a virtual machine; wait for that to end", f.handle.Name())
	}
	return err
}

func (f *file) ReadAt(data []byte, offset int64) (int, error)  { return f.handle.ReadAt(data, offset) }
func (f *file) WriteAt(data []byte, offset int64) (int, error) { return f.handle.WriteAt(data, offset) }
func (f *file) Size() int64                                    { return f.size }
func (f *file) File() *os.File                                 { return f.handle }
func (f *file) DropCache() error                               { return unix.Fadvise(int(f.handle.Fd()), 0, 0, unix.FADV_DONTNEED) }

func (f *file) Sync(barrier Barrier) error {
	if err := f.handle.Sync(); err != nil {
		return fmt.Errorf("syncing %s: %w", barrier, err)
	}
	return nil
}
