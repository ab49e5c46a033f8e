package plan

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// The checks in this file say what a restart would lose.

// wouldLoseState names a loss that no consent covers.
func (p *planner) wouldLoseState(w *home.Workload) *obstacle {
	if w.VMI == nil {
		return nil
	}
	lose := func(what string) *obstacle { return stays(WouldLoseData, "it needs a restart, "+what) }
	if isPaused(w) {
		return lose("and the guest is paused: its memory would be lost")
	}
	if volume := launcher.VolumeOnlyInVMI(w.Workload); volume != "" {
		return lose("which would drop volume " + volume + ": it is plugged into the VMI, but is not in the template")
	}
	if claim := p.sharedByTwoGuests(w); claim != "" {
		return lose("and its replica set starts the new guest while the old one still writes to the shared claim " + claim)
	}
	return nil
}

func isPaused(w *home.Workload) bool {
	return objects.VMICondition(w.VMI, virtv1.VirtualMachineInstancePaused).Status == corev1.ConditionTrue
}

func (p *planner) wouldLoseDisks(w *home.Workload) *obstacle {
	disks := p.localDisks(w)
	if disks == "" || p.mayLoseData(w) {
		return nil
	}
	why := stays(WouldLoseData, "it needs a restart, which would lose what was written to "+disks)
	if w.VMI != nil && (!OwnConsent(w) || p.pendingEdit(w) != "") {
		return p.askForConsent(w, stays(WouldLoseData, "it needs a restart"))
	}
	if where := forbidsDataLoss(w); where != "" {
		return why.until("Accept the loss by changing the annotation " + names.AllowDataLoss + " on " + where + ` to "true".`)
	}
	if w.VMI == nil {
		return why.until("Accept the loss with the annotation " + names.AllowDataLoss + `: "true" on its template.`)
	}
	why.remedy, why.consent = allowDataLoss, "--allow-restart --allow-data-loss"
	return why
}

// localDisks names all the volumes whose contents would not follow a restart, or returns "".
func (p *planner) localDisks(w *home.Workload) string {
	var disks []string
	if w.VMI == nil {
		for _, v := range w.Pod.Spec.Volumes {
			if v.EmptyDir != nil || v.HostPath != nil || v.Ephemeral != nil {
				disks = append(disks, "local volume "+v.Name)
			}
		}
	} else {
		disks = scratchDisks(w)
	}
	for _, claim := range w.Claims() {
		if isAFolderOfOneNode(p.s.VolumeOf(claim)) {
			disks = append(disks, "claim "+claim.Name+", a folder on its node")
		}
	}
	return strings.Join(disks, ", and ")
}

func scratchDisks(w *home.Workload) (disks []string) {
	for _, v := range w.VMI.Spec.Volumes {
		switch {
		case readOnly(w.VMI, v.Name):
		case v.HostDisk != nil:
			disks = append(disks, "hostDisk "+v.Name)
		case w.VM == nil: // Replicas are disposable by design.
		case v.ContainerDisk != nil:
			disks = append(disks, "containerDisk "+v.Name)
		case v.Ephemeral != nil:
			disks = append(disks, "ephemeral disk "+v.Name)
		case v.EmptyDisk != nil:
			disks = append(disks, "emptyDisk "+v.Name)
		}
	}
	return disks
}

// isAFolderOfOneNode reports whether the scheduler may put a volume's pod on a node that nobody has said has its folder.
// KubeVirt makes a blank disk there. Only labels bind the scheduler: it ignores a volume's matchFields.
func isAFolderOfOneNode(volume *corev1.PersistentVolume) bool {
	if volume == nil || volume.Spec.HostPath == nil && volume.Spec.Local == nil {
		return false
	}
	namesNodes := func(e corev1.NodeSelectorRequirement) bool {
		everyNodeHasIt := slices.Contains([]string{"os", "arch", "schedulable"}, path.Base(e.Key))
		return e.Operator == corev1.NodeSelectorOpIn && !everyNodeHasIt
	}
	affinity := volume.Spec.NodeAffinity
	return affinity == nil || affinity.Required == nil || slices.ContainsFunc(affinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, namesNodes)
	})
}

// sharedByTwoGuests names a writable claim of a lone replica that nothing would keep its replacement from attaching too.
func (p *planner) sharedByTwoGuests(w *home.Workload) string {
	if w.VMIRS == nil || ptr.Deref(w.VMIRS.Spec.Replicas, 1) != 1 {
		return ""
	}
	for _, v := range w.VMI.Spec.Volumes {
		meantForSharing := slices.ContainsFunc(w.VMI.Spec.Domain.Devices.Filesystems, func(f virtv1.Filesystem) bool { return f.Name == v.Name })
		if v.Ephemeral != nil || meantForSharing || readOnly(w.VMI, v.Name) {
			continue
		}
		if claims := snapshot.ClaimsOf(w.Namespace, []virtv1.Volume{v}); len(claims) > 0 && p.s.IsShared(claims[0]) {
			return claims[0].Name
		}
	}
	return ""
}

func readOnly(vmi *virtv1.VirtualMachineInstance, volume string) bool {
	at := slices.IndexFunc(vmi.Spec.Domain.Devices.Disks, func(d virtv1.Disk) bool { return d.Name == volume })
	if at < 0 {
		return false
	}
	switch d := vmi.Spec.Domain.Devices.Disks[at]; {
	case d.CDRom != nil:
		return ptr.Deref(d.CDRom.ReadOnly, true)
	case d.LUN != nil:
		return d.LUN.ReadOnly
	default:
		return d.Disk != nil && d.Disk.ReadOnly
	}
}
