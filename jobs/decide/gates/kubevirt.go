package gates

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// kubeVirt says why KubeVirt cannot use the node yet, or returns "".
func (c *Checker) kubeVirt(node *corev1.Node, back time.Time) string {
	if why := c.s.Parts.KubeVirt.Unknown(); why != "" {
		return "could not find out whether KubeVirt is ready: " + why
	}
	kv := c.s.KubeVirt
	if kv == nil {
		return ""
	}
	if available := objects.KubeVirtCondition(kv, virtv1.KubeVirtConditionAvailable); available.Status != corev1.ConditionTrue {
		return "KubeVirt is not Available: " + cmp.Or(c.unreadyHandlers(), available.Message, "see the conditions of its CR")
	}
	from, to := kv.Status.ObservedKubeVirtVersion, kv.Status.TargetKubeVirtVersion
	if objects.KubeVirtCondition(kv, virtv1.KubeVirtConditionProgressing).Status == corev1.ConditionTrue || from != "" && to != "" && from != to {
		return "KubeVirt is upgrading"
	}
	if node.Labels[virtv1.NodeSchedulable] != "true" {
		return "virt-handler has not labelled the node " + virtv1.NodeSchedulable
	}
	// After a quick reboot the label is stale-true for up to five minutes.
	if beat, err := time.Parse(time.RFC3339, node.Annotations[virtv1.VirtHandlerHeartbeat]); err != nil || !beat.After(back) {
		return "virt-handler has sent no heartbeat since the node's return at " + text.Time(back)
	}
	return ""
}

// unreadyHandlers names the pods that keep KubeVirt from being Available, which may be on any node.
func (c *Checker) unreadyHandlers() string {
	if c.handlers != nil {
		return *c.handlers
	}
	var unready []string
	for _, pod := range c.s.Pods {
		if ready, _ := objects.PodReady(pod); !ready && pod.Labels[virtv1.AppLabel] == snapshot.VirtHandler {
			unready = append(unready, fmt.Sprintf("%s on node %s is not ready", pod.Name, pod.Spec.NodeName))
		}
	}
	slices.Sort(unready)
	c.handlers = new(text.SomeOf(unready))
	return *c.handlers
}
