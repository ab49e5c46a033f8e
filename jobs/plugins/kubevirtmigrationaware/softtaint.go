package kubevirtmigrationaware

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodeutil "sigs.k8s.io/descheduler/pkg/descheduler/node"
)

// loadTaints are what OpenShift's soft tainter puts on busy nodes, the lighter load first.
var loadTaints = []string{"nodeutilization.descheduler.openshift.io/appropriate", "nodeutilization.descheduler.openshift.io/overutilized"}

// load ranks a node from 0, which has neither taint, to 2.
func load(node *corev1.Node) (rank int) {
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectPreferNoSchedule && taint.Value == "true" {
			rank = max(rank, slices.Index(loadTaints, taint.Key)+1)
		}
	}
	return rank
}

// fitsCalmerNode reports whether the pod fits a node that is untainted, or less loaded than its own.
func (p *plugin) fitsCalmerNode(pod *corev1.Pod) bool {
	lister := p.handle.SharedInformerFactory().Core().V1().Nodes().Lister()
	own, err := lister.Get(pod.Spec.NodeName)
	if err != nil {
		return false
	}
	ready, err := nodeutil.ReadyNodes(p.ctx, p.handle.ClientSet(), lister, "")
	calmer := slices.DeleteFunc(ready, func(n *corev1.Node) bool { return load(n) >= max(load(own), 1) })
	return err == nil && nodeutil.PodFitsAnyOtherNode(p.handle.GetPodsAssignedToNodeFunc(), pod, calmer)
}
