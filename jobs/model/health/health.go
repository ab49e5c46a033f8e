// Package health is the one account of a node: whether it is well, why not, and when it was not.
// Boot-watch and the webhook each keep one, by the same Observe, and Merge the other's into it.
package health

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
)

// Cause is a kind of trouble.
type Cause string

// The causes, gravest first.
const (
	Rebooted Cause = "rebooted"
	Down     Cause = "down"
	Fenced   Cause = "fenced"
	// Drained is a cordon, and Tainted is KubeVirt's drain taint.
	Drained       Cause = "drained"
	Tainted       Cause = "tainted"
	Deleted       Cause = "deleted"
	Pressure      Cause = "pressure"
	Unschedulable Cause = "unschedulable"
)

var byGravity = []Cause{Rebooted, Down, Fenced, Drained, Tainted, Deleted, Pressure, Unschedulable}

// IsOutage reports whether the node's guests may have died of it.
func (c Cause) IsOutage() bool { return c == Rebooted || c == Down || c == Fenced }

// IsDrain reports whether someone was emptying the node.
func (c Cause) IsDrain() bool { return c == Drained || c == Tainted }

// Of words the cause, as in "node a was drained".
func (c Cause) Of(node string) string {
	return "node " + node + " " + cmp.Or(map[Cause]string{
		Rebooted: "rebooted", Down: "went down", Tainted: "was drained by its taint", Pressure: "was under pressure", Unschedulable: "could not run VMs",
	}[c], "was "+string(c))
}

// Troubles lists what a node shows of itself, gravest first. A nil node has been deleted.
// drainTaint is the key that KubeVirt's CR names, which counts beside the usual one.
func Troubles(node *corev1.Node, drainTaint string) (causes []Cause) {
	if node == nil {
		return []Cause{Deleted}
	}
	add := func(cause Cause, holds bool) {
		if holds {
			causes = append(causes, cause)
		}
	}
	ready, _ := objects.NodeReady(node)
	add(Down, !ready)
	add(Fenced, objects.Fenced(node))
	add(Drained, node.Spec.Unschedulable)
	add(Tainted, DrainTaintOn(node, drainTaint) != "")
	add(Pressure, PressureOn(node) != "")
	add(Unschedulable, node.Labels[virtv1.NodeSchedulable] == "false")
	return causes
}

// Trouble returns the gravest of Troubles, or "" for a node that is well.
func Trouble(node *corev1.Node, drainTaint string) Cause {
	return cmp.Or(Troubles(node, drainTaint)...)
}

// DrainTaintOn returns the key of the drain taint that a node has, or "". Some CRs name the cordon's own taint.
func DrainTaintOn(node *corev1.Node, drainTaint string) string {
	for _, key := range []string{objects.DrainTaint(nil), drainTaint} {
		if key != corev1.TaintNodeUnschedulable && objects.HasTaint(node, key) {
			return key
		}
	}
	return ""
}

// PressureOn returns a condition by which a node asks for fewer pods, or "".
func PressureOn(node *corev1.Node) corev1.NodeConditionType {
	for _, c := range node.Status.Conditions {
		switch c.Type {
		case corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable:
			if c.Status == corev1.ConditionTrue {
				return c.Type
			}
		}
	}
	return ""
}

// Recovered returns a copy of the node as it will be once its troubles are over.
func Recovered(node *corev1.Node, drainTaint string) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.Unschedulable = false
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		// Network and storage agents keep pods off a node until they have started, by a taint that ends so.
		return strings.HasPrefix(t.Key, "node.kubernetes.io/") || strings.HasSuffix(t.Key, "not-ready") || t.Key == objects.DrainTaint(nil) || t.Key == drainTaint
	})
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	metav1.SetMetaDataLabel(&node.ObjectMeta, virtv1.NodeSchedulable, "true")
	return node
}
