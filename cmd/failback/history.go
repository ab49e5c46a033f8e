package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

type history struct {
	Runs []state.Run `json:"runs"`
}

func (a *app) history() *cobra.Command {
	var format output
	var since time.Duration
	cmd := &cobra.Command{
		Use:     "history [RUN]",
		Short:   "List recent runs, the VMs that one moved and skipped, or the absences of VMs",
		Example: "  failback history\n  failback history failback-descheduler-x7k2p\n  failback history --since 12h",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			if cmd.Flags().Changed("since") {
				return a.showAbsences(cmd.Context(), c, format, since, args)
			}
			s, err := look(cmd.Context(), c, gather.Basics)
			if err != nil {
				return err
			}
			return a.showHistory(s, format, args)
		}),
	}
	format.addTo(cmd)
	cmd.Flags().Var(timeSpan{&since}, "since", "List each absence of a VM within this time, such as 12h")
	return cmd
}

func (a *app) showHistory(s *snapshot.Snapshot, format output, args []string) error {
	if s.StateErr != nil || s.SettingsErr != nil && len(s.State.Runs) == 0 {
		return exitError{exitProblems, cmp.Or(s.StateErr, s.SettingsErr)}
	}
	h, draw := history{append([]state.Run{}, s.State.Runs...)}, history.drawRuns
	if len(args) > 0 {
		h.Runs, draw = slices.DeleteFunc(h.Runs, func(run state.Run) bool { return run.Name != args[0] }), history.drawMoves
	}
	if len(args) > 0 && len(h.Runs) == 0 {
		return badInput(fmt.Errorf("there is no run %q; `failback history` lists those on record", args[0]))
	}
	return render(a.out, format, h, func(t *table) {
		t.zone = s.Settings.TimeZone
		draw(h, t, s.Job)
	})
}

func (h history) drawRuns(t *table, job snapshot.Job) {
	if len(h.Runs) == 0 {
		t.line("No run is on record.")
		return
	}
	t.row("STARTED", "RUN", "FOR", "MODE", "MOVED", "FAILED", "SKIPPED", "RESULT")
	for _, run := range h.Runs {
		var skipped []string
		for _, skip := range run.Skips {
			skipped = append(skipped, skip.Name)
		}
		t.row(text.Time(run.StartedAt), run.Name, purposeOf(run), string(run.Mode), strconv.Itoa(run.Moved), strconv.Itoa(run.Failed),
			strconv.Itoa(run.Skipped)+text.Because(strings.Join(skipped[:min(len(skipped), 3)], ",")), resultOf(run, job.Active() && job.UID == run.JobUID))
	}
}

func purposeOf(run state.Run) string {
	switch {
	case run.Trigger == state.TriggerManual:
		return run.Request.Command() + byWhom(run.By)
	case run.Trigger == state.TriggerPolicy:
		return "a strategy of policy.yaml"
	case run.Trigger == state.TriggerFollowUp:
		return "moves left in flight"
	case len(run.Returned) > 0:
		return "the return of " + text.SomeOf(run.Returned)
	}
	return "a return"
}

func byWhom(user string) string {
	if user == "" {
		return ""
	}
	return ", by " + user
}

func resultOf(run state.Run, jobIsActive bool) string {
	switch {
	case run.FinishedAt.IsZero() && jobIsActive:
		return "running"
	case run.FinishedAt.IsZero() && run.JobUID == "":
		return "not finished"
	case run.FinishedAt.IsZero():
		return "killed"
	case run.Error != "":
		return run.Error
	case run.Cancelled:
		return "cancelled"
	case run.Planned > 0:
		return fmt.Sprintf("would have moved %d", run.Planned)
	}
	return "done in " + run.FinishedAt.Sub(run.StartedAt).String()
}

func (h history) drawMoves(t *table, _ snapshot.Job) {
	t.row("NAMESPACE", "NAME", "FROM", "TO", "TOOK", "METHOD", "RESULT", "MESSAGE")
	omitted := 0
	for _, run := range h.Runs {
		omitted += run.Omitted + run.Skipped - len(run.Skips)
		for _, o := range run.Outcomes {
			_, took := timesOf(o)
			t.row(o.Namespace, o.Name, o.From, o.To, took, string(o.Method), string(o.Result), o.Message)
		}
		for _, skip := range run.Skips {
			t.row(skip.Namespace, skip.Name, "", "", "", "", "skipped", skip.Reason)
		}
	}
	if omitted > 0 {
		t.line(fmt.Sprintf("%d more are not kept.", omitted))
	}
}
