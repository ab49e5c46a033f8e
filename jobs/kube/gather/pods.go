package gather

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

const (
	// mostUIDs keeps a label selector well within the URL sizes that proxies accept, and mostSelectors bounds their number.
	mostUIDs, mostSelectors = 100, 8
	// mostNodes is how many nodes' pods are listed one node at a time. The API server has an index for that.
	mostNodes = 32
)

var notLaunchers = selecting(virtv1.AppLabel, selection.NotEquals, snapshot.VirtLauncher)

func selecting(key string, op selection.Operator, values ...string) client.MatchingLabelsSelector {
	selector := labels.NewSelector()
	if requirement, err := labels.NewRequirement(key, op, values); err == nil { // Otherwise all pods are read, which is only slower.
		selector = selector.Add(*requirement)
	}
	return client.MatchingLabelsSelector{Selector: selector}
}

// pods reads those that can affect the plan: the away workloads' own, those on the nodes that they
// prefer, and those whose affinity reaches past their node. If an away workload looks at other
// pods itself, all of them can.
func (r *reader) pods(away []*home.Workload, preferred sets.Set[string]) step {
	everything := r.whole || slices.ContainsFunc(away, looksAtOtherPods)
	vmis, uids := sets.New[snapshot.Name](), []string(nil)
	for _, w := range away {
		if w.VMI != nil {
			vmis.Insert(snapshot.NameOf(w))
			uids = append(uids, string(w.UID))
		}
	}
	matters := func(pod *corev1.Pod) bool {
		near := r.whole || preferred.Has(pod.Spec.NodeName) || vmis.Has(snapshot.VMIOf(pod))
		if !near && snapshot.IsLauncher(pod) {
			outline(pod)
		}
		return !objects.PodEnded(pod) && (near || everything || snapshot.ReachesPastItsNode(pod.Spec.Affinity))
	}
	if everything || r.wideAffinity || len(preferred) > mostNodes || len(uids) > mostSelectors*mostUIDs {
		return listSome(r, matters)
	}
	steps := []step{r.podsOn(preferred, "")}
	if len(away) > 0 {
		steps = append(steps, listSome(r, matters, notLaunchers))
	}
	for chunk := range slices.Chunk(uids, mostUIDs) {
		steps = append(steps, listSome(r, matters, selecting(virtv1.CreatedByLabel, selection.In, chunk...)))
	}
	return inParallel(steps...)
}

// podsOn reads the live pods on some nodes, in one namespace or, if that is empty, in all.
func (r *reader) podsOn(nodes sets.Set[string], namespace string) step {
	isThere := func(pod *corev1.Pod) bool { return nodes.Has(pod.Spec.NodeName) && !objects.PodEnded(pod) }
	if len(nodes) > mostNodes {
		return listSome(r, isThere, client.InNamespace(namespace))
	}
	var steps []step
	for node := range nodes {
		steps = append(steps, listSome(r, isThere, client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": node}))
	}
	return inParallel(steps...)
}

func looksAtOtherPods(w *home.Workload) bool {
	looks := func(affinity *corev1.Affinity, spread []corev1.TopologySpreadConstraint) bool {
		return len(spread) > 0 || snapshot.PodRules(affinity) != nil
	}
	if template := w.Template(); template != nil && looks(template.Spec.Affinity, template.Spec.TopologySpreadConstraints) {
		return true
	}
	if w.VMI != nil {
		return looks(w.VMI.Spec.Affinity, w.VMI.Spec.TopologySpreadConstraints)
	}
	return looks(w.ReplicaSet.Spec.Template.Spec.Affinity, w.ReplicaSet.Spec.Template.Spec.TopologySpreadConstraints)
}

// outline strips a pod on a node that no VM may go to. Only rules between pods can bear on it.
func outline(p *corev1.Pod) {
	p.Spec = corev1.PodSpec{NodeName: p.Spec.NodeName, Affinity: snapshot.PodRules(p.Spec.Affinity)}
	p.Annotations, p.Status = nil, corev1.PodStatus{Phase: p.Status.Phase}
}
