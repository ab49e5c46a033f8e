package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"vmfailback.io/failback/jobs/disk/identity"
	"vmfailback.io/failback/jobs/disk/size"
)

// mountTable is set at link time by the tests, which cannot mount.
var mountTable string

func (a *app) addPathFlags() *identity.Paths {
	p := &identity.Paths{MountTable: mountTable}
	a.flags.StringVar(&p.Persist, "persist", "/persist", "Where the data filesystem is mounted")
	a.flags.StringVar(&p.Backup, "backup-dir", "/config/backup-persist", "The backup's folder, on CONFIG mounted for writing")
	a.flags.StringVar(&p.Flag, "flag-file", "/config/"+identity.FlagName, "The flag that asks the next boot to convert")
	return p
}

func (a *app) parseWith(p *identity.Paths) error {
	if err := a.parse(); err != nil {
		return err
	}
	if err := p.Validate(); err != nil {
		return usageError{err}
	}
	return nil
}

func (a *app) backup() error {
	p := a.addPathFlags()
	target := a.flags.String("target", "", "The size to shrink the data partition to, such as 78G")
	growOnly := a.flags.Bool("grow-only", false, "Ask for no shrink, and so copy nothing")
	if err := a.parseWith(p); err != nil {
		return err
	}
	if *growOnly == (*target != "") {
		return usageError{errors.New("give either --target or --grow-only")}
	}
	if _, err := size.Parse(*target); err != nil && !*growOnly {
		return usageError{fmt.Errorf("--target: %w", err)}
	}
	value := cmp.Or(strings.TrimSpace(*target), identity.GrowOnly)
	files, err := p.Arm(value)
	if err != nil {
		return err
	}
	a.note("Identity files in the backup: %d. %s now says %s.", files, p.Flag, value)
	return nil
}

func (a *app) restore() error {
	p := a.addPathFlags()
	cleanup := a.flags.Bool("cleanup", false, "Afterwards remove the flag, and then the backup")
	marker := a.flags.String("failure-marker", "", "EVE's resize-failed.json")
	recreated := a.flags.Bool("persist-recreated", false, "Note there that the data filesystem was made anew")
	if err := a.parseWith(p); err != nil {
		return err
	}
	restored, err := p.Restore()
	for _, name := range restored {
		a.note("Restored %s", name)
	}
	if *recreated {
		if err := identity.NoteRecreated(*marker); err != nil {
			a.note("warning: %v", err) // The note only explains, and must not keep the backup on CONFIG.
		}
	}
	onlyCleanupIsLeft := *cleanup && errors.Is(err, identity.ErrNotSet)
	if onlyCleanupIsLeft {
		return p.Clean()
	}
	if err != nil || !*cleanup {
		return err
	}
	return p.Disarm()
}

func (a *app) cleanup() error {
	p := a.addPathFlags()
	if err := a.parseWith(p); err != nil {
		return err
	}
	return p.Clean()
}
