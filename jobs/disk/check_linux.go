package disk

import (
	"cmp"
	"errors"
	"fmt"

	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/fat"
	"vmfailback.io/failback/jobs/disk/identity"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/layout"
)

// Findings are what Check has seen.
type Findings struct {
	layout.Plan
	Persist layout.Persist
	// Warnings stop nothing.
	Warnings []string
}

// Check writes nothing. It finds all that would stop Convert, but for a partition being mounted: it may run online.
func (d *Disk) Check() (Findings, error) {
	f, err := d.plan()
	if err != nil {
		return f, err
	}
	unfinished, err := d.shrinkJournal()
	switch {
	case err != nil:
		return f, err
	case unfinished.Step == journal.Shrinking:
		f.Class, f.Reason = layout.Shrink, "a shrink was interrupted; do not mount or repair "+d.PersistLabel+" before `convert` or `recover` has run"
		return f, nil
	case f.Class != layout.Shrink:
		return f, nil
	}
	s, err := d.newShrink(f.Figures.Target, f.Figures.MostUsed())
	if err == nil && s.superblock.Unclean {
		f.Warnings = append(f.Warnings, d.PersistLabel+" is mounted, or was not cleanly unmounted, so its figures may be stale and e2fsck has not seen it")
	} else if err == nil {
		err = s.prepare()
	}
	if err != nil {
		f.Plan = f.Declined(err)
	}
	return f, nil
}

// plan leaves out the slow checks of the data filesystem, which a shrink makes by itself before it writes.
func (d *Disk) plan() (f Findings, err error) {
	if f.Persist, err = d.persist(); err != nil {
		return f, err
	}
	if f.Warnings, err = d.table.Flaws(); err != nil {
		return f, err
	}
	f.Plan = layout.Decide(d.table.Table, f.Persist, d.Policy)
	if f.Class == layout.Proceed || f.Class == layout.Insufficient {
		return f, nil
	}
	var toolsErr error
	if f.Class == layout.Shrink {
		toolsErr = ext.CheckTools()
	}
	if err := errors.Join(d.rehearse(f.Builds), cmp.Or(toolsErr, d.checkConfig(&f))); err != nil {
		f.Plan = f.Declined(err)
	}
	return f, nil
}

func (d *Disk) persist() (layout.Persist, error) {
	persist := layout.Persist{Label: d.PersistLabel, OtherDisk: d.PersistDisk, Format: cmp.Or(d.PersistFormat, layout.Unknown)}
	data := d.table.Labelled(d.PersistLabel)
	if data == nil || d.PersistDisk != "" || d.PersistFormat == layout.ZFS {
		return persist, nil
	}
	format, superblock, err := ext.Probe(d.section(*data))
	persist.Format, persist.Size, persist.Used, persist.BlockSize = format, superblock.Size, superblock.Used, superblock.BlockSize
	persist.FixedBy = superblock.FixedBy
	return persist, err
}

// checkConfig makes sure that CONFIG has room for EVE's flag and, before a shrink, for the backup of the identity files.
func (d *Disk) checkConfig(f *Findings) error {
	partition := d.table.Labelled(layout.ConfigLabel)
	if partition == nil {
		f.Warnings = append(f.Warnings, "there is no CONFIG partition, so `backup` has nowhere to write")
		return nil
	}
	config, err := fat.Open(d.section(*partition))
	if err != nil {
		return fmt.Errorf("CONFIG cannot be read: %w; repair it with fsck.fat", err)
	}
	if armed := config.Has(identity.FlagName); armed {
		return nil
	}
	var sizes map[string]int64
	if f.Class == layout.Shrink {
		data := ext.Filesystem{Disk: d.device, Partition: *d.table.Labelled(d.PersistLabel)}
		if sizes, err = data.FileSizes(identity.Folders()); err != nil {
			return fmt.Errorf("%s cannot be read: %w; repair it with e2fsck", d.PersistLabel, err)
		}
	}
	return identity.CheckRoom(sizes, config.Free(), config.ClusterSize)
}
