package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
)

type status struct {
	Mode   config.Mode    `json:"mode"`
	Events []config.Event `json:"events"`
	// Problem is what stops all moves.
	Problem       string       `json:"problem,omitempty"`
	LastBootWatch time.Time    `json:"lastBootWatch,omitzero"`
	Nodes         []nodeStatus `json:"nodes"`
	Away          []plan.Skip  `json:"away"`
}

type nodeStatus struct {
	Name string      `json:"name"`
	Gate gates.Gate  `json:"gate"`
	Owed *owedStatus `json:"owed,omitempty"`
}

type owedStatus struct {
	Events  []config.Event `json:"events"`
	Since   time.Time      `json:"since"`
	Verdict plan.Verdict   `json:"verdict"`
}

func (a *app) status() *cobra.Command {
	var format output
	cmd := &cobra.Command{
		Use:         "status",
		Short:       "Show each node's gates and owed return, and why each away VM is not home",
		Example:     "  failback status\n  failback status -n apps -o json",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{takesNamespace: ""},
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			s, err := snapshot.Gather(cmd.Context(), c, snapshot.ForStatus)
			if err != nil {
				return err
			}
			st := statusOf(s)
			st.Away = slices.DeleteFunc(st.Away, func(row plan.Skip) bool { return !a.shows(row.Namespace) })
			if err := render(a.out, format, st, func(t *table) { st.draw(t, s) }); err != nil || st.Problem == "" {
				return err
			}
			return exitError{code: exitProblems}
		}),
	}
	format.addTo(cmd)
	acceptAllNamespaces(cmd)
	return cmd
}

func statusOf(s *snapshot.Snapshot) status {
	survey, keeper := plan.TakeSurvey(s, s.TakenAt), gates.New(s, s.TakenAt)
	st := status{
		Mode: s.Settings.Mode, Events: append([]config.Event{}, s.Settings.Events...), Problem: kube.OneLine(s.Problem()),
		LastBootWatch: s.State.SucceededAt, Nodes: []nodeStatus{}, Away: survey.Away,
	}
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		node := nodeStatus{Name: name, Gate: keeper.Check(s.Nodes[name])}
		if record := s.State.Nodes[name]; record != nil && record.Owed != nil {
			node.Owed = &owedStatus{record.Owed.Events, record.Owed.Since, survey.Preflight(name).Verdict}
		}
		st.Nodes = append(st.Nodes, node)
	}
	return st
}

func (st status) draw(t *table, s *snapshot.Snapshot) {
	if st.Problem != "" {
		t.line("STOPPED: " + st.Problem)
	}
	t.line(fmt.Sprintf("Mode: %s. Events: %s. Boot-watch last succeeded: %s.", st.Mode, cmp.Or(joined(st.Events), "none"), ago(st.LastBootWatch, s.TakenAt)))
	t.line("")
	t.row("NODE", "GATES", "OWED", "VERDICT", "MESSAGE")
	for _, node := range st.Nodes {
		var owed, verdict string
		if node.Owed != nil {
			owed, verdict = fmt.Sprintf("%s (%s)", joined(node.Owed.Events), ago(node.Owed.Since, s.TakenAt)), string(node.Owed.Verdict)
		}
		t.row(node.Name, cmp.Or(string(node.Gate.Name), "open"), owed, verdict, node.Gate.Message)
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
