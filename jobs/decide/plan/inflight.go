package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// footprint says what later plans must know of the pod while its move is in flight.
func (next *candidate) footprint() state.Footprint {
	pod := next.Pod.Pod
	f := state.Footprint{Requests: next.Requests, Labels: pod.Labels, HostPorts: fit.HostPorts(pod), Affinity: snapshot.PodRules(pod.Spec.Affinity)}
	// Counting a moving pod at both ends errs on the safe side for room and anti-affinity, but not for
	// spread or affinity. A migration is aimed, so only hard rules bear on it.
	if spread := pod.Spec.TopologySpreadConstraints; next.method == state.Restart {
		f.Alone = len(spread) > 0 || f.Affinity != nil
	} else {
		f.Alone = slices.ContainsFunc(spread, fit.IsHard) || len(fit.PodAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution) > 0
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
func (p *planner) madeBy(move state.Move, pod *corev1.Pod) bool {
	controller := metav1.GetControllerOfNoCopy(pod)
	switch {
	case pod.Namespace != move.Namespace || controller == nil:
		return false
	case move.Method == state.Migrate || move.Selector == "":
		return controller.Kind == names.KindVMI && controller.Name == move.Name
	case move.Kind == names.KindPod:
		return controller.UID == move.Subject.UID && recovery.IsNew(move, pod)
	}
	// A replica has a new name, so only its VMI tells whose it is.
	vmi := p.s.VMIs[snapshot.VMIOf(pod)]
	if vmi == nil {
		return false
	}
	owner := metav1.GetControllerOfNoCopy(vmi)
	return owner != nil && owner.UID == move.Subject.UID && recovery.IsNew(move, vmi)
}
