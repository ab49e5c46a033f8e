package returns

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// A node that is down or cordoned has no return yet. If VMs are away from it, a tick stays and watches it all the same,
// so that its return does not wait for the next one.

// isOut reports whether a node that runs VMs is down, fenced or cordoned, and its return would be acted on.
func isOut(s *snapshot.Snapshot, node *corev1.Node) bool {
	trouble := health.Trouble(node, s.DrainTaint())
	returnIsWanted := s.Settings.On(config.Boot) || s.Settings.On(config.Periodic) || s.Settings.On(eventOf(trouble))
	return (trouble.IsOutage() || trouble.IsDrain()) && returnIsWanted && objects.RunsVMs(node)
}

// expected returns the nodes that are out, with VMs away from them.
func expected(s *snapshot.Snapshot) sets.Set[string] {
	nodes := outNodes(s)
	maps.DeleteFunc(nodes, func(name string, _ sets.Empty) bool { return !s.State.Node(name).Awaited || !acting(s) })
	return nodes
}

// someNodeIsEmptying reports whether VMs may still be leaving a node that is out, which only a plan can tell.
func someNodeIsEmptying(s *snapshot.Snapshot) bool {
	const atLeast = 10 * time.Minute
	isFresh := func(p health.Period) bool {
		return p.Lasts() && s.TakenAt.Sub(p.From) < max(s.Settings.BetterHomeWait, atLeast)
	}
	for name, node := range s.Nodes {
		mayLoseVMs := isOut(s, node) && acting(s)
		mayStrandVMs := objects.Dead(node) && objects.RunsVMs(node) // Those are counted in any mode.
		if (mayLoseVMs || mayStrandVMs) && slices.ContainsFunc(s.State.Node(name).Troubles, isFresh) {
			return true
		}
	}
	return false
}

// noteAwaited stores which of the nodes that are out have VMs that are away, and how many are down with each dead one.
func noteAwaited(st *state.State, s *snapshot.Snapshot, away []plan.Skip) {
	wanted := sets.New[string]()
	for _, row := range away {
		for _, choice := range row.Workload.Ranking.Better(row.Node) {
			if !row.Reason.Final() {
				wanted.Insert(choice.Node.Name)
			}
		}
	}
	guests := s.GuestsInScope()
	for name, record := range st.Nodes {
		record.Awaited, record.Stranded = wanted.Has(name) && isOut(s, s.Nodes[name]), 0
		if objects.Dead(s.Nodes[name]) {
			record.Stranded = guests[name]
		}
	}
}

func outNodes(s *snapshot.Snapshot) sets.Set[string] {
	out := sets.New[string]()
	for name, node := range s.Nodes {
		if isOut(s, node) {
			out.Insert(name)
		}
	}
	return out
}
