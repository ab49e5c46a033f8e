package disk

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/fat"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// Grow builds the partitions that are small or missing in free space, and switches to them in one write of the GPT.
// The old ones are left as they are.
func (d *Disk) Grow() error {
	if err := d.settleShrink(); err != nil {
		return err
	}
	builds, after, err := d.table.PlanGrow(d.Sizes)
	if err != nil {
		return err
	}
	if len(builds) == 0 {
		return d.Recover()
	}
	release, err := d.kernel.Claim(mustBeIdle(builds)...)
	if err != nil {
		return err
	}
	defer release()
	if err := d.rehearse(builds); err != nil {
		return err
	}
	if d.DryRun {
		for _, b := range builds {
			d.say("Would build %s: %s at %s", b.Role, size.Format(b.To.Size), size.Format(b.To.Start))
		}
		return nil
	}

	if err := d.mend(); err != nil {
		return err
	}
	place := journal.InTail(after)
	if err := place.Write(d.device, journal.Record{Step: journal.Growing}); err != nil {
		return err
	}
	if err := d.buildAll(builds); err != nil {
		return err
	}
	d.say("Switching to the new partitions")
	if err := d.table.Write(after); err != nil {
		return err
	}
	return place.Clear(d.device)
}

// mustBeIdle lists what may not be mounted: where the builds go, and their sources, but for the images, which are read-only.
func mustBeIdle(builds []layout.Build) (extents []layout.Extent) {
	for _, b := range builds {
		extents = append(extents, b.To.Extent)
		if b.From != nil && b.Role.IsFAT() {
			extents = append(extents, b.From.Extent)
		}
	}
	return extents
}

func (d *Disk) buildAll(builds []layout.Build) error {
	for _, b := range builds {
		d.say("Building %s: %s", b.Role, size.Format(b.To.Size))
		if err := d.build(b, d.section(b.To)); err != nil {
			return fmt.Errorf("building %s: %w", b.Role, err)
		}
	}
	if err := d.device.Sync(device.NewPartitions); err != nil {
		return err
	}
	if err := d.device.DropCache(); err != nil {
		return err
	}
	for _, b := range builds {
		if b.From == nil {
			continue
		}
		d.say("Verifying %s", b.Role)
		want, wantErr := digest(b, d.section(*b.From))
		got, gotErr := digest(b, d.section(b.To))
		if err := errors.Join(wantErr, gotErr); err != nil || !bytes.Equal(want, got) {
			return errors.Join(fmt.Errorf("the new %s differs from the old, which stays in use; the medium may be failing", b.Role), err)
		}
	}
	return nil
}

func (d *Disk) build(b layout.Build, to *device.Section) error {
	switch {
	case b.Role.IsFAT() && b.From == nil:
		return fat.Make(to, d.table.SectorSize, nil)
	case b.Role.IsFAT():
		from, err := fat.Open(d.section(*b.From))
		if err != nil {
			return err
		}
		return fat.Make(to, d.table.SectorSize, from)
	case b.From == nil:
		_, err := to.WriteAt(make([]byte, size.MiB-journal.Size), 0) // No old signature may show through.
		return err
	}
	return copyBytes(d.section(*b.From), to, d.meter(b.From.Size))
}

// copyBytes skips what is there already, so a second attempt is quick, and an image file stays sparse.
func copyBytes(from, to *device.Section, count func(int)) error {
	wanted, present := make([]byte, size.MiB), make([]byte, size.MiB)
	for offset := int64(0); offset < from.Size(); offset += size.MiB {
		n := min(size.MiB, from.Size()-offset)
		if _, err := from.ReadAt(wanted[:n], offset); err != nil {
			return err
		}
		count(int(n))
		if _, err := to.ReadAt(present[:n], offset); err == nil && bytes.Equal(wanted[:n], present[:n]) {
			continue
		}
		if _, err := to.WriteAt(wanted[:n], offset); err != nil {
			return err
		}
	}
	return nil
}

// digest covers what a build must carry over, in its source or in its result.
func digest(b layout.Build, partition *device.Section) ([]byte, error) {
	if b.Role.IsFAT() {
		volume, err := fat.Open(partition)
		if err != nil {
			return nil, err
		}
		return volume.Digest()
	}
	sum := sha256.New()
	_, err := io.CopyBuffer(sum, io.NewSectionReader(partition, 0, b.From.Size), make([]byte, size.MiB))
	return sum.Sum(nil), err
}

// rehearse reads each FAT source, and copies it to nowhere, to find a damaged one before the first write.
func (d *Disk) rehearse(builds []layout.Build) error {
	for _, b := range builds {
		if b.From == nil || !b.Role.IsFAT() {
			continue
		}
		err := d.build(b, device.NewSection(&nowhere{}, layout.Extent{Size: b.To.Size}))
		if err == nil {
			_, err = digest(b, d.section(*b.From))
		}
		if err != nil {
			return fmt.Errorf("%s cannot be copied: %w; repair it with fsck.fat", b.Role, err)
		}
	}
	return nil
}

// nowhere is a partition that keeps only its boot sector.
type nowhere struct{ bootSector [512]byte }

func (n *nowhere) ReadAt(data []byte, offset int64) (int, error) {
	clear(data)
	if offset == 0 {
		copy(data, n.bootSector[:])
	}
	return len(data), nil
}

func (n *nowhere) WriteAt(data []byte, offset int64) (int, error) {
	if offset == 0 {
		copy(n.bootSector[:], data)
	}
	return len(data), nil
}
