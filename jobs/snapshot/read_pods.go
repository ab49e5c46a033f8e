package snapshot

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
)

const (
	// mostUIDs keeps a label selector well within the URL sizes that proxies accept.
	mostUIDs = 100
	// mostNodes is how many nodes' pods are listed one node at a time. The API server has an index for that.
	mostNodes = 32
)

var notLaunchers = selecting(virtv1.AppLabel, selection.NotEquals, launcherLabel)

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
func (r *reader) pods(away []*Workload, preferred sets.Set[string]) step {
	everything := r.depth == Whole || slices.ContainsFunc(away, (*Workload).looksAtOtherPods)
	vmis, uids := sets.New[Name](), []string(nil)
	for _, w := range away {
		if w.VMI != nil {
			vmis.Insert(NameOf(w))
			uids = append(uids, string(w.UID))
		}
	}
	matters := func(pod *corev1.Pod) bool {
		near := r.depth == Whole || preferred.Has(pod.Spec.NodeName) || vmis.Has(vmiOf(pod))
		if !near && IsLauncher(pod) {
			outline(pod)
		}
		return !kube.PodEnded(pod) && (near || everything || reachesFar(pod.Spec.Affinity))
	}
	list := func(opts ...client.ListOption) step {
		return func(ctx context.Context) error { return listSome(ctx, r, &corev1.PodList{}, matters, opts...) }
	}
	if everything || r.s.FarReaching || len(preferred) > mostNodes || len(uids) > fewEnough*mostUIDs {
		return list()
	}
	steps := r.podsOn(preferred, "")
	if len(away) > 0 {
		steps = append(steps, list(notLaunchers))
	}
	for chunk := range slices.Chunk(uids, mostUIDs) {
		steps = append(steps, list(selecting(virtv1.CreatedByLabel, selection.In, chunk...)))
	}
	return func(ctx context.Context) error { return together(ctx, steps...) }
}

// podsOn reads the live pods on some nodes, in one namespace or, if that is empty, in all.
func (r *reader) podsOn(nodes sets.Set[string], namespace string) []step {
	list := func(opts ...client.ListOption) step {
		return func(ctx context.Context) error {
			return listSome(ctx, r, &corev1.PodList{}, func(pod *corev1.Pod) bool {
				return nodes.Has(pod.Spec.NodeName) && !kube.PodEnded(pod)
			}, append(opts, client.InNamespace(namespace))...)
		}
	}
	if len(nodes) > mostNodes {
		return []step{list()}
	}
	var steps []step
	for node := range nodes {
		steps = append(steps, list(client.MatchingFields{"spec.nodeName": node}))
	}
	return steps
}

// PodRules returns the part of an affinity that is about other pods, or nil if there is none.
func PodRules(a *corev1.Affinity) *corev1.Affinity {
	if a == nil || a.PodAffinity == nil && a.PodAntiAffinity == nil {
		return nil
	}
	return &corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
}

func (w *Workload) looksAtOtherPods() bool {
	looks := func(affinity *corev1.Affinity, spread []corev1.TopologySpreadConstraint) bool {
		return len(spread) > 0 || PodRules(affinity) != nil
	}
	if template := w.Template(); template != nil && looks(template.Spec.Affinity, template.Spec.TopologySpreadConstraints) {
		return true
	}
	if w.VMI != nil {
		return looks(w.VMI.Spec.Affinity, w.VMI.Spec.TopologySpreadConstraints)
	}
	return looks(w.ReplicaSet.Spec.Template.Spec.Affinity, w.ReplicaSet.Spec.Template.Spec.TopologySpreadConstraints)
}

// reachesFar reports whether a pod with this affinity bears on other nodes than its own.
func reachesFar(affinity *corev1.Affinity) bool {
	if affinity == nil || affinity.PodAntiAffinity == nil || affinity.PodAffinity != nil {
		return affinity != nil && affinity.PodAffinity != nil
	}
	wide := func(term corev1.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname }
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, wide) ||
		slices.ContainsFunc(affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution,
			func(term corev1.WeightedPodAffinityTerm) bool { return wide(term.PodAffinityTerm) })
}
