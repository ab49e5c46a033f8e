package objects

import virtv1 "kubevirt.io/api/core/v1"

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
