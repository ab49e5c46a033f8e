package gates

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/snapshot"
)

// longhorn says what Longhorn still lacks on the node, or returns "".
func (k *Keeper) longhorn(node *corev1.Node, bootedAfter time.Time) string {
	if why := k.s.Unread.Longhorn; why != "" {
		return "could not find out whether Longhorn is ready: " + why
	}
	namespaces, expected := k.s.LonghornNamespaces(), false
	for _, name := range slices.SortedFunc(maps.Keys(k.s.DaemonSets), snapshot.CompareNames) {
		ds := k.s.DaemonSets[name]
		if !namespaces.Has(ds.Namespace) || !belongsOn(ds, node) {
			continue
		}
		expected = true
		if why := k.daemonPod(ds, node, bootedAfter); why != "" {
			return fmt.Sprintf("Longhorn's DaemonSet %s %s", ds.Name, why)
		}
	}
	longhornNode := k.s.LonghornNodes[node.Name]
	switch {
	case !expected && (longhornNode == nil || len(k.s.DaemonSets) > 0):
		return "" // Longhorn is not installed, or keeps off this node.
	case longhornNode == nil:
		return "Longhorn has no Node object for it yet"
	}
	for _, c := range longhornNode.Status.Conditions {
		if c.Type == "Ready" && c.Status == "True" {
			return ""
		} else if c.Type == "Ready" && c.Message != "" {
			return "its Longhorn Node is not Ready: " + c.Message
		}
	}
	return "its Longhorn Node is not Ready"
}

// belongsOn ignores the taints that mirror a node's conditions: they pass, and the pod then comes.
func belongsOn(ds *appsv1.DaemonSet, node *corev1.Node) bool {
	spec := ds.Spec.Template.Spec
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}).Match(node) // A bad selector matches nothing.
	_, barred := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, spec.Tolerations, func(t *corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/")
	}, true)
	return matches && !barred
}

func (k *Keeper) daemonPod(ds *appsv1.DaemonSet, node *corev1.Node, bootedAfter time.Time) string {
	why := "has no ready pod on the node"
	for _, pod := range k.podsByNode[node.Name] {
		ready, since := kube.PodReady(pod)
		if !ready || !runs(ds, pod) {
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
		why = "has a pod whose status is stale, from before the boot; if that lasts, check the node's clock"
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
