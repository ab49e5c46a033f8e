package identity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Disarm removes the flag, and then the backup, once the data filesystem has its files.
func (p Paths) Disarm() error {
	err := p.checkDispensable()
	if err != nil {
		return err
	}
	err = remove(p.Flag)
	if err != nil {
		return err
	}
	return errors.Join(p.removeBackup(), remove(draftOf(p.Flag)))
}

// Clean removes what a conversion has left on CONFIG, where any extra file keeps the TPM from unsealing the vault's key.
func (p Paths) Clean() error {
	flag, err := p.readFlag()
	if err != nil {
		return err
	}
	if flag != "" {
		return fmt.Errorf("%s is still set, so the backup is still needed; run `restore --cleanup`", p.Flag)
	}
	return p.Disarm()
}

// readFlag refuses to take a mistyped name for a flag that is not set.
func (p Paths) readFlag() (string, error) {
	flag, err := ReadFlag(p.Flag)
	if err != nil || flag != "" {
		return flag, err
	}
	usual := filepath.Join(filepath.Dir(filepath.Clean(p.Backup)), FlagName)
	flag, err = ReadFlag(usual)
	if flag != "" {
		return "", fmt.Errorf("%s is not set, but %s is; name that with --flag-file", p.Flag, usual)
	}
	return "", err
}

// hasCompleteBackup goes by the manifest, which is written last and removed first. It says yes if in doubt.
func (p Paths) hasCompleteBackup() bool {
	_, err := os.Stat(filepath.Join(p.Backup, manifestName))
	return !errors.Is(err, fs.ErrNotExist) && len(p.backedUp()) > 0
}

// checkDispensable passes a backup that is partial, or whose files are all durably on the data filesystem.
func (p Paths) checkDispensable() error {
	if !p.hasCompleteBackup() {
		return nil
	}
	err := p.checkMounted()
	if err != nil {
		return err
	}
	entries, err := p.readManifest()
	if err != nil {
		return err
	}
	var lacking []string
	for _, file := range entries {
		if !p.isInPlace(file) {
			lacking = append(lacking, file.name)
			continue
		}
		err := p.syncInPlace(file.name)
		if err != nil {
			return err
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("%s may be the only sound copy of %s; copy that to %s, or remove the folder yourself if it is out of date",
			p.Backup, strings.Join(lacking, ", "), p.Persist)
	}
	return nil
}

// syncInPlace syncs a file and the folders above it: whoever wrote it may have left it in the cache.
func (p Paths) syncInPlace(name string) error {
	problems := []error{syncPath(p.Persist)}
	for ; name != "."; name = path.Dir(name) {
		problems = append(problems, syncPath(filepath.Join(p.Persist, name)))
	}
	return errors.Join(problems...)
}

// removeBackup starts with the manifest, so that what a power cut leaves counts as partial.
func (p Paths) removeBackup() error {
	err := remove(filepath.Join(p.Backup, manifestName))
	if err != nil {
		return err
	}
	return remove(p.Backup)
}
