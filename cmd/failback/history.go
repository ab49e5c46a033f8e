package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

type history struct {
	Runs []state.Run `json:"runs"`
}

func (a *app) history() *cobra.Command {
	var format output
	cmd := &cobra.Command{
		Use:     "history [RUN]",
		Short:   "List recent runs, or the moves of one",
		Example: "  failback history\n  failback history failback-descheduler-x7k2p",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			s, err := gather.Basics(cmd.Context(), c)
			if err != nil {
				return err
			}
			if s.StateErr != nil || s.SettingsErr != nil && len(s.State.Runs) == 0 {
				return exitError{exitProblems, cmp.Or(s.StateErr, s.SettingsErr)}
			}
			h := history{append([]state.Run{}, s.State.Runs...)}
			if len(args) == 0 {
				return render(a.out, format, h, h.drawRuns)
			}
			if h.Runs = slices.DeleteFunc(h.Runs, func(run state.Run) bool { return run.Name != args[0] }); len(h.Runs) == 0 {
				return badInput(fmt.Errorf("there is no run %q; `failback history` lists those on record", args[0]))
			}
			return render(a.out, format, h, h.drawMoves)
		}),
	}
	format.addTo(cmd)
	return cmd
}

func (h history) drawRuns(t *table) {
	if len(h.Runs) == 0 {
		t.line("No run is on record.")
		return
	}
	t.row("STARTED", "RUN", "NODE", "TRIGGER", "MODE", "MOVED", "FAILED", "SKIPPED", "RESULT")
	for _, run := range h.Runs {
		t.row(text.Time(run.StartedAt), run.Name, run.KubernetesNode, string(run.Trigger), string(run.Mode),
			strconv.Itoa(run.Moved), strconv.Itoa(run.Failed), strconv.Itoa(run.Skipped), resultOf(run))
	}
}

func resultOf(run state.Run) string {
	switch {
	case run.FinishedAt.IsZero():
		return "running, or killed"
	case run.Error != "":
		return run.Error
	case run.Planned > 0:
		return fmt.Sprintf("would have moved %d", run.Planned)
	}
	return "done in " + run.FinishedAt.Sub(run.StartedAt).String()
}

func (h history) drawMoves(t *table) {
	t.row("NAMESPACE", "NAME", "FROM", "TO", "METHOD", "RESULT", "MESSAGE")
	omitted := 0
	for _, run := range h.Runs {
		omitted += run.Omitted
		for _, o := range run.Outcomes {
			t.row(o.Namespace, o.Name, o.From, o.To, string(o.Method), string(o.Result), o.Message)
		}
	}
	if omitted > 0 {
		t.line(fmt.Sprintf("%d earlier moves are not kept.", omitted))
	}
}
