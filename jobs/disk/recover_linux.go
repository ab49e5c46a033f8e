package disk

import (
	"errors"
	"fmt"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/journal"
)

// Recover makes the disk safe to mount after any interruption, and starts nothing new.
func (d *Disk) Recover() error {
	if err := d.settleShrink(); err != nil || d.DryRun {
		return err
	}
	if err := d.mend(); err != nil {
		return err
	}
	if d.table.Need(d.Sizes) == 0 {
		return journal.InTail(d.table.Table).Clear(d.device)
	}
	return nil
}

// Discard drops the journal without rolling back. It is the way out if the filesystem has been used since.
func (d *Disk) Discard() error {
	data := d.table.Labelled(d.PersistLabel)
	if err := journal.InTail(d.table.Table).Clear(d.device); err != nil || data == nil {
		return err
	}
	release, err := d.kernel.Claim(data.Extent)
	if err != nil {
		return err
	}
	defer release()
	return journal.InFilesystem(*data).Clear(d.device)
}

func (d *Disk) shrinkJournal() (journal.Record, error) {
	data := d.table.Labelled(d.PersistLabel)
	if data == nil {
		return journal.Record{}, nil
	}
	return journal.InFilesystem(*data).Read(d.device)
}

// settleShrink rolls back a shrink that was cut off before its commit, and finishes one that was cut off after it.
func (d *Disk) settleShrink() error {
	record, err := d.shrinkJournal()
	if err != nil || record.Step == journal.None {
		return err
	}
	if d.DryRun {
		return errors.New("a shrink was interrupted, so nothing can be planned; run `recover` first")
	}
	data := ext.Filesystem{Disk: d.device, Partition: *d.table.Labelled(d.PersistLabel)}
	release, err := d.kernel.Claim(data.Partition.Extent)
	if err != nil {
		return err
	}
	defer release()
	_, superblock, err := ext.Probe(data.Section())
	switch {
	case err != nil:
		return err
	case record.Step == journal.Shrunk && superblock.Size > record.Target: // Someone has grown it again.
		return journal.InFilesystem(data.Partition).Clear(d.device)
	case record.Step == journal.Shrunk:
		return d.cut(data.Partition, record.Target)
	case superblock.Visits != record.Visits:
		return fmt.Errorf("%s has been mounted or repaired since its shrink was interrupted, so a rollback would damage it, and it may have lost files; "+
			"copy the disk, then run `recover --discard`", d.PersistLabel)
	}
	if err := ext.CheckTools(); err != nil {
		return err
	}
	return d.rollBack(data, record)
}

func (d *Disk) rollBack(data ext.Filesystem, record journal.Record) error {
	d.say("Rolling back the unfinished shrink of %s", d.PersistLabel)
	if err := record.Log.RollBack(data.Section()); err != nil {
		return fmt.Errorf("the rollback failed; do not mount %s, and run `recover`: %w", d.PersistLabel, err)
	}
	if err := d.device.Sync(device.RolledBack); err != nil {
		return err
	}
	if err := data.Verify(); err != nil {
		return fmt.Errorf("%s has errors after its rollback, so the medium may be failing; copy the disk, then run `recover --discard` and e2fsck: %w", d.PersistLabel, err)
	}
	return journal.InFilesystem(data.Partition).Clear(d.device)
}
