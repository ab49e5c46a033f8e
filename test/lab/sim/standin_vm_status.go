package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// countStartFailure makes a VM back off if its VMI has ended without ever running.
func countStartFailure(vm *virtv1.VirtualMachine, vmi *instance) {
	const firstPause, longestPause = 10 * time.Second, 5 * time.Minute
	if vmi == nil {
		return
	}
	hasRun := slices.ContainsFunc(vmi.Status.PhaseTransitionTimestamps, func(t virtv1.VirtualMachineInstancePhaseTransitionTimestamp) bool {
		return t.Phase == virtv1.Running
	})
	last := vm.Status.StartFailure
	counted := last != nil && last.LastFailedVMIUID == vmi.UID
	switch {
	case hasRun:
		vm.Status.StartFailure = nil
	case vmi.IsFinal() && !counted:
		count := 1
		if last != nil {
			count += last.ConsecutiveFailCount
		}
		retryAt := metav1.NewTime(time.Now().Add(min(time.Duration(count*count)*firstPause, longestPause)))
		vm.Status.StartFailure = &virtv1.VirtualMachineStartFailure{ConsecutiveFailCount: count, LastFailedVMIUID: vmi.UID, RetryAfterTimestamp: &retryAt}
	}
}

// describeVM fills in the status from the VMI, which may be nil.
func describeVM(vm *virtv1.VirtualMachine, strategy virtv1.VirtualMachineRunStrategy, vmi *instance, restartRequired bool) {
	status := &vm.Status
	status.RunStrategy, status.PrintableStatus = strategy, printableStatus(vm, vmi)
	status.Created, status.Ready = vmi != nil, vmi != nil && holds(vmi, virtv1.VirtualMachineInstanceReady)
	status.Conditions = nil
	if vmi == nil {
		status.Conditions = append(status.Conditions, virtv1.VirtualMachineCondition{
			Type: virtv1.VirtualMachineReady, Status: corev1.ConditionFalse, Reason: "VMINotExists", Message: "VMI does not exist",
		})
		return
	}
	for _, c := range vmi.Status.Conditions {
		status.Conditions = append(status.Conditions, virtv1.VirtualMachineCondition{
			Type: virtv1.VirtualMachineConditionType(c.Type), Status: c.Status, Reason: c.Reason, Message: c.Message, LastTransitionTime: c.LastTransitionTime,
		})
	}
	if restartRequired {
		status.Conditions = append(status.Conditions, virtv1.VirtualMachineCondition{
			Type: virtv1.VirtualMachineRestartRequired, Status: corev1.ConditionTrue, Message: "a non-live-updatable field was changed in the template spec",
		})
	}
}

func printableStatus(vm *virtv1.VirtualMachine, vmi *instance) virtv1.VirtualMachinePrintableStatus {
	down := vmi == nil || vmi.IsFinal()
	switch {
	case down && backingOff(vm):
		return virtv1.VirtualMachineStatusCrashLoopBackOff
	case down:
		return virtv1.VirtualMachineStatusStopped
	case vmi.DeletionTimestamp != nil || stopRequested(vm, vmi):
		return virtv1.VirtualMachineStatusStopping
	case isMigrating(vmi):
		return virtv1.VirtualMachineStatusMigrating
	case holds(vmi, virtv1.VirtualMachineInstancePaused):
		return virtv1.VirtualMachineStatusPaused
	case vmi.IsRunning():
		return virtv1.VirtualMachineStatusRunning
	case conditionOf(vmi, podScheduled).Reason == corev1.PodReasonUnschedulable:
		return virtv1.VirtualMachineStatusUnschedulable
	}
	return virtv1.VirtualMachineStatusStarting
}
