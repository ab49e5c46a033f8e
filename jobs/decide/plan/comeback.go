package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// The checks in this file say whether a restarted guest would come back, and as it was.

func wouldNotReturn(w *home.Workload, byRequest bool) *obstacle {
	if cause := whyNothingRestartsIt(w, byRequest); cause != "" {
		return &obstacle{WouldNotReturn, "it needs a restart, and nothing would start it again: " + cause}
	}
	if w.VMI == nil {
		return nil
	}
	template := &w.Template().Spec
	security := template.Domain.LaunchSecurity
	awaitsAttestation := security != nil && security.SEV != nil && security.SEV.Attestation != nil
	if ptr.Deref(template.StartStrategy, "") == virtv1.StartStrategyPaused || awaitsAttestation {
		return &obstacle{WouldNotReturn, "it needs a restart, and would start paused (startStrategy)"}
	}
	return nil
}

func whyNothingRestartsIt(w *home.Workload, byRequest bool) string {
	switch owner := w.Owner(); {
	case owner == nil:
		return "it has no VirtualMachine or replica set"
	case owner.DeletionTimestamp != nil:
		return "its owner is being deleted"
	case w.VMI != nil && w.Template() == nil:
		return "its owner has no template"
	case w.VM != nil:
		return whyTheVMStaysDown(w, byRequest)
	case w.VMIRS != nil && w.VMIRS.Spec.Paused:
		return "its replica set is paused"
	case w.VMIRS != nil && ptr.Deref(w.VMIRS.Spec.Replicas, 1) == 0, w.ReplicaSet != nil && ptr.Deref(w.ReplicaSet.Spec.Replicas, 1) == 0:
		return "its replica set is scaled to zero"
	}
	return ""
}

func whyTheVMStaysDown(w *home.Workload, byRequest bool) string {
	strategy, _ := w.VM.RunStrategy() // An invalid one is "".
	startsOnRequest := strategy == virtv1.RunStrategyRerunOnFailure || strategy == virtv1.RunStrategyManual
	last := w.LastMigration()
	switch {
	case startsOnRequest && !byRequest:
		return fmt.Sprintf("its runStrategy is %s, and only its own annotation %s: %s lets failback ask KubeVirt for a restart", strategy, names.Method, config.MigrateOrRestart)
	case strategy != virtv1.RunStrategyAlways && !startsOnRequest:
		return "its runStrategy is " + cmp.Or(string(strategy), "not valid")
	case w.VMI.IsDecentralizedMigration(), last != nil && last.IsDecentralized():
		return "its last migration was decentralized, after which KubeVirt halts a VM that stops"
	case objects.VMCondition(w.VM, virtv1.VirtualMachineManualRecoveryRequired).Status == corev1.ConditionTrue:
		return "KubeVirt reports ManualRecoveryRequired"
	}
	return ""
}

func (p *planner) wouldLoseData(w *home.Workload) *obstacle {
	lose := func(what string) *obstacle { return &obstacle{WouldLoseData, "it needs a restart, " + what} }
	if w.VMI != nil {
		if objects.VMICondition(w.VMI, virtv1.VirtualMachineInstancePaused).Status == corev1.ConditionTrue {
			return lose("and the guest is paused: its memory would be lost")
		}
		if volume := launcher.VolumeOnlyInVMI(w.Workload); volume != "" {
			return lose("which would drop volume " + volume + ": it is plugged into the VMI, but is not in the template")
		}
		if claim := p.sharedByTwoGuests(w); claim != "" {
			return lose("and its replica set starts the new guest while the old one still writes to the shared claim " + claim)
		}
	}
	if !p.consents(w) && localData(w) != "" {
		return lose("which would lose what was written to " + localData(w))
	}
	return nil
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

// localData names a volume whose contents would not follow a restart, or returns "".
func localData(w *home.Workload) string {
	if w.VMI == nil {
		for _, v := range w.Pod.Spec.Volumes {
			if v.EmptyDir != nil || v.HostPath != nil || v.Ephemeral != nil {
				return "local volume " + v.Name
			}
		}
		return ""
	}
	for _, v := range w.VMI.Spec.Volumes {
		switch {
		case readOnly(w.VMI, v.Name):
		case v.HostDisk != nil:
			return "hostDisk " + v.Name
		case w.VM == nil: // Replicas are disposable by design.
		case v.ContainerDisk != nil:
			return "containerDisk " + v.Name
		case v.Ephemeral != nil:
			return "ephemeral disk " + v.Name
		case v.EmptyDisk != nil:
			return "emptyDisk " + v.Name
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

func (p *planner) pendingChanges(w *home.Workload) *obstacle {
	if w.VMI == nil || p.restartAllowed() {
		return nil
	}
	if edit := launcher.PendingEdit(p.s, w.Workload); edit != "" {
		return &obstacle{PendingChanges, "it needs a restart, which would apply an edit: " + edit}
	}
	return nil
}

func (p *planner) podWouldBeRefused(next *candidate) *obstacle {
	refuse := func(cause string) *obstacle {
		return &obstacle{WouldNotReturn, "it needs a restart, and its next pod might never start: " + cause}
	}
	class, scheduler := next.Spec.PriorityClassName, cmp.Or(next.Spec.SchedulerName, corev1.DefaultSchedulerName)
	classes := p.s.Parts.PriorityClasses
	if unknown := cmp.Or(p.s.Parts.Quotas.Unknown(), classes.Unknown()); unknown != "" {
		return &obstacle{Busy, "it needs a restart, and failback could not find out whether its next pod would be refused: " + unknown}
	}
	if next.w.VMI != nil && launcher.ForbiddenDevice(p.s, next.w.Workload) != "" {
		return refuse("KubeVirt's permittedHostDevices no longer lists " + launcher.ForbiddenDevice(p.s, next.w.Workload))
	}
	admittedClass := cmp.Or(class, next.w.Pod.Spec.PriorityClassName) // The cluster may have a default.
	switch quota := fit.OverQuota(p.s, next.Namespace, admittedClass, next.Requests, next.w.Pod); {
	case quota != "":
		return refuse(quota)
	case class != "" && classes.Status == snapshot.Read && p.s.PriorityClasses[class] == nil:
		return refuse("there is no PriorityClass " + class)
	case scheduler != corev1.DefaultSchedulerName:
		return refuse("it is for scheduler " + scheduler + ", whose choices failback cannot foresee")
	}
	return nil
}
