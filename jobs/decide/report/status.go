package report

import (
	"maps"
	"slices"
	"time"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// Status is what `failback status` shows.
type Status struct {
	Mode   config.Mode    `json:"mode"`
	Events []config.Event `json:"events"`
	// Pause is set while mode is paused by `failback pause`.
	Pause config.Pause `json:"pause,omitzero"`
	// Problem is what stops all moves.
	Problem string `json:"problem,omitempty"`
	// JobFailing says why the Job does not run, and RestartsHalted names the restarted VMs that are still down.
	JobFailing     string      `json:"jobFailing,omitempty"`
	RestartsHalted []string    `json:"restartsHalted,omitempty"`
	LastBootWatch  time.Time   `json:"lastBootWatch,omitzero"`
	Nodes          []Node      `json:"nodes"`
	Away           []plan.Skip `json:"away"`
	Unseen
	DeadNodes []DeadNode `json:"deadNodes,omitempty"`
	// HomesProblem says why remembered homes are not being kept.
	HomesProblem string `json:"homesProblem,omitempty"`
	// Homes lists every VM, if that was asked for.
	Homes []snapshot.Placement `json:"homes,omitempty"`
	// VMs tells the story of a VM that was named, or of each of its replicas.
	VMs []Story `json:"vms,omitempty"`
}

// Node is a node's gates, and its return if one is pending.
type Node struct {
	Name    string     `json:"name"`
	Gate    gates.Gate `json:"gate"`
	Pending *Return    `json:"owed,omitempty"`
}

// Return is a pending return.
type Return struct {
	Events  []config.Event `json:"events"`
	Since   time.Time      `json:"since"`
	Verdict Verdict        `json:"verdict"`
}

// StatusOf describes a snapshot that holds the Job and the gates of all nodes.
func StatusOf(s *snapshot.Snapshot, now time.Time) Status {
	survey := TakeSurvey(s, now)
	status := Status{
		Mode: s.Settings.Mode, Events: append([]config.Event{}, s.Settings.Events...), Problem: text.OneLine(s.Problem()),
		JobFailing: jobhealth.Trouble(s, now), LastBootWatch: s.State.SucceededAt, Nodes: []Node{}, Away: survey.Away, HomesProblem: HomesProblem(s),
	}
	if s.Settings.Mode == config.Paused {
		status.Pause = s.Settings.Pause
	}
	for _, guest := range recovery.StillDown(s) {
		status.RestartsHalted = append(status.RestartsHalted, guest.String())
	}
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		node := Node{Name: name, Gate: survey.gates.Check(s.Nodes[name])}
		if record := s.State.Nodes[name]; record != nil && record.Pending != nil {
			node.Pending = &Return{record.Pending.Events, record.Pending.Since, survey.Preflight(name).Verdict}
		}
		status.Nodes = append(status.Nodes, node)
	}
	return status
}

// About narrows a status to a namespace, or with "" to none, and to the given VMs if they were named.
func (st Status) About(s *snapshot.Snapshot, namespace string, places []snapshot.Placement, named bool) Status {
	st.Unseen, st.DeadNodes = CountUnseen(s, places), DeadNodes(s, places)
	st.Away = slices.DeleteFunc(st.Away, func(row plan.Skip) bool {
		isIt := func(p snapshot.Placement) bool { return p.Name == row.Name }
		inAnotherNamespace := namespace != "" && row.Namespace != namespace
		return inAnotherNamespace || named && !slices.ContainsFunc(places, isIt)
	})
	if named {
		for _, place := range places {
			st.VMs = append(st.VMs, StoryOf(s, st.Away, place))
		}
	}
	return st
}

// OfNode narrows a status to a node, and the VMs that are on it or away from it.
func (st Status) OfNode(node string) Status {
	st.Nodes = slices.DeleteFunc(st.Nodes, func(n Node) bool { return n.Name != node })
	st.Away = slices.DeleteFunc(st.Away, func(row plan.Skip) bool { return row.Node != node && !isHomeOf(row, node) })
	return st
}

func isHomeOf(row plan.Skip, node string) bool {
	return row.Home == node || row.Reason != plan.HomeGone && row.Workload.Ranking.Best().Of(node).Node != nil
}
