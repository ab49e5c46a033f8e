package home

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// SteeringWeight is the weight of the term that the webhook adds to a launcher pod.
const SteeringWeight = 100

// SteeringTerm returns that term.
func SteeringTerm(node string) corev1.PreferredSchedulingTerm {
	return corev1.PreferredSchedulingTerm{Weight: SteeringWeight, Preference: corev1.NodeSelectorTerm{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}
}

// Memory is what the record says of a VM that is on a given node, or on none.
type Memory struct {
	// Home is nil if the VM has no remembered home, or if that node has been deleted.
	Home *corev1.Node
	// Away is set if something has driven the VM from there.
	Away *homes.Absence
	// Undecided says that it has left a home that looks well, and that the record has yet to say what that means.
	Undecided bool
}

// Recall looks a VM up by homes.OwnerOf. It does not wait for the record to catch up with a node that is plainly in trouble.
func (r *Ranker) Recall(owner types.UID, node string) Memory {
	if r.record == nil {
		return Memory{}
	}
	vm, known := r.record.VMs[homes.KeyOf(owner)]
	if !known {
		return Memory{}
	}
	memory := Memory{Home: r.byName[vm.Home], Away: vm.Away}
	if vm.Away != nil || node == vm.Home {
		return memory
	}
	cause := r.record.Nodes[vm.Home].Trouble(memory.Home)
	switch {
	case cause != "":
		memory.Away = &homes.Absence{Cause: cause, Node: node}
	case node != "":
		memory = Memory{Undecided: true}
	}
	return memory
}

// MemoryOf is Recall for a workload.
func (r *Ranker) MemoryOf(w *snapshot.Workload) Memory {
	if w.VMI == nil || w.VMIRS != nil && ptr.Deref(w.VMIRS.Spec.Replicas, 1) > 1 {
		return Memory{}
	}
	return r.Recall(homes.OwnerOf(w), w.Node)
}

// AwayOn reports whether a VM on the node is away, by this memory or by its affinity. It spares a caller the cost of Into.
func (m Memory) AwayOn(affinity Ranking, node string) bool {
	drivenOff := m.Home != nil && m.Away != nil && m.Home.Name != node
	return affinity.AwayOn(node) || drivenOff && affinity.Weight(m.Home.Name) >= affinity.Weight(node)
}

// Into returns the ranking with the remembered home above the other nodes of its weight.
func (m Memory) Into(affinity Ranking) Ranking {
	if m.Home == nil {
		return affinity
	}
	others := slices.DeleteFunc(slices.Clone(affinity), func(c Choice) bool { return c.Node == m.Home })
	remembered := Choice{Node: m.Home, Weight: affinity.Weight(m.Home.Name), Remembered: true}
	return slices.Insert(others, len(others.Above(remembered.Rank())), remembered)
}

// Place returns a VM's row in the list of all homes.
func (m Memory) Place(name snapshot.Name, owner snapshot.Owner, affinity Ranking, node string) snapshot.Placement {
	place := snapshot.Placement{Namespace: name.Namespace, Name: name.Name, Node: node, Owner: owner, Undecided: m.Undecided}
	switch {
	case m.Home != nil && !affinity.AwayOn(m.Home.Name) && (len(affinity) == 0 || len(affinity.Best()) > 1):
		place.Home, place.Source = m.Home.Name, snapshot.FromMemory
	case len(affinity) > 0 && affinity.AwayOn(node):
		place.Home, place.Source = affinity[0].Node.Name, snapshot.FromAffinity
	case len(affinity) > 0:
		place.Home, place.Source = node, snapshot.FromAffinity
	}
	return place
}
