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

// CountGuest notes a VMI on a node. It is told of the VMIs that a snapshot does not keep, too.
func (s *Snapshot) CountGuest(node string) {
	if s.guests == nil {
		s.guests = map[string]int{}
	}
	s.guests[node]++
}

// Refuges returns the nodes that may take a VM which is not going home: those that are well, and have the fewest VMs for their memory.
func (s *Snapshot) Refuges() (refuges []string) {
	guests := s.guests
	if guests == nil {
		guests = map[string]int{}
		for _, vmi := range s.VMIs {
			guests[vmi.Status.NodeName]++
		}
	}
	crowding := func(n *corev1.Node) float64 {
		return float64(guests[n.Name]+1) / max(1, n.Status.Allocatable.Memory().AsApproximateFloat64())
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
