// Package home is the one place that says where a workload's home is, and whether it is there.
package home

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// Workload is a workload with the nodes that it prefers.
type Workload struct {
	*snapshot.Workload
	Ranking Ranking
}

// RankerOf returns a ranker of the snapshot's nodes.
func RankerOf(s *snapshot.Snapshot) *Ranker {
	ranker := NewRanker(slices.Collect(maps.Values(s.Nodes))...)
	ranker.record, ranker.byName = s.RememberedHomes(), s.Nodes
	return ranker
}

// Affinity returns the affinity that says where home is. An owner's template wins, because a running
// VMI or pod keeps the affinity that it started with.
func Affinity(w *snapshot.Workload) *corev1.Affinity {
	switch {
	case w.Template() != nil:
		return w.Template().Spec.Affinity
	case w.ReplicaSet != nil:
		return w.ReplicaSet.Spec.Template.Spec.Affinity
	}
	return w.VMI.Spec.Affinity
}

// Of ranks the homes of a workload.
func (r *Ranker) Of(w *snapshot.Workload) Ranking { return r.MemoryOf(w).Into(r.Rank(Affinity(w))) }

// Away returns the workloads in scope that some node suits better than their own, in no order.
func Away(s *snapshot.Snapshot) []*Workload {
	ranker := RankerOf(s)
	isAway := func(w *snapshot.Workload) bool {
		return ranker.MemoryOf(w).AwayOn(ranker.Rank(Affinity(w)), w.Node) && s.InScope(w.Namespace)
	}
	var away []*Workload
	for _, w := range s.Workloads(isAway) {
		away = append(away, &Workload{w, ranker.Of(w)})
	}
	return away
}

// Homeless returns the VMIs in scope that have no existing node for a home, sorted. It needs a whole snapshot.
func Homeless(s *snapshot.Snapshot) []snapshot.Name {
	ranker := RankerOf(s)
	var homeless []snapshot.Name
	for name, vmi := range s.VMIs {
		if s.InScope(vmi.Namespace) && len(ranker.Of(s.WorkloadOf(vmi))) == 0 {
			homeless = append(homeless, name)
		}
	}
	slices.SortFunc(homeless, snapshot.CompareNames)
	return homeless
}

// Placements lists the VMIs in scope of a snapshot that holds them all.
func Placements(s *snapshot.Snapshot) (all []snapshot.Placement) {
	ranker := RankerOf(s)
	for _, name := range slices.SortedFunc(maps.Keys(s.VMIs), snapshot.CompareNames) {
		if w := s.WorkloadOf(s.VMIs[name]); s.InScope(name.Namespace) {
			subject := w.Subject()
			all = append(all, ranker.MemoryOf(w).Place(name, snapshot.Owner{Kind: subject.Kind, Name: subject.Name, UID: subject.UID}, ranker.Rank(Affinity(w)), w.Node))
		}
	}
	return all
}
