package report

import (
	"fmt"
	"maps"
	"slices"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// DeadNode is a node that is down and not fenced, with the VMs that are down with it.
type DeadNode struct {
	Node   string   `json:"node"`
	VMs    []string `json:"vms"`
	Remedy string   `json:"remedy"`
}

func (d DeadNode) String() string {
	return fmt.Sprintf("node %s is down and not fenced, and these VMs are down with it: %s", d.Node, text.SomeOf(d.VMs))
}

// DeadNodes picks those out of some placements.
func DeadNodes(s *snapshot.Snapshot, placements []snapshot.Placement) (dead []DeadNode) {
	vms := map[string][]string{}
	for _, place := range placements {
		if objects.Dead(s.Nodes[place.Node]) {
			vms[place.Node] = append(vms[place.Node], place.Namespace+"/"+place.Name)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(vms)) {
		dead = append(dead, DeadNode{node, vms[node], plan.ReviveOrFence(node)})
	}
	return dead
}
