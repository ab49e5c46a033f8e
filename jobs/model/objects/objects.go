// Package objects reads facts off Kubernetes and KubeVirt objects, and off the API server's errors.
package objects

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/names"
)

// NodeReady reports whether a node is Ready, and when that last changed. A nil node is not.
func NodeReady(node *corev1.Node) (ready bool, since time.Time) {
	if node == nil {
		return false, time.Time{}
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status == corev1.ConditionTrue, c.LastTransitionTime.UTC()
		}
	}
	return false, time.Time{}
}

// PodReady reports whether a pod is running and ready, and when that last changed.
func PodReady(pod *corev1.Pod) (ready bool, since time.Time) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil && !PodEnded(pod), c.LastTransitionTime.UTC()
		}
	}
	return false, time.Time{}
}

// PodEnded reports whether a pod has given its resources back.
func PodEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// JobEnd returns the condition that finished a Job, or nil. The two interim conditions count,
// because a Job whose pod is on a dead node never gets past them.
func JobEnd(job *batchv1.Job) *batchv1.JobCondition {
	for i, c := range job.Status.Conditions {
		switch c.Type {
		case batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet:
			if c.Status == corev1.ConditionTrue {
				return &job.Status.Conditions[i]
			}
		}
	}
	return nil
}

// JobSucceeded reports whether a Job has finished well.
func JobSucceeded(job *batchv1.Job) bool {
	end := JobEnd(job)
	return end != nil && (end.Type == batchv1.JobComplete || end.Type == batchv1.JobSuccessCriteriaMet)
}

// IsOurs reports whether failback created the object.
func IsOurs(object metav1.Object) bool {
	return object.GetLabels()[names.ManagedBy] == names.ManagedByUs
}

// JobActive reports whether a Job has yet to finish. One that has no pod yet is active too.
func JobActive(job *batchv1.Job) bool {
	return job != nil && job.DeletionTimestamp == nil && JobEnd(job) == nil
}

// CordonedAt returns when a node was cordoned, or the zero time if it does not say.
func CordonedAt(node *corev1.Node) time.Time {
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			return taint.TimeAdded.UTC()
		}
	}
	return time.Time{}
}

// Fenced reports whether someone has declared a node to be off, so that its VMs fail over.
func Fenced(node *corev1.Node) bool { return HasTaint(node, corev1.TaintNodeOutOfService) }

// Dead reports whether a node is down, and nobody has fenced it. Its VirtualMachines do not fail over.
func Dead(node *corev1.Node) bool {
	ready, _ := NodeReady(node)
	return node != nil && !ready && !Fenced(node)
}

// HasTaint reports whether a node has a taint with the given key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// LeaseTerm is how long a replica of the webhook leads without renewing. A Lease that claims longer is not believed.
const LeaseTerm = 15 * time.Second

// LeaseIsHeld allows for clocks that differ by as much as the Lease's term.
func LeaseIsHeld(lease *coordinationv1.Lease, now time.Time) bool {
	spec := lease.Spec
	if ptr.Deref(spec.HolderIdentity, "") == "" || spec.RenewTime == nil || InTheFuture(spec.RenewTime.Time, now) {
		return false
	}
	term := min(time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second, LeaseTerm)
	return now.Sub(spec.RenewTime.Time) < 2*term
}

// InTheFuture reports whether a time can only have come from a clock that was wrong. Nothing may wait for such a time.
func InTheFuture(t, now time.Time) bool {
	const usualSkew = time.Minute
	return t.Sub(now) > usualSkew
}

// FenceCommand returns the command that declares a node to be off.
func FenceCommand(node string) string {
	return "kubectl taint node " + node + " " + corev1.TaintNodeOutOfService + "=nodeshutdown:NoExecute"
}
