// Package kernel asks Linux what it holds of a disk.
package kernel

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"vmfailback.io/failback/jobs/disk/layout"
)

// Disk is the kernel's view of a block device or an image file.
type Disk struct {
	// Sys is sysfs.
	Sys fs.FS
	// Number is a block device's major and minor, such as 8:0. It is empty for an image file.
	Number string
	// Image identifies an image file.
	Image fs.FileInfo
	// OpenExclusive opens a block device by name. It fails with EBUSY if that is mounted in any namespace, or otherwise held.
	OpenExclusive func(name string) (io.Closer, error)
	// Reread has the kernel read the partition table again.
	Reread func() error
}

// Of returns the view of an open disk.
func Of(file *os.File) (Disk, error) {
	info, err := file.Stat()
	if err != nil {
		return Disk{}, err
	}
	disk := Disk{Sys: os.DirFS("/sys")}
	if info.Mode().IsRegular() {
		disk.Image = info
		return disk, nil
	}
	number := info.Sys().(*syscall.Stat_t).Rdev
	disk.Number = fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number))
	disk.OpenExclusive = func(name string) (io.Closer, error) { return os.OpenFile("/dev/"+name, os.O_RDONLY|os.O_EXCL, 0) }
	disk.Reread = func() error { return unix.IoctlSetInt(int(file.Fd()), unix.BLKRRPART, 0) }
	return disk, nil
}

type partition struct {
	name string
	layout.Extent
}

func (d Disk) partitions() (all []partition, err error) {
	dir := path.Join("dev/block", d.Number)
	entries, err := fs.ReadDir(d.Sys, dir)
	if err != nil {
		return nil, fmt.Errorf("cannot tell which partitions are in use; mount /sys: %w", err)
	}
	for _, entry := range entries {
		start, startErr := d.sectors(path.Join(dir, entry.Name(), "start"))
		length, lengthErr := d.sectors(path.Join(dir, entry.Name(), "size"))
		if isPartition := startErr == nil && lengthErr == nil; isPartition {
			all = append(all, partition{entry.Name(), layout.Extent{Start: start, Size: length}})
		}
	}
	return all, nil
}

// sectors reads a count, which sysfs gives in 512 bytes whatever the disk's sector size.
func (d Disk) sectors(name string) (int64, error) {
	text, err := fs.ReadFile(d.Sys, name)
	if err != nil {
		return 0, err
	}
	count, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return count * 512, err
}

// Claim fails if any of the extents is mounted. On a block device, it also keeps them from being mounted until release.
func (d Disk) Claim(extents ...layout.Extent) (release func(), err error) {
	var held []io.Closer
	release = func() {
		for _, device := range held {
			_ = device.Close() // It was only read.
		}
	}
	if d.Number == "" {
		return release, d.checkLoopDevices()
	}
	partitions, err := d.partitions()
	if err != nil {
		return nil, err
	}
	for _, p := range partitions {
		if !slices.ContainsFunc(extents, p.Overlaps) {
			continue
		}
		device, err := d.OpenExclusive(p.name)
		if errors.Is(err, unix.EBUSY) {
			err = fmt.Errorf("/dev/%s is mounted or otherwise in use; unmount it first", p.name)
		}
		if err != nil {
			release()
			return nil, err
		}
		held = append(held, device)
	}
	return release, nil
}

func (d Disk) checkLoopDevices() error {
	names, err := fs.Glob(d.Sys, "block/loop*/loop/backing_file")
	for _, name := range names {
		backing, _ := fs.ReadFile(d.Sys, name) // It may have been detached meanwhile.
		info, statErr := os.Stat(strings.TrimSuffix(string(backing), "\n"))
		if statErr == nil && os.SameFile(info, d.Image) {
			return fmt.Errorf("the image is attached to /dev/%s, and may be mounted; detach it first", strings.Split(name, "/")[1])
		}
	}
	return err
}

// Outdated says whether the kernel maps the disk by another table than this.
func (d Disk) Outdated(table layout.Table) (bool, error) {
	if d.Number == "" {
		return false, nil
	}
	mapped, err := d.partitions()
	stale := slices.ContainsFunc(mapped, func(known partition) bool {
		return !slices.ContainsFunc(table.Partitions, func(p layout.Partition) bool { return p.Extent == known.Extent })
	})
	return stale || len(mapped) > 0 && len(mapped) != len(table.Partitions), err
}

// ErrRebootNeeded says that all is written, and that the kernel still uses the old places.
var ErrRebootNeeded = errors.New("the new table is written, but the disk is busy and the kernel keeps the old one; reboot before anything writes to the boot partitions")

// Adopt has the kernel use a table that is on the disk.
func (d Disk) Adopt(table layout.Table) error {
	outdated, err := d.Outdated(table)
	if err != nil || !outdated {
		return err
	}
	if err := d.Reread(); err != nil {
		return fmt.Errorf("%w (%w)", ErrRebootNeeded, err)
	}
	return nil
}
