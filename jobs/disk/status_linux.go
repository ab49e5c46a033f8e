package disk

import (
	"errors"

	"vmfailback.io/failback/jobs/disk/fat"
	"vmfailback.io/failback/jobs/disk/identity"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/layout"
)

// Step is what a conversion does next.
type Step string

// The steps, in their order.
const (
	StepNone   Step = "none"
	StepArmed  Step = "armed"
	StepShrink Step = "shrink"
	StepCut    Step = "cut"
	StepGrow   Step = "grow"
	StepFinish Step = "finish"
	StepReboot Step = "reboot"
)

// Status writes nothing. With armed, the caller has seen EVE's flag file.
func (d *Disk) Status(armed bool) (Step, error) {
	shrink, shrinkErr := d.shrinkJournal()
	grow, growErr := journal.InTail(d.table.Table).Read(d.device)
	outdated, kernelErr := d.kernel.Outdated(d.table.Table)
	if err := errors.Join(shrinkErr, growErr, kernelErr); err != nil {
		return StepNone, err
	}
	switch {
	case shrink.Step == journal.Shrinking:
		return StepShrink, nil
	case shrink.Step == journal.Shrunk:
		return StepCut, nil
	case grow.Step == journal.Growing && d.table.Need(d.Sizes) > 0:
		return StepGrow, nil
	case grow.Step == journal.Growing:
		return StepFinish, nil
	case outdated:
		return StepReboot, nil
	case armed || d.armedOnConfig():
		return StepArmed, nil
	}
	return StepNone, nil
}

func (d *Disk) armedOnConfig() bool {
	partition := d.table.Labelled(layout.ConfigLabel)
	if partition == nil {
		return false
	}
	config, err := fat.Open(d.section(*partition))
	return err == nil && config.Has(identity.FlagName)
}
