package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
)

func (a *app) status() *cobra.Command {
	var format output
	var allHomes bool
	cmd := &cobra.Command{
		Use:         "status",
		Short:       "Show each node's gates and pending return, and why each away VM is not home",
		Example:     "  failback status\n  failback status -n apps -o json\n  failback status --homes",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{takesNamespace: ""},
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			s, err := gather.ForStatus(cmd.Context(), c)
			if err != nil {
				return err
			}
			places, err := pick(s, a.overrides.Context.Namespace, nil)
			if err != nil {
				return err
			}
			st := report.StatusOf(s, s.TakenAt)
			st.Unseen = report.CountUnseen(s, places)
			draw := func(t *table) { drawStatus(t, st, s) }
			if allHomes {
				st.Homes, draw = places, func(t *table) { drawHomes(t, places) }
			}
			st.Away = slices.DeleteFunc(st.Away, func(row plan.Skip) bool { return !a.shows(row.Namespace) })
			if err := render(a.out, format, st, draw); err != nil || st.Problem == "" && s.HomesErr == nil {
				return err
			}
			return exitError{code: exitProblems}
		}),
	}
	cmd.Flags().BoolVar(&allHomes, "homes", false, "List every VM with its home, and where that comes from")
	format.addTo(cmd)
	acceptAllNamespaces(cmd)
	return cmd
}

func drawStatus(t *table, st report.Status, s *snapshot.Snapshot) {
	if st.Problem != "" {
		t.line("STOPPED: " + st.Problem)
	}
	if st.HomesProblem != "" {
		t.line("Homes: " + st.HomesProblem)
	}
	if st.JobFailing != "" {
		t.line(string(plan.JobFailing) + ": " + st.JobFailing)
	}
	for _, down := range st.RestartsHalted {
		t.line(string(plan.RestartsHalted) + ": " + down)
	}
	t.line(fmt.Sprintf("Mode: %s. Events: %s. Boot-watch last succeeded: %s.", st.Mode, cmp.Or(joined(st.Events), "none"), ago(st.LastBootWatch, s.TakenAt)))
	t.line("")
	t.row("NODE", "GATES", "RETURNED", "VERDICT", "MESSAGE")
	for _, node := range st.Nodes {
		var returned, verdict string
		if node.Pending != nil {
			returned, verdict = fmt.Sprintf("%s (%s)", joined(node.Pending.Events), ago(node.Pending.Since, s.TakenAt)), string(node.Pending.Verdict)
		}
		t.row(node.Name, cmp.Or(string(node.Gate.Name), "open"), returned, verdict, node.Gate.Message)
	}
	t.line("")
	if len(st.Away) == 0 && st.Unseen == (report.Unseen{}) && st.HomesProblem == "" {
		t.line(nobodyAway(s))
	}
	if st.NoHome > 0 {
		t.line(fmt.Sprintf("VMs with no home, which are never moved: %d. `failback status --homes` lists them.", st.NoHome))
	}
	if st.DownWithHome > 0 {
		t.line(fmt.Sprintf("VMs that are down with their home: %d. A VirtualMachine fails over only once its node is fenced.", st.DownWithHome))
	}
	drawAway(t, st.Away, s.TakenAt)
}

func drawAway(t *table, rows []plan.Skip, now time.Time) {
	if len(rows) == 0 {
		return
	}
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "LEFT", "CAUSE", "REASON", "MESSAGE")
	for _, row := range rows {
		t.row(row.Namespace, row.Name, row.Node, row.Home, ago(row.Since, now), row.Cause, string(row.Reason), row.Message)
	}
	drawRemedies(t, rows)
}

func drawHomes(t *table, places []snapshot.Placement) {
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "SOURCE")
	for _, place := range places {
		t.row(place.Namespace, place.Name, place.Node, place.Home, string(place.Source))
	}
}

func joined(events []config.Event) (text string) {
	for i, event := range events {
		if i > 0 {
			text += ","
		}
		text += string(event)
	}
	return text
}
