package disk

import (
	"cmp"
	"errors"
	"fmt"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
	"vmfailback.io/failback/jobs/disk/undo"
)

// shrink is one attempt to make the data partition smaller.
type shrink struct {
	ext.Filesystem
	superblock ext.Superblock
	after      layout.Partition
	// reach is the partition, and the free space after it.
	reach layout.Extent
	// mostUsed is how much the filesystem may hold.
	mostUsed int64
	// guard is nil if the filesystem is small enough already. toMove is how much of it lies beyond the cut.
	guard  *undo.Guard
	toMove int64
}

// Shrink cuts the data partition to at most the target. If that fails, the filesystem is as it was.
func (d *Disk) Shrink(target int64) error { return d.shrinkTo(target, target) }

func (d *Disk) shrinkTo(target, mostUsed int64) error {
	if err := d.settleShrink(); err != nil {
		return err
	}
	s, err := d.newShrink(target, mostUsed)
	if err != nil {
		return err
	}
	if s.after == s.Partition {
		d.say("%s is small enough: %s", d.PersistLabel, size.Format(s.Partition.Size))
		return d.Recover()
	}
	release, err := d.kernel.Claim(s.reach)
	if err != nil {
		return err
	}
	defer release()

	d.say("Checking %s", d.PersistLabel)
	err = s.prepare()
	if errors.Is(err, errUnsound) && d.FixErrors && !d.DryRun {
		d.say("Repairing %s: %v", d.PersistLabel, err)
		err = s.repair()
	}
	if err != nil {
		return err
	}
	d.say("Shrinking %s from %s to %s", d.PersistLabel, size.Format(s.Partition.Size), size.Format(s.after.Size))
	if d.DryRun {
		return nil
	}
	if err := d.mend(); err != nil {
		return err
	}
	if err := d.resize(s); err != nil {
		return err
	}
	return d.cut(s.Partition, s.after.Size)
}

func (d *Disk) newShrink(target, mostUsed int64) (*shrink, error) {
	data := d.table.Labelled(d.PersistLabel)
	if data == nil {
		return nil, fmt.Errorf("no partition is labelled %s; name the data partition with --persist-label", d.PersistLabel)
	}
	format, superblock, err := ext.Probe(d.section(*data))
	if err != nil {
		return nil, err
	}
	s := &shrink{Filesystem: ext.Filesystem{Disk: d.device, Partition: *data}, superblock: superblock, reach: d.withTail(*data), mostUsed: mostUsed}
	if s.after, err = d.table.PlanShrink(*data, target); err != nil || s.after == *data {
		return s, err
	}
	sector, err := device.Read(d.device, journal.InFilesystem(*data).Extent())
	switch {
	case err != nil:
		return nil, err
	case format != layout.Ext:
		return nil, fmt.Errorf("%s is %s, and only ext can be shrunk; use a larger disk", data.Label, format)
	case superblock.Size > data.Size:
		return nil, fmt.Errorf("the filesystem of %s is larger than its partition; enlarge that with gdisk", data.Label)
	case superblock.FixedBy != "":
		return nil, fmt.Errorf("%s has the feature %s, with which it cannot be shrunk; use a larger disk, or reinstall", data.Label, superblock.FixedBy)
	case !journal.IsFreeFor(sector):
		return nil, fmt.Errorf("bytes 512 to 1023 of %s are not zero, and the journal goes there; if nothing boots from them, zero them", data.Label)
	}
	err = errors.Join(d.table.CheckNoUpdate(), ext.CheckTools())
	if err != nil || superblock.Size <= s.after.Size {
		return s, err
	}
	return s, s.CheckOrphanFile(superblock, s.after.Size)
}

var errUnsound = errors.New("repair it with e2fsck, or give --fix-errors")

// prepare writes nothing.
func (s *shrink) prepare() error {
	label, blockSize := s.Partition.Label, s.superblock.BlockSize
	if s.superblock.Unclean {
		return fmt.Errorf("%s is mounted, or was not cleanly unmounted; unmount it, or else %w", label, errUnsound)
	}
	if err := s.Verify(); err != nil {
		return fmt.Errorf("%s has errors (%w); %w", label, err, errUnsound)
	}
	if s.superblock.Size <= s.after.Size {
		return nil
	}
	least, err := s.MinimumBlocks()
	if err != nil {
		return err
	}
	if least*blockSize > s.after.Size {
		return fmt.Errorf("%s is too full: resize2fs needs %s, and it would get %s; delete some files", label, size.Format(least*blockSize), size.Format(s.after.Size))
	}
	free, err := s.FreeExtents(blockSize)
	if err != nil {
		return err
	}
	used, logRoom := s.superblock.Size, int64(0) // The superblock's own count may be stale.
	for _, extent := range free {
		used -= extent.Size
		logRoom += max(extent.End()-max(extent.Start, s.after.Size), 0)
	}
	if used > s.mostUsed {
		return fmt.Errorf("%s is too full: it holds %s, and may hold %s once shrunk; delete some files", label, size.Format(used), size.Format(s.mostUsed))
	}
	s.toMove = s.superblock.Size - s.after.Size - logRoom
	// A small cut may have no room of its own.
	beyond := layout.Extent{Start: s.superblock.Size, Size: (s.reach.Size - s.superblock.Size) / blockSize * blockSize}
	free = append(free, beyond)
	logRoom += beyond.Size
	// A guess: the bitmaps and the copies of the superblock, and about a block of inodes or names for each 4 MiB that moves.
	if logRoom < 64*blockSize+s.toMove/1024 {
		return undo.ErrFull
	}
	s.guard, err = undo.NewGuard(s.Disk, s.reach, blockSize, free, size.RoundUp(s.after.Size, blockSize))
	return err
}

// repair tries the least that may do first. It succeeds only if a fresh check finds nothing.
func (s *shrink) repair() (err error) {
	for _, all := range []bool{false, true} {
		if err := s.Repair(all); err != nil {
			return err
		}
		if _, s.superblock, err = ext.Probe(s.Section()); err != nil {
			return err
		}
		if err = s.prepare(); !errors.Is(err, errUnsound) {
			break
		}
	}
	return err
}

// resize returns with the filesystem small and the journal saying so, or else with the filesystem rolled back.
func (d *Disk) resize(s *shrink) error {
	place := journal.InFilesystem(s.Partition)
	record := journal.Record{Step: journal.Shrinking, Target: s.after.Size, Visits: s.superblock.Visits, Filesystem: s.superblock.ID}
	if s.guard != nil {
		record.Log = s.guard.Log()
		if err := place.Write(d.device, record); err != nil {
			return err
		}
		if err := s.run(d.meter(s.toMove)); err != nil {
			return errors.Join(err, d.rollBack(s.Filesystem, record))
		}
	}
	if err := d.device.Sync(device.Shrunk); err != nil {
		return err
	}
	record.Step = journal.Shrunk
	return place.Write(d.device, record)
}

type metered struct {
	device.ReadWriter
	count func(int)
}

func (m metered) WriteAt(data []byte, offset int64) (int, error) {
	m.count(len(data))
	return m.ReadWriter.WriteAt(data, offset)
}

func (s *shrink) run(count func(int)) error {
	if err := s.Resize(metered{s.guard, count}, s.after.Size/s.superblock.BlockSize); err != nil {
		return err
	}
	if err := s.guard.Flush(); err != nil {
		return err
	}
	_, superblock, err := ext.Probe(s.Section())
	if err == nil && superblock.Size > s.after.Size {
		err = errors.New("resize2fs left the filesystem too large")
	}
	return cmp.Or(err, s.Verify())
}

// cut makes the partition as small as its filesystem has become.
func (d *Disk) cut(data layout.Partition, newSize int64) error {
	if err := d.device.Sync(device.Commit); err != nil {
		return err
	}
	data.Size = newSize
	after := d.table.With(data)
	if tail := journal.InTail(after); after.Tail().Contains(tail.Extent()) {
		if err := tail.Write(d.device, journal.Record{Step: journal.Growing}); err != nil {
			return err
		}
	}
	if err := d.table.Write(after); err != nil {
		return err
	}
	d.say("%s is now %s", data.Label, size.Format(newSize))
	return journal.InFilesystem(data).Clear(d.device)
}
