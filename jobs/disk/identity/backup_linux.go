package identity

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Paths say where the data filesystem is mounted, and where on CONFIG the backup and the flag go.
type Paths struct {
	Persist, Backup, Flag string
	// MountTable stands in for the kernel's, if it is set.
	MountTable string
}

// Validate refuses a backup folder that may hold more than a backup, because it will be removed.
func (p Paths) Validate() error {
	overlaps := within(p.Flag, p.Backup) || within(p.Persist, p.Backup) || within(p.Backup, p.Persist)
	if overlaps || p.holdsOtherFiles() {
		return fmt.Errorf("the backup folder %s is removed in the end, and it overlaps with other files; name a folder of its own", p.Backup)
	}
	return nil
}

// within says yes if in doubt.
func within(name, folder string) bool {
	name, nameErr := filepath.Abs(name)
	folder, folderErr := filepath.Abs(folder)
	inside, err := filepath.Rel(folder, name)
	return errors.Join(nameErr, folderErr, err) != nil || filepath.IsLocal(inside)
}

// holdsOtherFiles spares a folder that is named as a backup, in which a power cut may have left anything.
func (p Paths) holdsOtherFiles() bool {
	return !strings.Contains(filepath.Base(p.Backup), "backup") && slices.ContainsFunc(p.backedUp(), func(name string) bool {
		return !isIdentity(strings.TrimSuffix(name, draftOf("")))
	})
}

// backedUp lists the files in the backup folder, but for the manifest.
func (p Paths) backedUp() (names []string) {
	_ = fs.WalkDir(os.DirFS(p.Backup), ".", func(name string, entry fs.DirEntry, err error) error { // What cannot be listed cannot be removed either.
		if err == nil && !entry.IsDir() && !strings.HasPrefix(name, manifestName) {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// Arm copies the identity files, unless the value is GrowOnly, and then sets the flag. It returns how many the backup holds.
// A backup that the flag already vouches for is kept: it may be the only sound copy.
func (p Paths) Arm(value string) (files int, err error) {
	before, err := p.readFlag()
	if err != nil {
		return 0, err
	}
	shrinkWasAskedFor := before != "" && before != GrowOnly
	vouchedFor := (before != "" && p.hasCompleteBackup()) || (shrinkWasAskedFor && len(p.backedUp()) > 0)
	if vouchedFor {
		_, err = p.readManifest() // No shrink may rely on a backup that cannot be restored.
	} else {
		err = p.backUp(value)
	}
	if err != nil {
		return 0, err
	}
	return len(p.backedUp()), replace(p.Flag, []byte(value+"\n"), 0o644)
}

// backUp takes the place of any earlier backup.
func (p Paths) backUp(value string) error {
	err := p.checkDispensable()
	if err != nil {
		return err
	}
	if value == GrowOnly {
		return p.removeBackup()
	}
	sizes, err := p.listFiles()
	if err != nil {
		return err
	}
	err = p.removeBackup()
	if err != nil {
		return err
	}
	err = p.copyFiles(sizes)
	if err != nil {
		return errors.Join(err, p.removeBackup())
	}
	return nil
}

func (p Paths) copyFiles(sizes map[string]int64) error {
	var config syscall.Statfs_t
	if err := errors.Join(makeFolder(p.Backup), syscall.Statfs(p.Backup, &config)); err != nil {
		return err
	}
	clusterSize := int64(config.Bsize) //nolint:unconvert // Its type depends on the architecture.
	if err := CheckRoom(sizes, int64(config.Bavail)*clusterSize, clusterSize); err != nil {
		return err
	}
	var manifest []byte
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		content, err := os.ReadFile(filepath.Join(p.Persist, name))
		if err != nil {
			return err
		}
		if err := replace(filepath.Join(p.Backup, name), content, 0o600); err != nil {
			return err
		}
		manifest = fmt.Appendf(manifest, "%s  %s\n", digestOf(content), name)
	}
	return replace(filepath.Join(p.Backup, manifestName), manifest, 0o600)
}

// listFiles returns the size of each identity file. There is at least one.
func (p Paths) listFiles() (map[string]int64, error) {
	err := p.checkMounted()
	if err != nil {
		return nil, err
	}
	persist, sizes := os.DirFS(p.Persist), map[string]int64{}
	for _, pattern := range slices.Concat(writtenOnce, rewritten) {
		names, _ := fs.Glob(persist, pattern) // The patterns are well formed.
		for _, name := range names {
			info, err := fs.Stat(persist, name)
			if err != nil {
				return nil, err
			}
			if info.Mode().IsRegular() {
				sizes[name] = info.Size()
			}
		}
	}
	if len(sizes) == 0 {
		return nil, fmt.Errorf("%s has no identity files; name the device's data filesystem with --persist", p.Persist)
	}
	return sizes, nil
}
