package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"vmfailback.io/failback/jobs/disk"
	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
	"vmfailback.io/failback/jobs/disk/text"
)

// report has the fields of EVE's, and adds the last two.
type report struct {
	Disk        string        `json:"disk"`
	DiskSize    int64         `json:"diskSizeBytes"`
	Partitions  []partition   `json:"partitions"`
	PersistDisk string        `json:"persistDisk"`
	PersistType layout.Format `json:"persistType"`
	Large       struct {
		InPlace bool  `json:"inPlace"`
		ESP     int64 `json:"espBytes"`
		IMGA    int64 `json:"imgaBytes"`
		IMGB    int64 `json:"imgbBytes"`
		ESPB    bool  `json:"espbPresent"`
	} `json:"largePartitionsInPlace"`
	Space struct {
		OK       bool  `json:"ok"`
		FreeTail int64 `json:"freeTailBytes"`
		Needed   int64 `json:"neededBytes"`
	} `json:"spaceForLargePartitions"`
	ShrinkApplicable bool                  `json:"shrinkApplicable"`
	ShrinkReason     string                `json:"shrinkReason,omitempty"`
	Shrink           *layout.ShrinkFigures `json:"spaceToShrinkExt,omitempty"`
	Decision         layout.Class          `json:"decision"`
	DecisionReason   string                `json:"decisionReason"`
	After            []partition           `json:"partitionsAfter"`
	Warnings         []string              `json:"warnings,omitempty"`
}

type partition struct {
	Index    int    `json:"index"`
	Name     string `json:"name"`
	GUID     string `json:"guid"`
	FirstLBA int64  `json:"firstLBA"`
	LastLBA  int64  `json:"lastLBA"`
	Size     int64  `json:"sizeBytes"`
}

func (a *app) check() error {
	f := a.addDiskFlags()
	a.addPolicyFlags(f)
	a.sizeFlag(&f.Need, "need", "Class the disk as if the new partitions needed this `size` (default auto)")
	asJSON := a.flags.Bool("json", false, "Print JSON")
	if err := a.parse(); err != nil {
		return err
	}
	f.DryRun = true
	return f.open(func(d *disk.Disk, dev device.Device) error {
		found, err := d.Check()
		switch {
		case err != nil:
			return err
		case *asJSON:
			return a.printJSON(reportOf(found, f, dev.Size()))
		}
		return printFindings(a.out, found)
	})
}

func reportOf(found disk.Findings, f *diskFlags, diskSize int64) report {
	r := report{
		Disk: f.path, DiskSize: diskSize, Partitions: partitionsOf(found.Before), PersistDisk: f.PersistDisk, PersistType: found.Persist.Format,
		ShrinkApplicable: found.Figures != nil, ShrinkReason: found.Unshrinkable, Shrink: found.Figures,
		Decision: found.Class, DecisionReason: found.Reason, After: partitionsOf(found.After), Warnings: found.Warnings,
	}
	sizeOf := func(role layout.Role) int64 { return cmp.Or(found.Before.Find(role), &layout.Partition{}).Size }
	r.Large.InPlace, r.Large.ESPB = found.Class == layout.Proceed, sizeOf(layout.ESPB) > 0
	r.Large.ESP, r.Large.IMGA, r.Large.IMGB = sizeOf(layout.ESP), sizeOf(layout.IMGA), sizeOf(layout.IMGB)
	r.Space.FreeTail, r.Space.Needed = found.Before.Tail().Size, found.Need
	r.Space.OK = r.Space.FreeTail >= r.Space.Needed
	return r
}

func partitionsOf(t layout.Table) []partition {
	all := []partition{}
	for _, p := range t.Partitions {
		all = append(all, partition{p.Number, p.Label, p.GUID, p.Start / t.SectorSize, p.End()/t.SectorSize - 1, p.Size})
	}
	return all
}

func printFindings(out io.Writer, found disk.Findings) error {
	var lines strings.Builder
	lines.WriteString("NUMBER\tLABEL\tBEFORE\tAFTER\n")
	place := func(p layout.Partition) string { return size.Format(p.Size) + " at " + size.Format(p.Start) }
	for _, p := range found.After.Partitions {
		before, after := "-", place(p)
		if i := slices.IndexFunc(found.Before.Partitions, func(old layout.Partition) bool { return old.Number == p.Number }); i >= 0 {
			before = place(found.Before.Partitions[i])
		}
		if before == after {
			after = "the same"
		}
		fmt.Fprintf(&lines, "%d\t%s\t%s\t%s\n", p.Number, text.Line(p.Label), before, after)
	}
	lines.WriteString("\n")
	if f := found.Figures; f != nil && found.Class != layout.Proceed && found.Class != layout.Grow {
		fmt.Fprintf(&lines, "%s holds %s. Shrunk, it must keep %s free, and be at most %d%% full.\n", text.Line(found.Persist.Label), size.Format(f.Used), size.Format(f.Margin), f.MaxFullPercent)
	}
	for _, warning := range found.Warnings {
		fmt.Fprintf(&lines, "warning: %s\n", text.Line(warning))
	}
	fmt.Fprintf(&lines, "%s: %s\n", found.Class, text.Line(found.Reason))
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, err := io.WriteString(table, lines.String())
	return errors.Join(err, table.Flush())
}
