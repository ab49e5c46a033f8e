// Package home is the one place that decides about homes: where a workload's is and whether it is there, when a
// remembered one changes (rules.go), and which new pods are steered to it.
package home

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// Workload is a workload with the nodes that it prefers.
type Workload struct {
	*snapshot.Workload
	Ranking Ranking
	Memory  Memory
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
func (r *Ranker) Of(w *snapshot.Workload) *Workload {
	memory := r.MemoryOf(w)
	return &Workload{w, memory.Into(r.Rank(Affinity(w))), memory}
}

// Away returns the workloads in scope that some node suits better than their own, or whose home is gone, in no order.
func Away(s *snapshot.Snapshot) []*Workload {
	ranker := RankerOf(s)
	isAway := func(w *snapshot.Workload) bool {
		return ranker.MemoryOf(w).AwayOn(ranker.Rank(Affinity(w)), w.Node) && s.InScope(w.Namespace)
	}
	var away []*Workload
	for _, w := range s.Workloads(isAway) {
		away = append(away, ranker.Of(w))
	}
	return away
}

// On returns the VMIs on a node that have not ended, in scope or not, in no order.
func On(s *snapshot.Snapshot, node string) (guests []*Workload) {
	ranker := RankerOf(s)
	for _, w := range s.Workloads(func(w *snapshot.Workload) bool { return w.VMI != nil && w.Node == node && !w.VMI.IsFinal() }) {
		guests = append(guests, ranker.Of(w))
	}
	return guests
}

// MayBlockEachOther reports whether one of some VMs that are away could be in the way of another.
func MayBlockEachOther(away []*Workload) bool {
	wanted := sets.New[string]()
	for _, w := range away {
		for _, choice := range w.Ranking.Better(w.Node) {
			wanted.Insert(choice.Node.Name)
		}
	}
	return len(away) > 1 && slices.ContainsFunc(away, func(w *Workload) bool {
		return wanted.Has(w.Node) || w.VMI != nil && snapshot.PodRules(w.VMI.Spec.Affinity) != nil
	})
}

// Homeless returns the VMIs in scope that have no existing node for a home, sorted. It needs a whole snapshot.
func Homeless(s *snapshot.Snapshot) []snapshot.Name {
	ranker := RankerOf(s)
	var homeless []snapshot.Name
	for name, vmi := range s.VMIs {
		if s.InScope(vmi.Namespace) && ranker.Of(s.WorkloadOf(vmi)).homeless() {
			homeless = append(homeless, name)
		}
	}
	slices.SortFunc(homeless, snapshot.CompareNames)
	return homeless
}

// NamingNoNode describes the VMIs in scope with a preferred term that matches no node, sorted. It needs a whole snapshot.
func NamingNoNode(s *snapshot.Snapshot) (found []string) {
	ranker := RankerOf(s)
	for name, vmi := range s.VMIs {
		for _, term := range Terms(Affinity(s.WorkloadOf(vmi))) {
			alone := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{term}}}
			if s.InScope(vmi.Namespace) && len(ranker.Rank(alone)) == 0 {
				found = append(found, fmt.Sprintf("%s (%s)", name, valuesOf(term.Preference)))
			}
		}
	}
	slices.Sort(found)
	return found
}

func valuesOf(term corev1.NodeSelectorTerm) string {
	var values []string
	for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
		values = append(values, requirement.Values...)
	}
	return text.SomeOf(values)
}

func (w *Workload) homeless() bool { return len(w.Ranking) == 0 && !w.Memory.Undecided }

// Placements lists the VMIs in scope of a snapshot that holds them all.
func Placements(s *snapshot.Snapshot) (all []snapshot.Placement) {
	ranker := RankerOf(s)
	for _, name := range slices.SortedFunc(maps.Keys(s.VMIs), snapshot.CompareNames) {
		if w := s.WorkloadOf(s.VMIs[name]); s.InScope(name.Namespace) {
			subject, meta := w.Subject(), cmp.Or(w.Owner(), w.ObjectMeta)
			owner := snapshot.Owner{Kind: subject.Kind, Name: subject.Name, UID: subject.UID, Labels: meta.Labels, Created: meta.CreationTimestamp.Time}
			all = append(all, ranker.MemoryOf(w).Place(name, owner, ranker.Rank(Affinity(w)), w.Node))
		}
	}
	return all
}
