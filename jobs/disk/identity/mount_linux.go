package identity

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// dataFormats are those that EVE gives its data filesystem.
var dataFormats = []string{"ext2", "ext3", "ext4", "zfs"}

// mount is a line of /proc/self/mountinfo.
type mount struct {
	// root is the folder of the filesystem that is mounted, which is / unless this is a bind mount.
	root, format string
}

// checkMounted passes only the whole of an ext or ZFS filesystem. Being a mount point is not enough:
// a container has one at /persist even if the host has mounted nothing there.
func (p Paths) checkMounted() error {
	const remedy = "mount the data filesystem, and name it with --persist"
	found, err := p.persistMount()
	switch {
	case err != nil:
		return fmt.Errorf("%w; %s", err, remedy)
	case found == nil:
		return fmt.Errorf("nothing is mounted at %s; %s", p.Persist, remedy)
	case !slices.Contains(dataFormats, found.format):
		return fmt.Errorf("%s is %s, and neither ext nor ZFS; %s", p.Persist, found.format, remedy)
	case found.root != "/":
		return fmt.Errorf("%s is only the folder %s of a filesystem; %s", p.Persist, found.root, remedy)
	}
	return nil
}

// persistMount returns the topmost mount at Persist, or nil.
func (p Paths) persistMount() (*mount, error) {
	folder, err := filepath.Abs(p.Persist)
	if err != nil {
		return nil, err
	}
	folder, err = filepath.EvalSymlinks(folder)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	err = unix.Stat(folder, &stat)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", folder, err)
	}
	table, err := os.ReadFile(cmp.Or(p.MountTable, "/proc/self/mountinfo"))
	if err != nil {
		return nil, fmt.Errorf("cannot tell what is mounted without /proc: %w", err)
	}
	// The number tells a mount that is in use from one that a later mount of a parent folder hides.
	number := fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(folder)
	var found *mount
	for line := range strings.Lines(string(table)) {
		place, source, _ := strings.Cut(line, " - ")
		fields := strings.Split(place, " ") // Its ID, its parent's, the device's number, the root and the mount point come first.
		isAtPersist := len(fields) > 4 && fields[2] == number && fields[4] == escaped
		if isAtPersist {
			format, _, _ := strings.Cut(source, " ")
			found = &mount{root: fields[3], format: format}
		}
	}
	return found, nil
}
