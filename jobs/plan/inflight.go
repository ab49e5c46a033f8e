package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
)

// footprint says what later plans must know of the pod while its move is in flight.
func (next *nextPod) footprint() state.Footprint {
	pod := next.pod
	f := state.Footprint{Requests: next.requests, Labels: pod.Labels, HostPorts: hostPorts(pod), Affinity: snapshot.PodRules(pod.Spec.Affinity)}
	// Counting a moving pod at both ends errs on the safe side for room and anti-affinity, but not for
	// spread or affinity. A migration is aimed, so only hard rules bear on it.
	if spread := pod.Spec.TopologySpreadConstraints; next.method == state.Restart {
		f.Alone = len(spread) > 0 || f.Affinity != nil
	} else {
		f.Alone = slices.ContainsFunc(spread, isHard) || len(podAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution) > 0
	}
	return f
}

// standIn returns the pod that a move in flight will put on its target.
func standIn(move state.Move) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: move.Namespace, Name: move.Name, Labels: move.Labels},
		Spec: corev1.PodSpec{
			Affinity: move.Affinity, Containers: []corev1.Container{{Ports: move.HostPorts}},
			Resources: &corev1.ResourceRequirements{Requests: move.Requests},
		},
	}
}

// madeBy reports whether a pod on the target is the one that a move in flight has been waiting for.
func madeBy(move state.Move, pod *corev1.Pod) bool {
	if pod.Namespace != move.Namespace {
		return false
	}
	ref := metav1.GetControllerOfNoCopy(pod)
	if move.Selector != "" && move.Method == state.Restart {
		return ref != nil && strings.HasPrefix(ref.Name, move.Subject.Name) && !pod.CreationTimestamp.Time.Before(move.StartedAt)
	}
	return ref != nil && ref.Name == move.Name
}
