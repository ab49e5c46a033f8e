package gates

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// virtPods is what KubeVirt's own pods say. It is empty if they were not read, which they need not be while it is Available.
type virtPods struct {
	// known and ready hold each component, and each node's virt-handler by the node's name.
	known, ready sets.Set[virtPart]
	someUnready  bool
}

type virtPart struct{ component, node string }

func readVirtPods(s *snapshot.Snapshot) *virtPods {
	v := &virtPods{known: sets.New[virtPart](), ready: sets.New[virtPart]()}
	for _, pod := range s.Pods {
		part := virtPart{component: pod.Labels[virtv1.AppLabel]}
		switch part.component {
		case snapshot.VirtHandler:
			part.node = pod.Spec.NodeName
		case snapshot.VirtAPI, snapshot.VirtController:
		default:
			continue
		}
		v.known.Insert(part)
		podReady, _ := objects.PodReady(pod)
		nodeReady, _ := objects.NodeReady(s.Nodes[pod.Spec.NodeName])
		if podReady && nodeReady {
			v.ready.Insert(part)
		} else {
			v.someUnready = true
		}
	}
	return v
}

func (c *Checker) isDown(part virtPart) bool {
	if c.virt == nil {
		c.virt = readVirtPods(c.s)
	}
	return c.virt.known.Has(part) && !c.virt.ready.Has(part)
}

// HandlerProblem says that a node's virt-handler is down, or returns "". A move needs those of both its ends.
func (c *Checker) HandlerProblem(node string) string {
	if c.s.KubeVirt == nil || c.assumed.Has(node) || !c.isDown(virtPart{snapshot.VirtHandler, node}) {
		return ""
	}
	return "the virt-handler on node " + node + " is not ready"
}

// kubeVirt says why KubeVirt cannot use the node yet, or returns "".
func (c *Checker) kubeVirt(node *corev1.Node, record state.Node) string {
	if why := c.s.Parts.KubeVirt.Unknown(); why != "" {
		return "could not find out whether KubeVirt is ready: " + why
	}
	if c.s.KubeVirt == nil {
		return ""
	}
	if why := cmp.Or(upgrading(c.s.KubeVirt), c.HandlerProblem(node.Name), c.unavailable()); why != "" {
		return why
	}
	if node.Labels[virtv1.NodeSchedulable] != "true" {
		return "virt-handler has not labelled the node " + virtv1.NodeSchedulable
	}
	// After a quick reboot the label is stale-true for up to five minutes.
	if !c.hasBeaten(node, record) {
		return "virt-handler has sent no heartbeat since the node came back"
	}
	return ""
}

// upgrading does not go by Progressing alone: beside a dead node that is true too, and KubeVirt migrates as usual.
func upgrading(kv *virtv1.KubeVirt) string {
	differ := func(observed, target string) bool { return observed != "" && target != "" && observed != target }
	holds := func(kind virtv1.KubeVirtConditionType) bool {
		return objects.KubeVirtCondition(kv, kind).Status == corev1.ConditionTrue
	}
	status := kv.Status
	rollingOut := holds(virtv1.KubeVirtConditionProgressing) && holds(virtv1.KubeVirtConditionAvailable)
	if rollingOut || differ(status.ObservedKubeVirtVersion, status.TargetKubeVirtVersion) || differ(status.ObservedDeploymentID, status.TargetDeploymentID) {
		return "KubeVirt is upgrading"
	}
	return ""
}

// unavailable lets a KubeVirt pass that is not Available only because some other node, or one of several replicas, is down.
func (c *Checker) unavailable() string {
	available := objects.KubeVirtCondition(c.s.KubeVirt, virtv1.KubeVirtConditionAvailable)
	if available.Status == corev1.ConditionTrue {
		return ""
	}
	for _, component := range []string{snapshot.VirtController, snapshot.VirtAPI} {
		if c.isDown(virtPart{component: component}) {
			return "KubeVirt is not Available: no pod of " + component + " is ready"
		}
	}
	if c.virt.someUnready || c.s.ReadyNodes() < len(c.s.Nodes) {
		return ""
	}
	return "KubeVirt is not Available: " + cmp.Or(available.Message, "see the conditions of its CR")
}

// hasBeaten reports whether the node's heartbeat is from after it came back. The node's clock may be wrong, so a heartbeat
// counts once it has changed. Its time is a shortcut, and is compared only with another that the node has written.
func (c *Checker) hasBeaten(node *corev1.Node, record state.Node) bool {
	written := node.Annotations[virtv1.VirtHandlerHeartbeat]
	beat, err := time.Parse(time.RFC3339, written)
	_, readySince := objects.NodeReady(node)
	switch {
	case err != nil:
		return false
	case record.StaleHeartbeat != "":
		datesThisBoot := readySince.After(record.BootedAfter) && !readySince.After(record.ReturnedAt)
		return written != record.StaleHeartbeat || datesThisBoot && beat.After(readySince)
	case objects.InTheFuture(readySince, c.now):
		return true
	}
	return beat.After(readySince) && !beat.Before(record.BootedAfter)
}
