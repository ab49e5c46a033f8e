package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

func (a *app) wait() *cobra.Command {
	var node string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until no VM that can still come home is away; it starts nothing",
		Example: `  kubectl uncordon node-a && failback wait --node node-a
  failback wait --timeout 2h`,
		Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			return a.runWait(cmd.Context(), c, node, timeout)
		}),
	}
	cmd.Flags().Var(filter{&node}, "node", "Wait only for the VMs whose home is this node")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Hour, "Give up after this long, and exit 1; 0 looks once")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", a.completeNodes))
	return cmd
}

func (a *app) runWait(ctx context.Context, c *kube.Client, node string, timeout time.Duration) error {
	began, said := time.Now(), ""
	for looks := 0; ; looks++ {
		lookedAt := time.Now()
		s, err := look(ctx, c, gather.ForStatus)
		late := time.Since(began) >= timeout
		// Patching a control plane node takes the API server away for a while.
		passes := err != nil && looks > 0 && !late && ctx.Err() == nil
		switch {
		case passes:
			said = a.noteOnce(said, "trying again: "+text.OneLine(err))
		case err != nil:
			return err
		default:
			outlook, err := outlookOf(s, node, began)
			if err != nil {
				return err
			}
			if outlook.Settled() || late {
				return a.endWait(s, outlook, timeout)
			}
			said = a.noteOnce(said, "waiting: "+cmp.Or(plan.Summary(outlook.Coming), text.SomeOf(outlook.Unsettled)))
		}
		if err := rest(ctx, lookedAt); err != nil {
			return err
		}
	}
}

// rest lasts longer the longer a look has taken, so that watching a large cluster does not load it.
func rest(ctx context.Context, lookedAt time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(max(time.Second, 4*time.Since(lookedAt))):
		return nil
	}
}

func (a *app) noteOnce(last, line string) string {
	if line != last {
		a.note(line)
	}
	return line
}

func outlookOf(s *snapshot.Snapshot, node string, began time.Time) (report.Outlook, error) {
	if err := cmp.Or(s.Problem(), s.HomesErr); err != nil {
		return report.Outlook{}, exitError{exitProblems, err}
	}
	if _, err := s.NodeNamed(node); node != "" && err != nil {
		return report.Outlook{}, badInput(err)
	}
	return report.OutlookOf(s, node, began, s.TakenAt), nil
}

func (a *app) endWait(s *snapshot.Snapshot, outlook report.Outlook, timeout time.Duration) error {
	rows := slices.Concat(outlook.Coming, outlook.Staying)
	err := render(a.out, outputTable, rows, func(t *table) {
		t.zone = s.Settings.TimeZone
		switch {
		case !outlook.Settled():
		case len(rows) == 0:
			t.line("No VM is left to come home.")
		default:
			t.line("No VM is left to come home by itself. These stay away:")
		}
		for _, line := range outlook.Unsettled {
			t.line(line)
		}
		drawAway(t, rows, s.TakenAt)
	})
	if err != nil || outlook.Settled() {
		return err
	}
	return fmt.Errorf("not every VM was home after %s", timeout)
}
