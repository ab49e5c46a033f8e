package fat

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/diskfs/go-diskfs/filesystem/fat12"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/size"
)

// files opens the volume with go-diskfs.
func (v *Volume) files(storage *device.Storage) (fs.ReadDirFS, error) {
	switch v.bits {
	case 12:
		return fat12.Read(storage, storage.Size(), 0, 0)
	case 16:
		return fat16.Read(storage, storage.Size(), 0, 0)
	}
	return fat32.Read(storage, storage.Size(), 0, 0)
}

// Has says whether the top folder has a file.
func (v *Volume) Has(name string) bool {
	files, err := v.files(&device.Storage{Section: v.partition})
	if err == nil {
		_, err = files.Open(name)
	}
	return err == nil
}

// Digest covers the path and the content of every file and folder.
func (v *Volume) Digest() ([]byte, error) {
	storage, digest := &device.Storage{Section: v.partition}, sha256.New()
	files, err := v.files(storage)
	if err != nil {
		return nil, err
	}
	err = walk(files, ".", func(name string, info fs.FileInfo) error {
		_, _ = fmt.Fprintf(digest, "%q %t %d\n", name, info.IsDir(), info.Size())
		if info.IsDir() || info.Size() == 0 {
			return nil
		}
		file, err := files.Open(name)
		if err == nil {
			_, err = io.CopyBuffer(digest, io.LimitReader(file, info.Size()), make([]byte, size.MiB))
		}
		return err
	})
	return digest.Sum(nil), cmp.Or(storage.ReadErr, err)
}

// walk is not fs.WalkDir, which would follow a folder that contains itself.
func walk(files fs.ReadDirFS, folder string, visit func(string, fs.FileInfo) error) error {
	entries, err := files.ReadDir(folder)
	if err != nil {
		return err
	}
	if strings.Count(folder, "/") > deepest {
		return errors.New("a folder in it contains itself")
	}
	for _, e := range entries {
		name := path.Join(folder, e.Name())
		info, err := e.Info()
		if err == nil {
			err = visit(name, info)
		}
		if err == nil && e.IsDir() {
			err = walk(files, name, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
