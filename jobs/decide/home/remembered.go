package home

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Memory is what the record says of a VM that is on a given node, or on none.
type Memory struct {
	// Home is nil if the VM has no remembered home. While that node is Gone, it is the one that stands in.
	Home *corev1.Node
	Gone string
	// Away is set if it has left Home, and AwayFromGone if it has left that one.
	Away, AwayFromGone *homes.Absence
	homes.Change
	// Undecided says that it has left a home that looks well, and that the record has yet to say what that means.
	Undecided bool
}

// Recall looks a VM up by homes.OwnerOf. It does not wait for the record to catch up with a node that has plainly been in trouble.
func (r *Ranker) Recall(owner types.UID, node string) Memory {
	if r.record == nil {
		return Memory{}
	}
	vm, known := r.record.VMs[homes.KeyOf(owner)]
	if !known || vm.Home == "" {
		return Memory{}
	}
	stay, memory := vm.Stay, Memory{Change: vm.Change}
	if r.byName[vm.Home] == nil {
		stay, memory.Gone, memory.AwayFromGone = ptr.Deref(vm.StandIn, homes.Stay{Home: node}), vm.Home, vm.Away
	}
	memory.Home, memory.Away = r.byName[stay.Home], stay.Away
	if memory.Home == nil || stay.Away != nil || node == stay.Home {
		return memory
	}
	_, over := r.record.Nodes[stay.Home].Observe(health.Sighting{Node: memory.Home, DrainTaint: r.record.DrainTaint})
	cause := health.Trouble(memory.Home, r.record.DrainTaint)
	if cause == "" && len(over) > 0 {
		cause = over[0].Cause
	}
	if cause != "" {
		memory.Away = &homes.Absence{Cause: cause, Node: node}
	}
	memory.Undecided = memory.Away == nil && node != ""
	return memory
}

// MemoryOf is Recall for a workload.
func (r *Ranker) MemoryOf(w *snapshot.Workload) Memory {
	if w.VMI == nil || w.VMIRS != nil && !homes.Remembers(w.VMIRS.Spec.Replicas) {
		return Memory{}
	}
	return r.Recall(homes.OwnerOf(w), w.Node)
}

// AwayOn reports whether a VM on the node is away, by this memory or by its affinity. It spares a caller the cost of Into.
func (m Memory) AwayOn(affinity Ranking, node string) bool {
	drivenOff := m.Home != nil && m.Away != nil && m.Home.Name != node
	homeIsGone := m.Gone != "" && node != "" && affinity.leavesAChoice()
	return affinity.AwayOn(node) || homeIsGone || drivenOff && affinity.Weight(m.Home.Name) >= affinity.Weight(node)
}

func (r Ranking) leavesAChoice() bool { return len(r) == 0 || len(r.Best()) > 1 }

// Into returns the ranking with the remembered home above the other nodes of its weight.
func (m Memory) Into(affinity Ranking) Ranking {
	if m.Home == nil || m.Undecided {
		return affinity
	}
	others := slices.DeleteFunc(slices.Clone(affinity), func(c Choice) bool { return c.Node == m.Home })
	remembered := Choice{Node: m.Home, Weight: affinity.Weight(m.Home.Name), Remembered: true}
	return slices.Insert(others, len(others.Above(remembered.Rank())), remembered)
}

// Place returns a VM's row in the list of all homes.
func (m Memory) Place(name snapshot.Name, owner snapshot.Owner, affinity Ranking, node string) snapshot.Placement {
	place := snapshot.Placement{Namespace: name.Namespace, Name: name.Name, Node: node, Owner: owner, Affinity: affinity, Undecided: m.Undecided}
	switch {
	case m.Gone != "" && affinity.leavesAChoice():
		place.Home, place.Source, place.Change = m.Gone, snapshot.FromMemory, m.Change
	case m.Home != nil && !affinity.AwayOn(m.Home.Name) && affinity.leavesAChoice():
		place.Home, place.Source, place.Change = m.Home.Name, snapshot.FromMemory, m.Change
	case len(affinity) > 0 && affinity.AwayOn(node):
		place.Home, place.Source = affinity[0].Node.Name, snapshot.FromAffinity
	case len(affinity) > 0:
		place.Home, place.Source = node, snapshot.FromAffinity
	}
	return place
}
