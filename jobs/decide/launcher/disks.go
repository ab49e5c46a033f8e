package launcher

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// ChangedDisk says how the disks of the template differ from those that the guest runs on, or returns "".
func ChangedDisk(w *snapshot.Workload) string {
	template, running := &w.Template().Spec, &w.VMI.Spec
	wanted, had := dataOf(template), dataOf(running)
	for _, v := range slices.Concat(running.Volumes, template.Volumes) {
		before, after := had[v.Name], wanted[v.Name]
		switch {
		case before == after:
		case after == "" && isHotplugged(v): // VolumeOnlyInVMI names it.
		default:
			return fmt.Sprintf("volume %s is %s in the template, and %s in the guest", v.Name, cmp.Or(after, "missing"), cmp.Or(before, "missing"))
		}
	}
	if !slices.Equal(disksOf(template, running), disksOf(running, template)) {
		return "the template's disks are in another order"
	}
	if before, after := bootSequence(running), bootSequence(template); before != after {
		return fmt.Sprintf("the template boots from %s, and the guest from %s", after, before)
	}
	return ""
}

// dataOf names what is behind each volume that holds a disk's contents.
func dataOf(spec *virtv1.VirtualMachineInstanceSpec) map[string]string {
	data := map[string]string{}
	for _, v := range spec.Volumes {
		switch claims := snapshot.ClaimsOf("", []virtv1.Volume{v}); {
		case len(claims) > 0 && v.Ephemeral != nil:
			data[v.Name] = "an ephemeral copy of claim " + claims[0].Name
		case len(claims) > 0:
			data[v.Name] = "claim " + claims[0].Name
		case v.HostDisk != nil:
			data[v.Name] = "hostDisk " + v.HostDisk.Path
		case v.ContainerDisk != nil:
			data[v.Name] = "image " + v.ContainerDisk.Image
		case v.EmptyDisk != nil:
			data[v.Name] = "an emptyDisk"
		}
	}
	return data
}

// disksOf names, in order, the disks that another spec has too.
func disksOf(spec, other *virtv1.VirtualMachineInstanceSpec) (disks []string) {
	for _, disk := range spec.Domain.Devices.Disks {
		plugged := slices.ContainsFunc(spec.Volumes, func(v virtv1.Volume) bool { return v.Name == disk.Name && isHotplugged(v) })
		if !plugged && slices.ContainsFunc(other.Domain.Devices.Disks, func(d virtv1.Disk) bool { return d.Name == disk.Name }) {
			disks = append(disks, disk.Name)
		}
	}
	return disks
}

// bootSequence names what a guest boots from: a kernel, the devices that have a boot order, or else its first disk.
func bootSequence(spec *virtv1.VirtualMachineInstanceSpec) string {
	if firmware := spec.Domain.Firmware; firmware != nil && firmware.KernelBoot != nil {
		return "kernel " + ptr.Deref(firmware.KernelBoot.Container, virtv1.KernelBootContainer{}).Image
	}
	devices, ordered := spec.Domain.Devices, map[uint]string{}
	for _, disk := range devices.Disks {
		ordered[ptr.Deref(disk.BootOrder, 0)] = "disk " + disk.Name
	}
	for _, nic := range devices.Interfaces {
		ordered[ptr.Deref(nic.BootOrder, 0)] = "interface " + nic.Name
	}
	delete(ordered, 0)
	var sequence []string
	for _, order := range slices.Sorted(maps.Keys(ordered)) {
		sequence = append(sequence, ordered[order])
	}
	switch {
	case len(sequence) > 0:
		return strings.Join(sequence, ", then ")
	case len(devices.Disks) > 0:
		return "disk " + devices.Disks[0].Name
	case len(spec.Volumes) > 0: // KubeVirt adds a disk for each volume that has none.
		return "disk " + spec.Volumes[0].Name
	}
	return "nothing"
}

// DroppedState names a persistent TPM or EFI that the guest has and the template has not, or returns "". It may hold a disk's key.
func DroppedState(w *snapshot.Workload) string {
	preferred := w.VM != nil && w.VM.Spec.Preference != nil
	for _, part := range parts {
		if strings.HasSuffix(part.name, " state") && !preferred && part.count(&w.VMI.Spec) > part.count(&w.Template().Spec) {
			return "the template has lost its " + part.name
		}
	}
	return ""
}
