package launcher

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// What KubeVirt adds to a guest's memory: 8 MiB for each vCPU, and page tables.
const (
	overheadPerCPU  = 8 << 20
	pageTableFactor = 512
)

// requests returns the running pod's, sized by today's ratios, plus what the guest has grown by since that was made.
// A hotplug is in the VMI's spec before any pod has room for it.
func requests(s *snapshot.Snapshot, w *snapshot.Workload, spec *virtv1.VirtualMachineInstanceSpec) corev1.ResourceList {
	developer := developerConfiguration(s)
	total, started := fit.RequestsOf(w.Pod), asStarted(w.VMI)
	before, after := demand(started, developer), demand(&spec.Domain, developer)
	for name, had := range sizedByRatios(w, started, &spec.Domain, developer) {
		quantity := total[name].DeepCopy()
		quantity.Sub(had)
		quantity.Add(after[name])
		total[name], before[name] = quantity, after[name]
	}
	for name, quantity := range after {
		had, known := before[name]
		if !known && name == corev1.ResourceMemory {
			continue
		}
		quantity = quantity.DeepCopy()
		quantity.Sub(had)
		if quantity.Sign() > 0 {
			fit.AddTo(total, corev1.ResourceList{name: quantity})
		}
	}
	overhead := max(0, pageTables(&spec.Domain)-pageTables(started)) + max(0, vCPUs(&spec.Domain)-vCPUs(started))*overheadPerCPU
	if overhead > 0 {
		fit.AddTo(total, corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(overhead, resource.BinarySI)})
	}
	if total.Cpu().IsZero() {
		delete(after, corev1.ResourceCPU)
	}
	raiseTo(total, after) // The running pod may not show how it was sized.
	return total
}

// asStarted returns a VMI's domain without the hotplugs that are still pending.
func asStarted(vmi *virtv1.VirtualMachineInstance) *virtv1.DomainSpec {
	domain := vmi.Spec.Domain
	if now := vmi.Status.CurrentCPUTopology; now != nil && domain.CPU != nil {
		cpu := *domain.CPU
		cpu.Sockets, cpu.Cores, cpu.Threads = now.Sockets, now.Cores, now.Threads
		domain.CPU = &cpu
	}
	status := ptr.Deref(vmi.Status.Memory, virtv1.MemoryStatus{})
	now := cmp.Or(status.GuestRequested, status.GuestCurrent)
	if now == nil || domain.Memory == nil || domain.Memory.Guest == nil || now.Cmp(*domain.Memory.Guest) >= 0 {
		return &domain
	}
	memory := *domain.Memory
	// A hotplug raises a stated request by as much as the guest's memory.
	if request, stated := domain.Resources.Requests[corev1.ResourceMemory]; stated {
		domain.Resources.Requests = maps.Clone(domain.Resources.Requests)
		domain.Resources.Requests[corev1.ResourceMemory] = *resource.NewQuantity(request.Value()-memory.Guest.Value()+now.Value(), resource.BinarySI)
	}
	memory.Guest, domain.Memory = now, &memory
	return &domain
}

// pageTables follows the stated request, in whole kilobytes. KubeVirt counts none for a guest that states no request.
func pageTables(domain *virtv1.DomainSpec) int64 {
	return domain.Resources.Requests.Memory().ScaledValue(resource.Kilo) * 1000 / pageTableFactor
}

func guestMemory(domain *virtv1.DomainSpec) int64 {
	if domain.Memory != nil && domain.Memory.Guest != nil {
		return domain.Memory.Guest.Value()
	}
	return domain.Resources.Requests.Memory().Value()
}

// demand returns what a domain itself asks for, without KubeVirt's overhead.
func demand(domain *virtv1.DomainSpec, developer virtv1.DeveloperConfiguration) corev1.ResourceList {
	list := corev1.ResourceList{}
	fit.AddTo(list, domain.Resources.Requests)
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if request, limit := list[name], domain.Resources.Limits[name]; request.IsZero() && !limit.IsZero() {
			list[name] = limit.DeepCopy()
		}
	}
	if _, stated := list[corev1.ResourceMemory]; !stated && guestMemory(domain) > 0 {
		list[corev1.ResourceMemory] = *resource.NewQuantity(memoryShare(domain, overcommitOf(developer)), resource.BinarySI)
	}
	if domain.Memory != nil && domain.Memory.Hugepages != nil {
		list[corev1.ResourceName(corev1.ResourceHugePagesPrefix+domain.Memory.Hugepages.PageSize)] = *resource.NewQuantity(guestMemory(domain), resource.BinarySI)
		delete(list, corev1.ResourceMemory)
	}
	if _, stated := list[corev1.ResourceCPU]; !stated {
		ratio := int64(cmp.Or(developer.CPUAllocationRatio, defaultCPURatio))
		if domain.CPU != nil && domain.CPU.DedicatedCPUPlacement {
			ratio = 1
		}
		list[corev1.ResourceCPU] = *resource.NewMilliQuantity(cpuShare(domain, ratio), resource.DecimalSI)
	}
	addDevice := func(name string) {
		if name != "" {
			fit.AddTo(list, corev1.ResourceList{corev1.ResourceName(name): *resource.NewQuantity(1, resource.DecimalSI)})
		}
	}
	for _, gpu := range domain.Devices.GPUs {
		addDevice(gpu.DeviceName)
	}
	for _, device := range domain.Devices.HostDevices {
		addDevice(device.DeviceName)
	}
	return list
}

func vCPUs(domain *virtv1.DomainSpec) int64 {
	if domain.CPU == nil {
		return 1
	}
	const most = 1 << 12 // Keeps the product of nonsense values from overflowing.
	count := func(n uint32) int64 { return int64(min(max(n, 1), most)) }
	return count(domain.CPU.Sockets) * count(domain.CPU.Cores) * count(domain.CPU.Threads)
}

func raiseTo(list, least corev1.ResourceList) {
	for name, quantity := range least {
		if quantity.Cmp(list[name]) > 0 {
			list[name] = quantity.DeepCopy()
		}
	}
}
