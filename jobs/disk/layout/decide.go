package layout

import (
	"cmp"
	"fmt"
	"strings"

	"vmfailback.io/failback/jobs/disk/size"
)

// Class says what a disk needs.
type Class string

// The classes.
const (
	Proceed      Class = "proceed"
	Grow         Class = "grow"
	Shrink       Class = "shrink"
	Insufficient Class = "insufficient"
)

// Format is what the data partition holds. Ext2 and ext3 count as Ext.
type Format string

// The formats.
const (
	Ext     Format = "ext4"
	ZFS     Format = "zfs"
	Unknown Format = "unknown"
)

// Persist describes the data filesystem. Its figures are known only for Ext.
type Persist struct {
	Label string
	// OtherDisk names the disk that holds it, if that is not the boot disk.
	OtherDisk             string
	Format                Format
	Size, Used, BlockSize int64
	// FixedBy names a feature of it that rules out a shrink.
	FixedBy string
}

// Policy is what the operator asks for.
type Policy struct {
	Sizes Sizes
	// Need, if set, replaces the free space that Sizes call for.
	Need int64
	// Margin, if set, replaces the free space that EVE leaves in a shrunk filesystem.
	Margin         int64
	MaxFullPercent int
}

// ShrinkFigures are the sums behind a shrink, under EVE's names.
// Needed is what the partition gives up: EVE takes it from the partition's size to get the target of `backup`.
type ShrinkFigures struct {
	OK             bool  `json:"ok"`
	Total          int64 `json:"totalBytes"`
	Used           int64 `json:"usedBytes"`
	Free           int64 `json:"freeBytes"`
	Needed         int64 `json:"neededBytes"`
	Target         int64 `json:"targetBytes"`
	MaxFullPercent int   `json:"maxFullPercent"`
	ResultPercent  int   `json:"resultPercent"`
	BlockSize      int64 `json:"blockSize"`
	Margin         int64 `json:"marginBytes"`
	Floor          int64 `json:"floorEstimateBytes"`
}

// Plan is a disk's class, and what converting it would do.
type Plan struct {
	Class         Class
	Reason        string
	Need          int64
	Before, After Table
	// Figures is nil if the data partition cannot be shrunk at all, and Unshrinkable then says why.
	Figures      *ShrinkFigures
	Unshrinkable string
	Builds       []Build
}

// Decide classes a disk.
func Decide(t Table, persist Persist, policy Policy) Plan {
	p := Plan{Need: cmp.Or(policy.Need, t.Need(policy.Sizes)), Before: t, After: t, Unshrinkable: t.unshrinkable(persist)}
	data := t.Labelled(persist.Label)
	if p.Unshrinkable == "" {
		p.Figures = figuresOf(*data, persist, max(p.Need-t.Tail().Size, 0), policy)
	}
	short := fmt.Sprintf("the new partitions need %s, and %s is free", size.Format(p.Need), size.Format(t.Tail().Size))
	switch {
	case t.Need(policy.Sizes) == 0:
		p.Class, p.Reason = Proceed, "the boot partitions are large enough"
		return p
	case t.Tail().Size >= p.Need:
		p.Class, p.Reason = Grow, short
	case p.Figures == nil:
		return p.Declined(fmt.Errorf("%s, but %s; use a larger disk, or reinstall", short, p.Unshrinkable))
	case !p.Figures.OK:
		return p.Declined(fmt.Errorf("%s, but %s", short, p.Figures.shortfall(data.Label)))
	default:
		shrunk, err := t.PlanShrink(*data, p.Figures.Target)
		if err != nil {
			return p.Declined(err)
		}
		p.Class, p.Reason = Shrink, fmt.Sprintf("%s, so %s shrinks from %s to %s", short, data.Label, size.Format(data.Size), size.Format(shrunk.Size))
		p.After = t.With(shrunk)
	}
	var err error
	p.Builds, p.After, err = p.After.PlanGrow(policy.Sizes)
	askedAboutLess := p.Need < t.Need(policy.Sizes)
	if err != nil && !askedAboutLess {
		return p.Declined(err)
	}
	return p
}

// Declined returns the plan of a disk that must be left as it is.
func (p Plan) Declined(why error) Plan {
	p.Class, p.Reason, p.After, p.Builds = Insufficient, strings.ReplaceAll(why.Error(), "\n", ". Also, "), p.Before, nil
	return p
}

func (t Table) unshrinkable(persist Persist) string {
	switch data := t.Labelled(persist.Label); {
	case persist.OtherDisk != "":
		return "the data is on another disk, " + persist.OtherDisk
	case persist.Format == ZFS:
		return persist.Label + " is ZFS, which cannot shrink"
	case data == nil:
		return "there is no " + persist.Label + " partition to shrink"
	case persist.Format != Ext:
		return persist.Label + " holds no ext filesystem"
	case persist.FixedBy != "":
		return persist.Label + " has the feature " + persist.FixedBy + ", with which it cannot be shrunk"
	case data.End() != t.Tail().Start:
		return persist.Label + " is not the last partition on the disk"
	}
	return ""
}

func figuresOf(data Partition, persist Persist, need int64, policy Policy) *ShrinkFigures {
	eveMargin := 2177*size.MiB + persist.Size/1000*1639/100
	f := &ShrinkFigures{
		Total: persist.Size, Used: persist.Used, Free: persist.Size - persist.Used, BlockSize: persist.BlockSize,
		Needed: need, Target: data.Size - need, MaxFullPercent: policy.MaxFullPercent, Margin: cmp.Or(policy.Margin, eveMargin),
	}
	f.Floor = f.Used + f.Margin
	if f.Target > 0 {
		f.ResultPercent, f.OK = int(f.Used*100/f.Target), f.Used <= f.MostUsed()
	}
	return f
}

// MostUsed is how much the filesystem may hold.
func (f *ShrinkFigures) MostUsed() int64 {
	return min(f.Target-f.Margin, f.Target*int64(f.MaxFullPercent)/100)
}

func (f *ShrinkFigures) shortfall(label string) string {
	if f.MostUsed() <= 0 {
		return fmt.Sprintf("%s is too small to give up %s; use a larger disk", label, size.Format(f.Needed))
	}
	return fmt.Sprintf("%s is too full: it holds %s, and may hold %s once shrunk; delete %s from it",
		label, size.Format(f.Used), size.Format(f.MostUsed()), size.Format(f.Used-f.MostUsed()))
}

// PlanShrink returns a partition cut to at most the target. It ends on a MiB, so that what follows is aligned.
func (t Table) PlanShrink(data Partition, target int64) (Partition, error) {
	if data.Size <= target {
		return data, nil
	}
	shrunk := data
	shrunk.Size = (data.Start+target)/size.MiB*size.MiB - data.Start
	if shrunk.Size <= 0 {
		return data, fmt.Errorf("%s is too small for a filesystem; give the size with a unit, such as 78G", size.Format(target))
	}
	return shrunk, t.checkMirror("", data, shrunk)
}
