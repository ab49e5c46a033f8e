package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/text"
)

type absences struct {
	Absences []homes.Entry `json:"absences"`
}

func (a *app) showAbsences(ctx context.Context, c *kube.Client, format output, since time.Duration, args []string) error {
	if since <= 0 || len(args) > 0 {
		return badInput(errors.New("--since takes a time above zero, such as 12h, and no run"))
	}
	s, err := look(ctx, c, gather.ForStatus)
	if err != nil {
		return err
	}
	log, err := store.LoadAbsences(ctx, c)
	if err = cmp.Or(s.SettingsErr, s.HomesErr, err); err != nil {
		return exitError{exitProblems, err}
	}
	if !s.Settings.RememberHomes {
		a.note("warning: rememberHomes is off, so absences are not being recorded")
	}
	entries := report.Absences(s, log, s.TakenAt.Add(-since), s.TakenAt)
	return render(a.out, format, absences{entries}, func(t *table) {
		t.zone = s.Settings.TimeZone
		if len(entries) == 0 {
			t.line("No absence is on record for that time.")
			return
		}
		t.row("NAMESPACE", "NAME", "HOME", "CAUSE", "LEFT", "BACK", "HOW", "DOWN", "AWAY")
		for _, e := range entries {
			back, away := "", cmp.Or(e.Back, s.TakenAt).Sub(e.Left).Round(time.Second)
			if !e.Back.IsZero() {
				back = text.Time(e.Back)
			}
			t.row(e.Namespace, e.Name, e.Home, string(e.Cause), text.Time(e.Left), back, string(e.How), (time.Duration(e.DownSeconds) * time.Second).String(), away.String())
		}
	})
}
