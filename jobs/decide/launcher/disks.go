package launcher

import (
	"cmp"
	"fmt"
	"slices"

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
	return ""
}

// dataOf names what is behind each volume that holds a disk's contents.
func dataOf(spec *virtv1.VirtualMachineInstanceSpec) map[string]string {
	data := map[string]string{}
	for _, v := range spec.Volumes {
		switch claims := snapshot.ClaimsOf("", []virtv1.Volume{v}); {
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

// disksOf names, in order and with their boot order, the disks that another spec has too. Both decide which one boots.
func disksOf(spec, other *virtv1.VirtualMachineInstanceSpec) (disks []string) {
	for _, disk := range spec.Domain.Devices.Disks {
		plugged := slices.ContainsFunc(spec.Volumes, func(v virtv1.Volume) bool { return v.Name == disk.Name && isHotplugged(v) })
		if !plugged && slices.ContainsFunc(other.Domain.Devices.Disks, func(d virtv1.Disk) bool { return d.Name == disk.Name }) {
			disks = append(disks, fmt.Sprint(disk.Name, " ", ptr.Deref(disk.BootOrder, 0)))
		}
	}
	return disks
}
