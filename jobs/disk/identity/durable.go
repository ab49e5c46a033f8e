package identity

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// draftOf names the file that takes the place of another once it is whole. The name is fixed, so a leftover can be found.
func draftOf(name string) string { return name + ".draft" }

// replace leaves the old file or the new one, whenever the power goes.
func replace(name string, content []byte, mode fs.FileMode) error {
	if err := makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	draft, err := os.OpenFile(draftOf(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draftOf(name), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draftOf(name)))
	}
	// Linux's FAT renames to an empty entry, and fills in the size and the first cluster only when the file itself is synced.
	return errors.Join(syncPath(name), syncPath(filepath.Dir(name)))
}

func makeFolder(name string) error {
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o755); err != nil {
		return err
	}
	return syncPath(filepath.Dir(name))
}

// remove returns once a file or folder is durably gone.
func remove(name string) error {
	if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	return syncPath(filepath.Dir(name))
}

func syncPath(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
