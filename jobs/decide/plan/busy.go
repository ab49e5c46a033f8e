package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/objects"
)

// busy holds a VM while KubeVirt is in the middle of something that a move would spoil, or that hides whether it can migrate.
func busy(w *home.Workload) *obstacle {
	if w.VMI == nil {
		return nil
	}
	if why := cmp.Or(busyVM(w.VM), busyVMI(w.VMI), migratabilityInDoubt(w.VMI)); why != "" {
		return stays(Busy, why)
	}
	return nil
}

func busyVM(vm *virtv1.VirtualMachine) string {
	switch {
	case vm == nil:
		return ""
	case vm.Status.SnapshotInProgress != nil:
		return "snapshot " + *vm.Status.SnapshotInProgress + " is under way"
	case vm.Status.RestoreInProgress != nil:
		return "restore " + *vm.Status.RestoreInProgress + " is under way"
	case len(vm.Status.StateChangeRequests) > 0:
		return "it has been asked to stop or restart"
	case objects.VMCondition(vm, virtv1.VirtualMachineConditionType(virtv1.VirtualMachineInstanceVolumesChange)).Status == corev1.ConditionTrue:
		return "a storage migration is under way"
	case len(vm.Status.VolumeRequests) > 0:
		return "a volume is being plugged in or out"
	}
	return ""
}

func busyVMI(vmi *virtv1.VirtualMachineInstance) string {
	backup := ptr.Deref(vmi.Status.ChangedBlockTracking, virtv1.ChangedBlockTrackingStatus{}).BackupStatus
	switch {
	case vmi.Status.FSFreezeStatus == "frozen":
		return "its file systems are frozen for a snapshot or a backup"
	case backup != nil && !backup.Completed && !backup.Failed:
		return "backup " + backup.BackupName + " is under way"
	case len(vmi.Spec.UtilityVolumes) > 0:
		return "utility volume " + vmi.Spec.UtilityVolumes[0].Name + " is attached for a backup or a dump"
	case slices.ContainsFunc(vmi.Spec.Volumes, func(v virtv1.Volume) bool { return v.MemoryDump != nil }):
		return "its memory is being dumped"
	case len(vmi.Status.MigratedVolumes) > 0, objects.VMICondition(vmi, virtv1.VirtualMachineInstanceVolumesChange).Status == corev1.ConditionTrue:
		return "a storage migration is under way"
	}
	return ""
}

func migratabilityInDoubt(vmi *virtv1.VirtualMachineInstance) string {
	switch c := objects.VMICondition(vmi, virtv1.VirtualMachineInstanceIsMigratable); {
	case c.Status == corev1.ConditionTrue:
		return ""
	case c.Status != corev1.ConditionFalse:
		return "KubeVirt has not said yet whether it can migrate"
	case strings.Contains(c.Message, "Unable to determine"): // A claim's status has yet to reach the VMI.
		return "KubeVirt cannot tell yet whether it can migrate: " + c.Message
	}
	return ""
}

// secondLauncher holds a migration back: KubeVirt makes no target pod while a VMI has two that have not ended.
func (p *planner) secondLauncher(w *home.Workload) *obstacle {
	if len(w.Others) == 0 {
		return nil
	}
	pod := slices.MinFunc(w.Others, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	why := stays(Busy, fmt.Sprintf("it has a second launcher pod, %s on %s, and KubeVirt migrates it only once that has ended", pod.Name, cmp.Or(pod.Spec.NodeName, "no node"))).
		until("Wait. If that pod's node is down, fence the node.")
	last := ptr.Deref(w.VMI.Status.MigrationState, virtv1.VirtualMachineInstanceMigrationState{})
	why.passing = len(w.Others) == 1 && p.departing.Has(pod) && last.EndTimestamp != nil && p.now.Sub(last.EndTimestamp.Time).Abs() < sourceLingers
	return why
}

func (p *planner) sourceHandlerDown(w *home.Workload) *obstacle {
	if why := p.gates.HandlerProblem(w.Node); why != "" && w.VMI != nil {
		return stays(Busy, why)
	}
	return nil
}
