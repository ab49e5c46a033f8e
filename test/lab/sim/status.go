package sim

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type (
	condition     = virtv1.VirtualMachineInstanceCondition
	conditionType = virtv1.VirtualMachineInstanceConditionType
)

// conditionOf returns the zero value for a condition that the VMI lacks.
func conditionOf(vmi *instance, kind conditionType) condition {
	found := first(vmi.Status.Conditions, func(c *condition) bool { return c.Type == kind })
	if found == nil {
		return condition{}
	}
	return *found
}

func holds(vmi *instance, kind conditionType) bool {
	return conditionOf(vmi, kind).Status == corev1.ConditionTrue
}

// setCondition keeps the old message and time unless the status or the reason changes, as KubeVirt does.
func setCondition(vmi *instance, wanted condition) {
	old := conditionOf(vmi, wanted.Type)
	if old.Status == wanted.Status && old.Reason == wanted.Reason {
		return
	}
	removeCondition(vmi, wanted.Type)
	wanted.LastTransitionTime = metav1.Now()
	vmi.Status.Conditions = append(vmi.Status.Conditions, wanted)
}

func removeCondition(vmi *instance, kind conditionType) {
	vmi.Status.Conditions = slices.DeleteFunc(vmi.Status.Conditions, func(c condition) bool { return c.Type == kind })
}

// updateVMI leaves the VMI as it was if the write fails. A merge patch would not do: it drops the null times
// of conditions, which virt-controller's own patches test for.
func updateVMI(ctx context.Context, writer client.Writer, vmi *instance, edit func(*instance)) error {
	edited := vmi.DeepCopy()
	edit(edited)
	if err := writer.Update(ctx, edited); err != nil {
		return err
	}
	*vmi = *edited
	return nil
}

func setPhase(vmi *instance, phase virtv1.VirtualMachineInstancePhase) {
	vmi.Status.Phase = phase
	vmi.Status.PhaseTransitionTimestamps = append(vmi.Status.PhaseTransitionTimestamps,
		virtv1.VirtualMachineInstancePhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
}

// isMigrating says whether a migration has been handed to virt-handler, and has not ended.
func isMigrating(vmi *instance) bool {
	return vmi.Status.MigrationState != nil && !vmi.Status.MigrationState.Completed
}

func failMigrationState(state *virtv1.VirtualMachineInstanceMigrationState, reason string) {
	state.Failed, state.Completed, state.FailureReason = true, true, reason
	state.EndTimestamp = new(metav1.Now())
	if state.StartTimestamp == nil {
		state.StartTimestamp = state.EndTimestamp
	}
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	found := first(pod.Status.Conditions, func(c *corev1.PodCondition) bool { return c.Type == kind })
	if found == nil {
		return corev1.PodCondition{}
	}
	return *found
}
