package main

import (
	"cmp"
	"fmt"
	"slices"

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
	cmd := &cobra.Command{
		Use:         "status",
		Short:       "Show each node's gates and pending return, and why each away VM is not home",
		Example:     "  failback status\n  failback status -n apps -o json",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{takesNamespace: ""},
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			s, err := gather.ForStatus(cmd.Context(), c)
			if err != nil {
				return err
			}
			st := report.StatusOf(s, s.TakenAt)
			st.Away = slices.DeleteFunc(st.Away, func(row plan.Skip) bool { return !a.shows(row.Namespace) })
			if err := render(a.out, format, st, func(t *table) { drawStatus(t, st, s) }); err != nil || st.Problem == "" {
				return err
			}
			return exitError{code: exitProblems}
		}),
	}
	format.addTo(cmd)
	acceptAllNamespaces(cmd)
	return cmd
}

func drawStatus(t *table, st report.Status, s *snapshot.Snapshot) {
	if st.Problem != "" {
		t.line("STOPPED: " + st.Problem)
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
	if len(st.Away) == 0 {
		t.line(nobodyAway(s))
		return
	}
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "REASON", "MESSAGE")
	for _, row := range st.Away {
		t.row(row.Namespace, row.Name, row.Node, row.Home, string(row.Reason), row.Message)
	}
	drawRemedies(t, st.Away)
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
