package launcher

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// removedPart names something that only a user adds, and that the VMI has but the template has not.
func removedPart(w *snapshot.Workload) string {
	template, running := &w.Template().Spec, &w.VMI.Spec
	for _, v := range running.Volumes {
		if !hasVolume(template, v.Name) && !isHotplugged(v) {
			return "the template no longer has volume " + v.Name
		}
	}
	// An instance type and a preference add parts by themselves.
	sized, preferred := w.VM != nil && w.VM.Spec.Instancetype != nil, w.VM != nil && w.VM.Spec.Preference != nil
	for _, part := range parts {
		if added := part.byInstanceType && sized || part.byPreference && preferred; !added && part.count(running) > part.count(template) {
			return "the template has lost its " + part.name
		}
	}
	return ""
}

// part is something that KubeVirt's defaults never add to a guest.
type part struct {
	name                         string
	byInstanceType, byPreference bool
	count                        func(*spec) int
}

type spec = virtv1.VirtualMachineInstanceSpec

func has(test func(*spec) bool) func(*spec) int {
	return func(s *spec) int {
		if test(s) {
			return 1
		}
		return 0
	}
}

func efiOf(s *spec) *virtv1.EFI {
	return ptr.Deref(ptr.Deref(s.Domain.Firmware, virtv1.Firmware{}).Bootloader, virtv1.Bootloader{}).EFI
}

func cpuOf(s *spec) virtv1.CPU { return ptr.Deref(s.Domain.CPU, virtv1.CPU{}) }

var parts = []part{
	{"network", false, false, func(s *spec) int {
		return len(slices.DeleteFunc(slices.Clone(s.Networks), func(n virtv1.Network) bool { return n.Multus == nil }))
	}},
	{"host device", true, false, func(s *spec) int { return len(s.Domain.Devices.GPUs) + len(s.Domain.Devices.HostDevices) }},
	{"TPM", false, true, has(func(s *spec) bool { return s.Domain.Devices.TPM != nil })},
	{"TPM state", false, true, has(func(s *spec) bool {
		return s.Domain.Devices.TPM != nil && ptr.Deref(s.Domain.Devices.TPM.Persistent, false)
	})},
	{"EFI", false, true, has(func(s *spec) bool { return efiOf(s) != nil && s.Architecture != "arm64" })},
	{"EFI state", false, true, has(func(s *spec) bool { return efiOf(s) != nil && ptr.Deref(efiOf(s).Persistent, false) })},
	{"choice of no secure boot", false, true, has(func(s *spec) bool {
		return efiOf(s) != nil && !ptr.Deref(efiOf(s).SecureBoot, true) && s.Architecture != "arm64"
	})},
	{"huge pages", true, false, has(func(s *spec) bool { return s.Domain.Memory != nil && s.Domain.Memory.Hugepages != nil })},
	{"dedicated CPUs", true, false, has(func(s *spec) bool { return cpuOf(s).DedicatedCPUPlacement })},
	{"CPU features", true, true, func(s *spec) int { return len(cpuOf(s).Features) }},
	// With no count of its own, a guest gets as many vCPUs as it requests.
	{"CPU count", true, false, has(func(s *spec) bool {
		return vCPUs(&s.Domain) > 1 || max(s.Domain.Resources.Requests.Cpu().Value(), s.Domain.Resources.Limits.Cpu().Value()) > 1
	})},
}

func hasVolume(spec *virtv1.VirtualMachineInstanceSpec, name string) bool {
	return slices.ContainsFunc(spec.Volumes, func(v virtv1.Volume) bool { return v.Name == name })
}

func isHotplugged(v virtv1.Volume) bool {
	return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.Hotpluggable || v.DataVolume != nil && v.DataVolume.Hotpluggable || v.MemoryDump != nil
}

// VolumeOnlyInVMI names a disk that was plugged into the running guest alone, or returns "".
func VolumeOnlyInVMI(w *snapshot.Workload) string {
	for _, v := range w.VMI.Spec.Volumes {
		if isHotplugged(v) && v.MemoryDump == nil && !hasVolume(&w.Template().Spec, v.Name) {
			return v.Name
		}
	}
	return ""
}

// ForbiddenDevice names a host device of the template that KubeVirt no longer permits, or returns "".
func ForbiddenDevice(s *snapshot.Snapshot, w *snapshot.Workload) string {
	permitted := configuration(s).PermittedHostDevices
	if permitted == nil {
		return ""
	}
	known, wanted := sets.New(""), sets.New[string]() // A device without a name comes from a resource claim.
	for _, device := range permitted.PciHostDevices {
		known.Insert(device.ResourceName)
	}
	for _, device := range permitted.MediatedDevices {
		known.Insert(device.ResourceName)
	}
	for _, device := range permitted.USB {
		known.Insert(device.ResourceName)
	}
	devices := restartedSpec(s, w).Domain.Devices
	for _, gpu := range devices.GPUs {
		wanted.Insert(gpu.DeviceName)
	}
	for _, device := range devices.HostDevices {
		wanted.Insert(device.DeviceName)
	}
	return text.SomeOf(sets.List(wanted.Difference(known)))
}
