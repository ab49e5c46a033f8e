package launcher

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// KubeVirt's defaults for memoryOvercommit and cpuAllocationRatio.
const (
	noOvercommit    = 100
	defaultCPURatio = 10
)

func overcommitOf(developer virtv1.DeveloperConfiguration) int64 {
	return int64(cmp.Or(developer.MemoryOvercommit, noOvercommit))
}

func memoryShare(domain *virtv1.DomainSpec, overcommit int64) int64 {
	return guestMemory(domain) * noOvercommit / overcommit
}

// cpuShare is in thousandths, rounded up as the API server does.
func cpuShare(domain *virtv1.DomainSpec, ratio int64) int64 {
	threads := int64(ptr.Deref(ptr.Deref(domain.IOThreads, virtv1.DiskIOThreads{}).SupplementalPoolThreadCount, 0))
	return ((vCPUs(domain)+threads)*1000 + ratio - 1) / ratio
}

func states(domain *virtv1.DomainSpec, name corev1.ResourceName) bool {
	_, request := domain.Resources.Requests[name]
	_, limit := domain.Resources.Limits[name]
	return request || limit
}

// sizedByRatios returns the part of the running pod's requests that KubeVirt works out afresh for the next.
// The ratios of the time when that pod was made are on no record.
func sizedByRatios(w *snapshot.Workload, started, next *virtv1.DomainSpec, developer virtv1.DeveloperConfiguration) corev1.ResourceList {
	sized := corev1.ResourceList{}
	i := slices.IndexFunc(w.Pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "compute" })
	if i < 0 {
		return sized
	}
	compute := w.Pod.Spec.Containers[i].Resources.Requests
	dedicated := ptr.Deref(next.CPU, virtv1.CPU{}).DedicatedCPUPlacement
	byRatio := !dedicated && !states(started, corev1.ResourceCPU) && !states(next, corev1.ResourceCPU)
	if byRatio && someRatioGives(started, compute.Cpu().MilliValue()) {
		sized[corev1.ResourceCPU] = *compute.Cpu()
	}
	switch memory := compute.Memory().Value(); {
	case states(next, corev1.ResourceMemory), next.Memory == nil, next.Memory.Guest == nil, next.Memory.Hugepages != nil:
	case states(started, corev1.ResourceMemory): // Older versions of KubeVirt write the share into the VMI.
		sized[corev1.ResourceMemory] = demand(started, developer)[corev1.ResourceMemory]
	default:
		overhead := overheadIn(memory, w, started, overcommitOf(developer))
		sized[corev1.ResourceMemory] = *resource.NewQuantity(max(0, memory-overhead), resource.BinarySI)
	}
	return sized
}

// someRatioGives is false for a request that something other than KubeVirt has set.
func someRatioGives(domain *virtv1.DomainSpec, milliCPU int64) bool {
	if milliCPU <= 0 {
		return false
	}
	ratio := (cpuShare(domain, 1) + milliCPU - 1) / milliCPU
	return ratio > 0 && cpuShare(domain, ratio) == milliCPU
}

// overheadIn returns how much of the compute container's memory is not the guest's.
func overheadIn(memory int64, w *snapshot.Workload, started *virtv1.DomainSpec, overcommit int64) int64 {
	if started.Resources.OvercommitGuestOverhead {
		return 0
	}
	noted, err := strconv.ParseInt(w.Pod.Annotations[virtv1.MemoryOverheadAnnotationBytes], 10, 64)
	if err == nil && noted >= 0 {
		return noted
	}
	// Older versions note none. Then it is what today's overcommit leaves, or else a round one, if that is near the usual.
	usual, ifUnchanged := usualOverhead(w.VMI), memory-memoryShare(started, overcommit)
	plausible := func(overhead int64) bool { return overhead >= usual*3/4 && overhead <= usual*3/2 }
	if ifUnchanged == 0 || plausible(ifUnchanged) {
		return ifUnchanged
	}
	const mostOvercommit = 1000
	for _, step := range []int64{100, 50, 25, 10} {
		for earlier := step; earlier <= mostOvercommit; earlier += step {
			if overhead := memory - memoryShare(started, earlier); plausible(overhead) {
				return overhead
			}
		}
	}
	return max(usual, ifUnchanged) // In doubt, the next pod is no smaller.
}

// usualOverhead has the large terms of KubeVirt's own sum, which differs a little from version to version.
func usualOverhead(vmi *virtv1.VirtualMachineInstance) int64 {
	const processes, armFirmware, passthrough, tpm, pinning = 280 << 20, 128 << 20, 1 << 30, 53 << 20, 100 << 20
	domain := &vmi.Spec.Domain
	overhead := processes + vCPUs(domain)*overheadPerCPU
	if vmi.Spec.Architecture == arm64 {
		overhead += armFirmware
	}
	hasSRIOV := slices.ContainsFunc(domain.Devices.Interfaces, func(nic virtv1.Interface) bool { return nic.SRIOV != nil })
	if hasSRIOV || len(domain.Devices.GPUs)+len(domain.Devices.HostDevices) > 0 {
		overhead += passthrough
	}
	if domain.Devices.TPM != nil {
		overhead += tpm
	}
	if vmi.IsCPUDedicated() {
		overhead += pinning
	}
	return overhead
}
