package main

import (
	"fmt"

	"vmfailback.io/failback/jobs/disk"
	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/identity"
)

var stepMessages = map[disk.Step]string{
	disk.StepNone:   "No conversion is under way.",
	disk.StepArmed:  "The flag on CONFIG is set, until `restore --cleanup` removes it.",
	disk.StepShrink: "The data filesystem is being shrunk. If that was interrupted, do not mount it before `recover` or `convert` has run.",
	disk.StepCut:    "The data filesystem is shrunk, and its partition is next.",
	disk.StepGrow:   "The new partitions are being built, or are next. The old ones are in use.",
	disk.StepFinish: "The new partitions are in use, and the tables have yet to be checked.",
	disk.StepReboot: "The kernel still uses the old partitions. Reboot before any update.",
}

func (a *app) status() error {
	f := a.addDiskFlags()
	flagFile := a.flags.String("flag-file", "", "EVE's flag file, if it is not on the disk's CONFIG partition")
	asJSON := a.flags.Bool("json", false, "Print JSON")
	if err := a.parse(); err != nil {
		return err
	}
	flagged, err := identity.ReadFlag(*flagFile)
	if err != nil {
		return err
	}
	f.DryRun = true
	return f.open(func(d *disk.Disk, _ device.Device) error {
		step, err := d.Status(flagged != "")
		if err != nil {
			return err
		}
		if !*asJSON {
			_, err = fmt.Fprintf(a.out, "%s: %s\n", step, stepMessages[step])
			return err
		}
		return a.printJSON(struct {
			Converting bool      `json:"converting"`
			Step       disk.Step `json:"step"`
			Message    string    `json:"message"`
		}{step != disk.StepNone, step, stepMessages[step]})
	})
}
