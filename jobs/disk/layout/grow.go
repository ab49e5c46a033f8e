package layout

import (
	"errors"
	"fmt"

	"vmfailback.io/failback/jobs/disk/size"
)

// Sizes are the least that each partition must have.
type Sizes struct{ ESP, ESPB, IMGA, IMGB int64 }

// DefaultSizes are those of an EVE that can join a cluster.
var DefaultSizes = Sizes{ESP: 2 * size.GiB, ESPB: 2 * size.GiB, IMGA: 10 * size.GiB, IMGB: 10 * size.GiB}

// Build is a partition to make in free space. It takes the place of From, or is empty if From is nil.
type Build struct {
	Role Role
	From *Partition
	To   Partition
}

// lacking lists the partitions that are small or missing, with their new sizes and no place yet.
func (t Table) lacking(sizes Sizes) (builds []Build) {
	for _, want := range []struct {
		role  Role
		least int64
	}{{ESP, sizes.ESP}, {ESPB, sizes.ESPB}, {IMGA, sizes.IMGA}, {IMGB, sizes.IMGB}} {
		build := Build{Role: want.role, From: t.Find(want.role), To: standard[want.role]}
		switch esp := t.Find(ESP); {
		case build.From != nil && build.From.Size >= want.least:
			continue
		case build.From != nil:
			build.To = *build.From
		case esp != nil:
			build.To.Number += esp.Number - 1 // Some ARM boards number from 11.
		}
		build.To.Size = size.RoundUp(want.least, size.MiB)
		builds = append(builds, build)
	}
	return builds
}

// Need is the free space that the new partitions take. The old ones stay intact beside them.
func (t Table) Need(sizes Sizes) (need int64) {
	for _, build := range t.lacking(sizes) {
		need += build.To.Size
	}
	return need
}

// PlanGrow places the new partitions after the last one. It returns them, and the table that has them.
func (t Table) PlanGrow(sizes Sizes) ([]Build, Table, error) {
	builds, need, tail := t.lacking(sizes), t.Need(sizes), t.Tail()
	if len(builds) == 0 {
		return nil, t, nil
	}
	if tail.Size < need {
		return nil, t, fmt.Errorf("the new partitions need %s, and %s is free after the last one; shrink the data partition first", size.Format(need), size.Format(tail.Size))
	}
	after, start, problems := t, alignedStart(tail, need), []error{t.checkBootable()}
	for i := range builds {
		builds[i].To.Start = start
		start += builds[i].To.Size
		problems = append(problems, t.checkBuild(builds[i]))
		after = after.With(builds[i].To)
	}
	after.MBR = after.MendedMBR()
	return builds, after, errors.Join(problems...)
}

// alignedStart gives up alignment only where the partitions would not fit otherwise.
func alignedStart(free Extent, need int64) int64 {
	for _, alignment := range []int64{size.MiB, 4 * size.KiB} {
		if start := size.RoundUp(free.Start, alignment); start+need <= free.End() {
			return start
		}
	}
	return free.Start
}

func (t Table) checkBootable() error {
	var problems []error
	for _, role := range []Role{ESP, IMGA} {
		if t.Find(role) == nil {
			problems = append(problems, fmt.Errorf("it has no %s partition, so it is no EVE boot disk; name the disk that the device boots from", role))
		}
	}
	return errors.Join(append(problems, t.CheckNoUpdate())...)
}

// CheckNoUpdate refuses a disk on which a new image is on trial.
func (t Table) CheckNoUpdate() error {
	for _, role := range []Role{IMGA, IMGB} {
		if image := t.Find(role); image != nil && image.onTrial() {
			return fmt.Errorf("an A/B update is under way on %s; let it finish or fail first", role)
		}
	}
	return nil
}

func (t Table) checkBuild(b Build) error {
	leastFAT32 := 33 * size.MiB * t.SectorSize / 512 // FAT32 has at least 65,525 clusters, of a sector or more.
	if b.Role.IsFAT() && b.To.Size < leastFAT32 {
		return fmt.Errorf("%s cannot be FAT32 in %s; give it at least %s", b.Role, size.Format(b.To.Size), size.Format(leastFAT32))
	}
	if b.From != nil {
		return t.checkMirror(b.Role, *b.From, b.To)
	}
	if other := t.first(func(p Partition) bool { return p.Number == b.To.Number }); other != nil {
		return fmt.Errorf("%s has the number that %s must have; renumber it with gdisk", other, b.Role)
	}
	if b.To.Number > t.Slots {
		return fmt.Errorf("the GPT has only %d entries, and %s must be number %d; enlarge it with gdisk", t.Slots, b.Role, b.To.Number)
	}
	return nil
}
