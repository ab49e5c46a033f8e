package returns

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// gateSet holds the gates of some nodes, by name.
type gateSet map[string]gates.Gate

func checkGates(s *snapshot.Snapshot, nodes sets.Set[string]) gateSet {
	checker, set := gates.New(s, s.TakenAt), gateSet{}
	for name := range nodes {
		set[name] = checker.Check(s.Nodes[name])
	}
	return set
}

func (g gateSet) closed() sets.Set[string] {
	closed := sets.New[string]()
	for name, gate := range g {
		if !gate.Open {
			closed.Insert(name)
		}
	}
	return closed
}

// untilOpening returns how long it is until time alone opens a gate.
func (g gateSet) untilOpening(now time.Time) time.Duration {
	soonest := longestWait
	for _, gate := range g {
		if !gate.OpensAt.IsZero() {
			soonest = min(soonest, gate.OpensAt.Sub(now))
		}
	}
	return soonest
}

// digest changes whenever a new plan could come out differently for one of the nodes.
func (g gateSet) digest(s *snapshot.Snapshot) state.Key {
	parts := append([]string{string(s.Settings.Mode)}, sets.List(outNodes(s))...)
	for _, name := range slices.Sorted(maps.Keys(g)) {
		parts = append(parts, name, string(g[name].Name), text.Time(ptr.Deref(s.State.Node(name).Pending, state.Return{}).Since))
	}
	return state.KeyOf(parts...)
}
