// Package layout decides what to do with a boot disk. It does no I/O, and counts everything in bytes.
package layout

import (
	"fmt"
	"slices"
)

// Extent is a range of bytes.
type Extent struct{ Start, Size int64 }

// End is the first byte after the extent.
func (e Extent) End() int64 { return e.Start + e.Size }

// Overlaps says whether two extents share a byte.
func (e Extent) Overlaps(other Extent) bool { return e.Start < other.End() && other.Start < e.End() }

// Contains says whether all of the other extent lies in this one.
func (e Extent) Contains(other Extent) bool { return e.Start <= other.Start && other.End() <= e.End() }

// Partition is one entry of a GPT. Its GUIDs are in upper case.
type Partition struct {
	Number            int
	Label, GUID, Type string
	Attributes        uint64
	Extent
}

func (p Partition) String() string { return fmt.Sprintf("partition %d (%q)", p.Number, p.Label) }

// Table is a disk's GPT, and the entries of its MBR.
type Table struct {
	SectorSize int64
	// Usable is where partitions may lie, and Slots how many there may be.
	Usable Extent
	Slots  int
	// Partitions are in the order of their numbers.
	Partitions []Partition
	MBR        MBR
}

// Validate refuses partitions that overlap, lie off the disk or share a GUID.
func (t Table) Validate() error {
	for i, p := range t.Partitions {
		if p.Size <= 0 || !t.Usable.Contains(p.Extent) {
			return fmt.Errorf("%s lies outside the usable part of the disk", p)
		}
		for _, earlier := range t.Partitions[:i] {
			if p.Overlaps(earlier.Extent) {
				return fmt.Errorf("%s overlaps %s", p, earlier)
			}
			if p.GUID == earlier.GUID {
				return fmt.Errorf("%s has the same GUID as %s", p, earlier)
			}
		}
	}
	return nil
}

// Tail is the free space after the last partition.
func (t Table) Tail() Extent {
	start := t.Usable.Start
	for _, p := range t.Partitions {
		start = max(start, p.End())
	}
	return Extent{start, t.Usable.End() - start}
}

// With returns the table with a partition added, or put in the place of the one with its number.
func (t Table) With(p Partition) Table {
	t.Partitions = slices.DeleteFunc(slices.Clone(t.Partitions), func(old Partition) bool { return old.Number == p.Number })
	t.Partitions = append(t.Partitions, p)
	slices.SortFunc(t.Partitions, func(a, b Partition) int { return a.Number - b.Number })
	return t
}

// Labelled returns the first partition with a label, or nil.
func (t Table) Labelled(label string) *Partition {
	return t.first(func(p Partition) bool { return p.Label == label })
}

func (t Table) first(matches func(Partition) bool) *Partition {
	for _, p := range t.Partitions {
		if matches(p) {
			return &p
		}
	}
	return nil
}
