package gates

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/snapshot"
)

// kubeVirt says why KubeVirt cannot use the node yet, or returns "".
func (k *Keeper) kubeVirt(node *corev1.Node, back time.Time) string {
	if why := k.s.Unread.KubeVirt; why != "" {
		return "could not find out whether KubeVirt is ready: " + why
	}
	kv := k.s.KubeVirt
	if kv == nil {
		return ""
	}
	if available := snapshot.KubeVirtCondition(kv, virtv1.KubeVirtConditionAvailable); available.Status != corev1.ConditionTrue {
		return "KubeVirt is not Available: " + cmp.Or(k.unreadyHandlers(), available.Message, "see the conditions of its CR")
	}
	from, to := kv.Status.ObservedKubeVirtVersion, kv.Status.TargetKubeVirtVersion
	if snapshot.KubeVirtCondition(kv, virtv1.KubeVirtConditionProgressing).Status == corev1.ConditionTrue || from != "" && to != "" && from != to {
		return "KubeVirt is upgrading"
	}
	if node.Labels[virtv1.NodeSchedulable] != "true" {
		return "virt-handler has not labelled the node " + virtv1.NodeSchedulable
	}
	// After a quick reboot the label is stale-true for up to five minutes.
	if beat, err := time.Parse(time.RFC3339, node.Annotations[virtv1.VirtHandlerHeartbeat]); err != nil || !beat.After(back) {
		return "virt-handler has sent no heartbeat since the node's return at " + Format(back)
	}
	return ""
}

// unreadyHandlers names the pods that keep KubeVirt from being Available, which may be on any node.
func (k *Keeper) unreadyHandlers() string {
	if k.handlers != nil {
		return *k.handlers
	}
	var unready []string
	for _, pod := range k.s.Pods {
		if ready, _ := kube.PodReady(pod); !ready && pod.Labels[virtv1.AppLabel] == snapshot.VirtHandler {
			unready = append(unready, fmt.Sprintf("%s on node %s is not ready", pod.Name, pod.Spec.NodeName))
		}
	}
	slices.Sort(unready)
	const most = 3
	if len(unready) > most {
		unready = append(unready[:most], fmt.Sprintf("and %d more", len(unready)-most))
	}
	k.handlers = new(strings.Join(unready, ", "))
	return *k.handlers
}
