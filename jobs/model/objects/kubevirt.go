package objects

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// KubeVirtCondition returns a condition of the KubeVirt CR, or the zero value.
func KubeVirtCondition(kv *virtv1.KubeVirt, kind virtv1.KubeVirtConditionType) virtv1.KubeVirtCondition {
	for _, c := range kv.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return virtv1.KubeVirtCondition{}
}

// VMICondition returns a condition of a VMI, or the zero value.
func VMICondition(vmi *virtv1.VirtualMachineInstance, kind virtv1.VirtualMachineInstanceConditionType) virtv1.VirtualMachineInstanceCondition {
	for _, c := range vmi.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return virtv1.VirtualMachineInstanceCondition{}
}

// VMCondition returns a condition of a VM, or the zero value.
func VMCondition(vm *virtv1.VirtualMachine, kind virtv1.VirtualMachineConditionType) virtv1.VirtualMachineCondition {
	for _, c := range vm.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return virtv1.VirtualMachineCondition{}
}

// PoolOf returns the UID of the pool that controls a VM, or "".
func PoolOf(vm metav1.Object) types.UID {
	if ref := metav1.GetControllerOfNoCopy(vm); ref != nil && ref.Kind == "VirtualMachinePool" {
		return ref.UID
	}
	return ""
}

// VMIsDown reports whether a VM is meant to run, and is not Ready.
func VMIsDown(vm *virtv1.VirtualMachine) bool {
	strategy, _ := vm.RunStrategy() // An invalid one runs nothing.
	meantToRun := strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyRerunOnFailure
	return meantToRun && VMCondition(vm, virtv1.VirtualMachineReady).Status == corev1.ConditionFalse
}

// MigrationIsPending reports whether a migration has yet to get its target pod.
func MigrationIsPending(m *virtv1.VirtualMachineInstanceMigration) bool {
	return m.Status.Phase == virtv1.MigrationPending || m.Status.Phase == virtv1.MigrationPhaseUnset
}

// RejectedByQuota reports whether a quota refuses a migration's target pod.
func RejectedByQuota(m *virtv1.VirtualMachineInstanceMigration) bool {
	return slices.ContainsFunc(m.Status.Conditions, func(c virtv1.VirtualMachineInstanceMigrationCondition) bool {
		return c.Type == virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota && c.Status == corev1.ConditionTrue
	})
}

// DrainTaint returns the key of the taint by which KubeVirt empties a node. The CR may be nil.
func DrainTaint(kv *virtv1.KubeVirt) string {
	const usual = "kubevirt.io/drain"
	if kv == nil || kv.Spec.Configuration.MigrationConfiguration == nil {
		return usual
	}
	return cmp.Or(ptr.Deref(kv.Spec.Configuration.MigrationConfiguration.NodeDrainTaintKey, ""), usual)
}

// RunsVMs reports whether a virt-handler has ever labelled the node.
func RunsVMs(node *corev1.Node) bool { return metav1.HasLabel(node.ObjectMeta, virtv1.NodeSchedulable) }
