package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/text"
)

func (k checker) nodes(context.Context) Result {
	hostnames := k.sharing(func(n *corev1.Node) string { return n.Labels[corev1.LabelHostname] })
	machines := k.sharing(func(n *corev1.Node) string { return n.Status.NodeInfo.SystemUUID })
	var findings []Result
	for _, dead := range report.DeadNodes(k.s, k.s.Placements) {
		findings = append(findings, warn(dead.String(), dead.Remedy))
	}
	if len(hostnames) > 0 {
		findings = append(findings, warn("these share their label "+corev1.LabelHostname+", so no migration can be aimed at them: "+text.SomeOf(hostnames),
			fmt.Sprintf("Give each its own, as in `kubectl label node %[1]s %s=%[1]s --overwrite`.", hostnames[0], corev1.LabelHostname)))
	}
	if len(machines) > 0 {
		findings = append(findings, warn("these share their systemUUID, so libvirt may refuse migrations between them, and a renamed one does not get its VMs back: "+text.SomeOf(machines),
			"Give each machine its own firmware UUID."))
	}
	return together(findings, "no two share a hostname label or a systemUUID")
}

// sharing returns the nodes for VMs that have the same value as another.
func (k checker) sharing(valueOf func(*corev1.Node) string) []string {
	nodes := map[string][]string{}
	for name, node := range k.s.Nodes {
		if value := valueOf(node); value != "" && objects.RunsVMs(node) {
			nodes[value] = append(nodes[value], name)
		}
	}
	maps.DeleteFunc(nodes, func(_ string, names []string) bool { return len(names) == 1 })
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(nodes))...)))
}
