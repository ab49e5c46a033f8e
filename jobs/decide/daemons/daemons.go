// Package daemons says whether a DaemonSet is up on a node, by evidence from after the node's boot.
package daemons

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Pods holds the pods of some namespaces, by node.
type Pods map[string][]*corev1.Pod

// Index sorts the pods of the given namespaces by node.
func Index(s *snapshot.Snapshot, namespaces sets.Set[string]) Pods {
	pods := Pods{}
	for _, pod := range s.Pods {
		if namespaces.Has(pod.Namespace) {
			pods[pod.Spec.NodeName] = append(pods[pod.Spec.NodeName], pod)
		}
	}
	return pods
}

// BelongsOn ignores the taints that mirror a node's conditions: they pass, and the pod then comes.
func BelongsOn(ds *appsv1.DaemonSet, node *corev1.Node) bool {
	spec := ds.Spec.Template.Spec
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}).Match(node) // A bad selector matches nothing.
	_, barred := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, spec.Tolerations, func(t *corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/")
	}, true)
	return matches && !barred
}

// Problem says what keeps a DaemonSet from counting as up on the node, or returns "".
func (p Pods) Problem(ds *appsv1.DaemonSet, node string, bootedAfter time.Time) string {
	return p.ProblemOf(func(pod *corev1.Pod) bool { return runs(ds, pod) }, node, bootedAfter)
}

// ProblemOf is Problem for the pods that a test picks.
func (p Pods) ProblemOf(picks func(*corev1.Pod) bool, node string, bootedAfter time.Time) string {
	why := "has no ready pod on the node"
	for _, pod := range p[node] {
		ready, since := objects.PodReady(pod)
		if !ready || !picks(pod) {
			continue
		}
		for _, c := range pod.Status.ContainerStatuses {
			if c.State.Running != nil && c.State.Running.StartedAt.After(since) {
				since = c.State.Running.StartedAt.Time
			}
		}
		if since.IsZero() || !since.Before(bootedAfter) {
			return ""
		}
		why = "has a pod whose status is stale, from before the boot"
	}
	return why
}

func runs(ds *appsv1.DaemonSet, pod *corev1.Pod) bool {
	if pod.Namespace != ds.Namespace {
		return false
	}
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		return ref.Kind == "DaemonSet" && ref.Name == ds.Name
	}
	selector, err := metav1.LabelSelectorAsSelector(ds.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}
