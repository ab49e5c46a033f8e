package device

import (
	"cmp"
	"io/fs"
	"os"

	"github.com/diskfs/go-diskfs/backend"
)

// Storage is a section as go-diskfs wants it. It has no Sync, so the library makes none of its own.
type Storage struct {
	*Section
	// ReadErr is the first read that failed. The library ignores some.
	ReadErr error
}

var _ backend.Storage = (*Storage)(nil)

// ReadAt implements backend.Storage.
func (s *Storage) ReadAt(data []byte, offset int64) (int, error) {
	n, err := s.Section.ReadAt(data, offset)
	s.ReadErr = cmp.Or(s.ReadErr, err)
	return n, err
}

// Writable implements backend.Storage.
func (s *Storage) Writable() (backend.WritableFile, error) { return s, nil }

// Stat implements backend.Storage.
func (*Storage) Stat() (fs.FileInfo, error) { return nil, backend.ErrNotSuitable }

// Sys implements backend.Storage.
func (*Storage) Sys() (*os.File, error) { return nil, backend.ErrNotSuitable }

// Path implements backend.Storage.
func (*Storage) Path() string { return "" }

// Close implements backend.Storage.
func (*Storage) Close() error { return nil }
