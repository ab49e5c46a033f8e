package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
)

// dropIdentity removes what must differ between copies. KubeVirt fills it in afresh.
func dropIdentity(vm *virtv1.VirtualMachine) {
	spec := &vm.Spec.Template.Spec
	spec.Hostname, spec.Subdomain = "", ""
	if firmware := spec.Domain.Firmware; firmware != nil {
		firmware.UUID, firmware.Serial = "", ""
	}
	for i := range spec.Domain.Devices.Interfaces {
		spec.Domain.Devices.Interfaces[i].MacAddress = ""
	}
	if vm.Spec.Instancetype != nil {
		vm.Spec.Instancetype.RevisionName = ""
	}
	if vm.Spec.Preference != nil {
		vm.Spec.Preference.RevisionName = ""
	}
}

// dropPlacement removes what would name another home, or tell failback to keep off.
func dropPlacement(template *virtv1.VirtualMachineInstanceTemplateSpec) {
	if affinity := template.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
	}
	maps.DeleteFunc(template.ObjectMeta.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "vmfailback.io/") || key == names.Evict || key == names.PreferNoEvict
	})
}

// claimOf returns the name of the claim behind a volume, or "".
func claimOf(volume virtv1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.DataVolume != nil:
		return volume.DataVolume.Name
	case volume.Ephemeral != nil && volume.Ephemeral.PersistentVolumeClaim != nil:
		return volume.Ephemeral.PersistentVolumeClaim.ClaimName
	}
	return ""
}

// shareDisks puts a copy-on-write layer over each claim that the copies would share, so that none writes to it.
func (m *manifest) shareDisks() error {
	spec := &m.vm.Spec.Template.Spec
	for i, volume := range spec.Volumes {
		if volume.HostDisk != nil || volume.MemoryDump != nil {
			return fmt.Errorf("copies of the VM would all write to volume %s; remove it", volume.Name)
		}
		claim := claimOf(volume)
		madeForEach := slices.ContainsFunc(m.vm.Spec.DataVolumeTemplates, func(t virtv1.DataVolumeTemplateSpec) bool { return t.Name == claim })
		if claim == "" || madeForEach {
			continue
		}
		isFilesystem := slices.ContainsFunc(spec.Domain.Devices.Filesystems, func(f virtv1.Filesystem) bool { return f.Name == volume.Name })
		isLUN := slices.ContainsFunc(spec.Domain.Devices.Disks, func(d virtv1.Disk) bool { return d.Name == volume.Name && d.LUN != nil })
		if isFilesystem || isLUN {
			return fmt.Errorf("copies of the VM would all write to claim %s, which is not a plain disk; remove volume %s, or make it by dataVolumeTemplates", claim, volume.Name)
		}
		m.sharedClaims = append(m.sharedClaims, claim)
		spec.Volumes[i].VolumeSource = virtv1.VolumeSource{Ephemeral: &virtv1.EphemeralVolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim, ReadOnly: true},
		}}
	}
	return nil
}

// copyOfVM has none of the manifest's labels, or the user's Services and budgets would select it.
func (r *run) copyOfVM(name string) *virtv1.VirtualMachine {
	vm := &virtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name, Labels: r.labels(), Annotations: map[string]string{names.Method: string(config.Migrate)}},
		Spec:       *r.model.vm.Spec.DeepCopy(),
	}
	vm.Spec.Running = nil
	vm.Spec.RunStrategy = new(virtv1.RunStrategyAlways)
	vm.Spec.Template.ObjectMeta = metav1.ObjectMeta{Labels: r.labels(), Annotations: vm.Spec.Template.ObjectMeta.Annotations}
	spec := &vm.Spec.Template.Spec
	spec.EvictionStrategy = new(virtv1.EvictionStrategyLiveMigrate)
	spec.StartStrategy = nil
	spec.PriorityClassName = r.id
	spec.NodeSelector = labels.Merge(spec.NodeSelector, labels.Set{corev1.LabelHostname: r.hostname})
	for i, template := range vm.Spec.DataVolumeTemplates {
		own := fmt.Sprintf("%s-disk%d", name, i)
		vm.Spec.DataVolumeTemplates[i].ObjectMeta = metav1.ObjectMeta{Name: own, Annotations: template.Annotations}
		for j, volume := range spec.Volumes {
			if claimOf(volume) == template.Name {
				spec.Volumes[j].VolumeSource = virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: own}}
			}
		}
	}
	return vm
}
