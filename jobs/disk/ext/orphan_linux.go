package ext

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// release is one of e2fsprogs.
type release [3]int

var (
	knowsOrphanFile = release{1, 47, 0}
	// mendsOrphanFile renews the checksums of the blocks that it has moved, which cover their places.
	mendsOrphanFile = release{1, 47, 2}
)

func (r release) String() string            { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }
func (r release) before(other release) bool { return slices.Compare(r[:], other[:]) < 0 }

var banner = regexp.MustCompile(`(?m)^resize2fs (\d+)\.(\d+)(?:\.(\d+))?`)

func installedResize2fs() (release, error) {
	output, err := command("resize2fs").CombinedOutput() // It has no flag for this, but its usage starts with it.
	match := banner.FindStringSubmatch(string(output))
	if match == nil {
		return release{}, complaint("resize2fs", output, errors.Join(errors.New("it names no version"), err))
	}
	var installed release
	for i, digits := range match[1:] {
		installed[i], _ = strconv.Atoi(digits) // A missing part is 0.
	}
	return installed, nil
}

// CheckOrphanFile fails if the installed resize2fs would spoil the orphan file, in which ext4 lists deleted files that are still open.
func (f Filesystem) CheckOrphanFile(s Superblock, newSize int64) error {
	if s.orphanInode == 0 {
		return nil
	}
	installed, err := installedResize2fs()
	if err != nil {
		return err
	}
	label := f.Partition.Label
	remove := fmt.Sprintf("unmount %s, and run `tune2fs -O ^orphan_file %s`", label, f.nameForTools())
	// resize2fs drops a last group that is too small, so only whole ones are sure to stay.
	groups := max((newSize/s.BlockSize-s.firstBlock)/s.blocksPerGroup, 1)
	switch {
	case installed.before(knowsOrphanFile):
		return fmt.Errorf("%s has an orphan file, which resize2fs %s does not know; install e2fsprogs %s or later", label, installed, mendsOrphanFile)
	case s.orphanInode > groups*s.inodesPerGroup:
		return fmt.Errorf("%s has an orphan file, which resize2fs would spoil by renumbering it; %s", label, remove)
	case !s.hasChecksums || !installed.before(mendsOrphanFile):
		return nil
	}
	last, err := f.lastBlockOf(s.orphanInode)
	if err != nil {
		return err
	}
	if last >= min(s.firstBlock+groups*s.blocksPerGroup, newSize/s.BlockSize) {
		return fmt.Errorf("%s has an orphan file, which resize2fs %s would spoil by moving it; install e2fsprogs %s or later, or %s", label, installed, mendsOrphanFile, remove)
	}
	return nil
}

// lastBlockOf returns 0 for an inode that cannot be read: to report that is e2fsck's job.
func (f Filesystem) lastBlockOf(inode int64) (last int64, err error) {
	output, err := f.inspector("debugfs", "-c", "-R", fmt.Sprintf("blocks <%d>", inode)).Output()
	if err != nil {
		return 0, complaint("debugfs", output, err)
	}
	for field := range strings.FieldsSeq(string(output)) {
		block, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return 0, complaint("debugfs", output, err)
		}
		last = max(last, block)
	}
	return last, nil
}

// nameForTools is how an operator names the partition to e2fsprogs.
func (f Filesystem) nameForTools() string {
	file := f.Disk.File()
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		return fmt.Sprintf("'%s?offset=%d'", strings.ReplaceAll(file.Name(), "'", `'\''`), f.Partition.Start)
	}
	name, err := filepath.EvalSymlinks(file.Name())
	if err != nil {
		name = file.Name()
	}
	if endsInDigit := strings.TrimRight(name, "0123456789") != name; endsInDigit {
		name += "p"
	}
	return name + strconv.Itoa(f.Partition.Number)
}
