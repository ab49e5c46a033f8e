package launcher

import (
	"slices"

	virtv1 "kubevirt.io/api/core/v1"
)

// HasHotplugs reports whether a migration of the VMI needs a second pod on its target, to attach volumes.
func HasHotplugs(vmi *virtv1.VirtualMachineInstance) bool {
	return slices.ContainsFunc(vmi.Spec.Volumes, isHotplugged)
}
