package disk

import (
	"errors"
	"fmt"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/layout"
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

// The reasons for which a sound journal cannot be used.
var (
	errOtherFilesystem = errors.New("cannot be recognized as the filesystem that the journal was written for")
	errVisited         = errors.New("has been mounted or repaired since its shrink was interrupted")
)

// Discard drops the journal, unless it holds a rollback that would work.
func (d *Disk) Discard() error {
	data, tail := d.table.Labelled(d.PersistLabel), journal.InTail(d.table.Table)
	if data == nil {
		return tail.Clear(d.device)
	}
	release, err := d.kernel.Claim(data.Extent)
	if err != nil {
		return err
	}
	defer release()
	err = d.checkNothingToRollBack(ext.Filesystem{Disk: d.device, Partition: *data})
	if err != nil {
		return err
	}
	err = tail.Clear(d.device)
	if err != nil {
		return err
	}
	return journal.InFilesystem(*data).Clear(d.device)
}

// checkNothingToRollBack also fails if it cannot tell.
func (d *Disk) checkNothingToRollBack(data ext.Filesystem) error {
	record, err := d.shrinkJournal()
	switch {
	case errors.Is(err, journal.ErrDamaged), errors.Is(err, errOtherFilesystem):
		return nil
	case err != nil:
		return err
	case record.Step != journal.Shrinking:
		return nil
	}
	err = d.rehearseRollBack(data, record)
	switch {
	case errors.Is(err, errVisited), errors.Is(err, ext.ErrFlawed):
		return nil
	case err != nil:
		return err
	}
	return fmt.Errorf("the shrink of %s can be rolled back, and without that it may lose files; run plain `recover`", d.PersistLabel)
}

// shrinkJournal returns a journal only for the filesystem that it was written for: another can leave its sector in place.
func (d *Disk) shrinkJournal() (journal.Record, error) {
	data := d.table.Labelled(d.PersistLabel)
	if data == nil {
		return journal.Record{}, nil
	}
	record, err := journal.InFilesystem(*data).Read(d.device)
	if err != nil || record.Step == journal.None {
		return record, err
	}
	same, err := isWrittenFor(d.section(*data), record)
	if err != nil {
		return journal.Record{}, err
	}
	if !same {
		return journal.Record{}, fmt.Errorf("%s %w; run `recover --discard`, which drops the journal and keeps the partition as it is", d.PersistLabel, errOtherFilesystem)
	}
	return record, nil
}

func isWrittenFor(partition *device.Section, record journal.Record) (bool, error) {
	format, now, err := ext.Probe(partition)
	if err != nil || format != layout.Ext {
		return false, err
	}
	if record.Filesystem != (ext.ID{}) {
		return now.ID == record.Filesystem, nil
	}
	// A journal in format 1 names no filesystem, but its undo log starts with the old superblock.
	preview, err := record.Log.Preview(partition)
	if err != nil {
		return false, err
	}
	if !preview.Restores(ext.SuperblockAt) {
		return now.Visits == record.Visits, nil
	}
	_, before, err := ext.Probe(preview)
	return now.ID == before.ID, err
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
	if record.Step == journal.Shrunk {
		return d.resumeCut(data, record.Target)
	}
	if d.ForceRollback {
		err = d.checkMayRollBack(data, record)
	} else {
		err = d.rehearseRollBack(data, record)
	}
	if err != nil {
		return err
	}
	return d.rollBack(data, record)
}

func (d *Disk) resumeCut(data ext.Filesystem, target int64) error {
	_, superblock, err := ext.Probe(data.Section())
	if err != nil {
		return err
	}
	resizedSince := superblock.Size > target || data.Partition.Size < target
	if resizedSince {
		return journal.InFilesystem(data.Partition).Clear(d.device)
	}
	err = ext.CheckTools()
	if err != nil {
		return err
	}
	err = data.Verify() // Other data can leave the old superblock in place, too.
	if err != nil {
		return fmt.Errorf("%s has errors, so it is not cut; repair it with e2fsck and run `recover`, or if it holds something else, run `recover --discard`: %w", d.PersistLabel, err)
	}
	return d.cut(data.Partition, target)
}

func (d *Disk) checkMayRollBack(data ext.Filesystem, record journal.Record) error {
	_, superblock, err := ext.Probe(data.Section())
	if err != nil {
		return err
	}
	if superblock.Visits != record.Visits {
		return fmt.Errorf("%s %w, so a rollback would damage it, and it may have lost files; copy the disk, then run `recover --discard`", d.PersistLabel, errVisited)
	}
	return ext.CheckTools()
}

// rehearseRollBack writes nothing. It has e2fsck judge what a rollback would leave.
func (d *Disk) rehearseRollBack(data ext.Filesystem, record journal.Record) error {
	err := d.checkMayRollBack(data, record)
	if err != nil {
		return err
	}
	preview, err := record.Log.Preview(device.NewSection(d.device, d.withTail(data.Partition)))
	if err != nil {
		return err
	}
	err = ext.VerifyView(preview, data.Partition.Size)
	if errors.Is(err, ext.ErrFlawed) {
		return fmt.Errorf("%s would still have errors after a rollback; if it holds something else, run `recover --discard`, "+
			"and if the medium is failing, copy the disk and run `recover --force`: %w", d.PersistLabel, err)
	}
	if err != nil {
		return fmt.Errorf("the rollback cannot be rehearsed; do not mount %s, and run `recover` again, or `recover --force` to do without: %w", d.PersistLabel, err)
	}
	return nil
}

func (d *Disk) rollBack(data ext.Filesystem, record journal.Record) error {
	d.say("Rolling back the unfinished shrink of %s", d.PersistLabel)
	if err := record.Log.RollBack(device.NewSection(d.device, d.withTail(data.Partition))); err != nil {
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
