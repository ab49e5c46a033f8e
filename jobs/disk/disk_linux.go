// Package disk converts an old EVE boot disk in place. It shares no code with the rest of failback.
//
// Every step can be cut off by a loss of power and run again. docs/boot-disk.md says how.
package disk

import (
	"fmt"
	"io"
	"strings"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/kernel"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
	"vmfailback.io/failback/jobs/disk/table"
	"vmfailback.io/failback/jobs/disk/text"
)

// Options are those of all commands that open a disk.
type Options struct {
	// SectorSize is found out if it is 0.
	SectorSize int64
	layout.Policy
	// PersistLabel names the data partition. PersistDisk and PersistFormat override what the disk shows.
	PersistLabel, PersistDisk string
	PersistFormat             layout.Format
	// FixErrors lets e2fsck repair the data filesystem before it is shrunk.
	FixErrors bool
	// ForceRollback rolls the right filesystem back even if that leaves it with errors.
	ForceRollback bool
	// DryRun stops before the first write.
	DryRun bool
	// Progress gets a line for each step.
	Progress io.Writer
}

// Disk is a boot disk that is open.
type Disk struct {
	Options
	device device.Device
	kernel kernel.Disk
	table  *table.OnDisk
}

// Open reads a disk's partition table.
func Open(dev device.Device, view kernel.Disk, options Options) (*Disk, error) {
	if !options.DryRun { // A run that was killed has left writes in the cache, and this one builds on what it reads.
		if err := dev.Sync(device.EarlierRun); err != nil {
			return nil, err
		}
	}
	t, err := table.Read(dev, options.SectorSize)
	return &Disk{options, dev, view, t}, err
}

func (d *Disk) say(format string, args ...any) {
	_, _ = fmt.Fprintln(d.Progress, text.Line(fmt.Sprintf(format, args...)))
}

// meter returns a function that counts bytes, and reports each tenth of the total.
func (d *Disk) meter(total int64) func(bytes int) {
	var done, reported int64
	return func(bytes int) {
		done += int64(bytes)
		if tenths := done * 10 / max(total, 1); tenths > reported && tenths < 10 && total > 100*size.MiB {
			reported = tenths
			d.say("  %d%%", tenths*10)
		}
	}
}

func (d *Disk) section(p layout.Partition) *device.Section {
	return device.NewSection(d.device, p.Extent)
}

// withTail is the data partition and, if it is the last, the free space up to the journal there. The undo log may use both.
func (d *Disk) withTail(data layout.Partition) layout.Extent {
	if data.End() != d.table.Tail().Start {
		return data.Extent
	}
	end := max(data.End(), journal.InTail(d.table.Table).Extent().Start)
	return layout.Extent{Start: data.Start, Size: end - data.Start}
}

// Adopt has the kernel use the table. It returns kernel.ErrRebootNeeded if the disk is too busy for that.
func (d *Disk) Adopt() error {
	if d.DryRun {
		return nil
	}
	return d.kernel.Adopt(d.table.Table)
}

// Convert does all that the disk needs. It changes nothing on one that is declined.
func (d *Disk) Convert() error {
	if err := d.settleShrink(); err != nil {
		return err
	}
	plan, err := d.plan()
	if err != nil {
		return err
	}
	if plan.Class == layout.Insufficient {
		return fmt.Errorf("%s: %s", plan.Class, plan.Reason)
	}
	d.say("%s: %s", plan.Class, plan.Reason)
	if plan.Class == layout.Shrink {
		if err := d.probeClaim(mustBeIdle(plan.Builds)...); err != nil {
			return err
		}
		if err := d.shrinkTo(plan.Figures.Target, plan.Figures.MostUsed()); err != nil || d.DryRun {
			return err
		}
	}
	return d.Grow()
}

// probeClaim finds a mounted partition now, which a later step would stumble on.
func (d *Disk) probeClaim(extents ...layout.Extent) error {
	release, err := d.kernel.Claim(extents...)
	if err == nil {
		release()
	}
	return err
}

// mend puts right what a power cut has left of a write to the tables.
func (d *Disk) mend() error {
	flaws, err := d.table.Flaws()
	if err != nil || len(flaws) == 0 {
		return err
	}
	d.say("Mending the tables: %s", strings.Join(flaws, "; "))
	return d.table.Mend()
}
