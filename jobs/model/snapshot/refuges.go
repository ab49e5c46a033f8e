package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
)

// MostRefuges bounds the nodes whose pods are read for a detour or an evacuation.
const MostRefuges = 32

// guestCount counts the VMIs of a node: all, and those in scope.
type guestCount struct{ all, inScope int }

// CountGuest notes a VMI on a node. It is told of the VMIs that a snapshot does not keep, too.
func (s *Snapshot) CountGuest(namespace, node string) {
	if s.guests == nil {
		s.guests = map[string]guestCount{}
	}
	count := s.guests[node]
	count.all++
	if s.InScope(namespace) {
		count.inScope++
	}
	s.guests[node] = count
}

func (s *Snapshot) guestCounts() map[string]guestCount {
	counted := *s
	if s.guests == nil {
		for _, vmi := range s.VMIs {
			counted.CountGuest(vmi.Namespace, vmi.Status.NodeName)
		}
	}
	return counted.guests
}

// GuestsInScope returns how many VMIs in scope each node has.
func (s *Snapshot) GuestsInScope() map[string]int {
	counts := map[string]int{}
	for node, count := range s.guestCounts() {
		counts[node] = count.inScope
	}
	return counts
}

// Refuges returns the nodes that may take a VM which is not going home: those that are well, and have the fewest VMs for their memory.
func (s *Snapshot) Refuges() (refuges []string) {
	guests := s.guestCounts()
	crowding := func(n *corev1.Node) float64 {
		return float64(guests[n.Name].all+1) / max(1, n.Status.Allocatable.Memory().AsApproximateFloat64())
	}
	nodes := slices.SortedFunc(maps.Values(s.Nodes), func(a, b *corev1.Node) int {
		return cmp.Or(cmp.Compare(crowding(a), crowding(b)), strings.Compare(a.Name, b.Name))
	})
	for _, node := range nodes {
		if len(refuges) < MostRefuges && objects.RunsVMs(node) && health.Trouble(node, s.DrainTaint()) == "" {
			refuges = append(refuges, node.Name)
		}
	}
	return refuges
}
