package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"vmfailback.io/failback/jobs/disk"
	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/identity"
	"vmfailback.io/failback/jobs/disk/kernel"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// diskFlags are those of the commands that open a disk.
type diskFlags struct {
	path string
	disk.Options
}

func (a *app) addDiskFlags() *diskFlags {
	f := &diskFlags{Options: disk.Options{Policy: layout.Policy{Sizes: layout.DefaultSizes, MaxFullPercent: 90}, Progress: a.errOut}}
	a.flags.StringVar(&f.path, "disk", "", "The boot disk: a block device or an image file (required)")
	a.flags.Int64Var(&f.SectorSize, "sector", 0, "The logical sector size, 512 or 4096 (default: as the GPT shows)")
	a.flags.StringVar(&f.PersistLabel, "persist-label", layout.PersistLabel, "The label of the data partition")
	a.sizeFlag(&f.Sizes.ESP, "esp", "The least `size` of the EFI System Partition")
	a.sizeFlag(&f.Sizes.ESPB, "esp-b", "The least `size` of its spare")
	a.sizeFlag(&f.Sizes.IMGA, "imga", "The least `size` of IMGA")
	a.sizeFlag(&f.Sizes.IMGB, "imgb", "The least `size` of IMGB")
	return f
}

func (a *app) addPolicyFlags(f *diskFlags) {
	a.flags.StringVar(&f.PersistDisk, "persist-disk", "", "The disk that holds the data, if that is not the boot disk")
	a.flags.Func("persist-type", "The data's `filesystem`: ext4, zfs or auto (default auto)", func(text string) error {
		switch strings.ToLower(text) {
		case "ext2", "ext3", "ext4":
			f.PersistFormat = layout.Ext
		case "zfs", "zfs_member":
			f.PersistFormat = layout.ZFS
		case "auto", "unknown", "":
		default:
			return errors.New("give ext4, zfs or auto")
		}
		return nil
	})
	a.flags.IntVar(&f.MaxFullPercent, "max-full", f.MaxFullPercent, "How full, in percent, a shrink may leave the data partition")
	a.sizeFlag(&f.Margin, "margin", "The free `size` that a shrink must leave (default 2177M and 1.639% of the filesystem)")
}

func (a *app) addWriteFlags(f *diskFlags) {
	a.flags.BoolVar(&f.FixErrors, "fix-errors", false, "Before a shrink, let e2fsck repair the data filesystem")
	a.flags.BoolVar(&f.DryRun, "dry-run", false, "Stop before the first write")
}

func (f *diskFlags) validate() error {
	switch {
	case f.path == "":
		return errors.New("--disk is required")
	case !slices.Contains([]int64{0, 512, 4096}, f.SectorSize):
		return errors.New("--sector must be 512 or 4096")
	case f.MaxFullPercent < 1 || f.MaxFullPercent > 100:
		return errors.New("--max-full must be from 1 to 100")
	}
	return nil
}

func (f *diskFlags) open(use func(*disk.Disk, device.Device) error) error {
	if err := f.validate(); err != nil {
		return usageError{err}
	}
	dev, err := device.Open(f.path, !f.DryRun)
	if err != nil {
		return err
	}
	defer func() { _ = dev.File().Close() }() // All that matters has been synced.
	options := f.Options
	if sameFile(f.path, f.PersistDisk) {
		options.PersistDisk = ""
	}
	view, err := kernel.Of(dev.File())
	if err != nil {
		return err
	}
	d, err := disk.Open(dev, view, options)
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	return use(d, dev)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func (a *app) change(f *diskFlags, do func(*disk.Disk) error) error {
	return f.open(func(d *disk.Disk, _ device.Device) error {
		if err := do(d); err != nil {
			return err
		}
		if err := d.Adopt(); err != nil {
			return err
		}
		if f.DryRun {
			a.note("This was a dry run: nothing was written.")
		} else {
			a.note("%s complete", a.flags.Name())
		}
		return nil
	})
}

func (a *app) convert() error {
	f := a.addDiskFlags()
	a.addPolicyFlags(f)
	a.addWriteFlags(f)
	if err := a.parse(); err != nil {
		return err
	}
	return a.change(f, (*disk.Disk).Convert)
}

func (a *app) grow() error {
	f := a.addDiskFlags()
	a.addWriteFlags(f)
	if err := a.parse(); err != nil {
		return err
	}
	return a.change(f, (*disk.Disk).Grow)
}

func (a *app) recover() error {
	f := a.addDiskFlags()
	discard := a.flags.Bool("discard", false, "Drop a journal that cannot be rolled back")
	a.flags.BoolVar(&f.ForceRollback, "force", false, "Roll back even if e2fsck would still find errors, as on a failing medium")
	if err := a.parse(); err != nil {
		return err
	}
	if *discard && f.ForceRollback {
		return usageError{errors.New("give --discard or --force, not both")}
	}
	if *discard {
		return a.change(f, (*disk.Disk).Discard)
	}
	return a.change(f, (*disk.Disk).Recover)
}

func (a *app) shrink() error {
	f := a.addDiskFlags()
	a.addWriteFlags(f)
	var target int64
	a.sizeFlag(&target, "shrink-to", "The most `size` that the data partition may keep")
	flagFile := a.flags.String("flag-file", "", "A file with that size, which wins if it is there and not empty")
	if err := a.parse(); err != nil {
		return err
	}
	flagged, err := identity.ReadFlag(*flagFile)
	switch {
	case err != nil:
		return err
	case flagged == identity.GrowOnly:
		return usageError{fmt.Errorf("%s says %s; run `grow`", *flagFile, flagged)}
	case flagged != "":
		if target, err = size.Parse(flagged); err != nil {
			return usageError{fmt.Errorf("%s: %w", *flagFile, err)}
		}
	case target == 0:
		return usageError{errors.New("give --shrink-to, or a --flag-file that holds a size")}
	}
	return a.change(f, func(d *disk.Disk) error { return d.Shrink(target) })
}
