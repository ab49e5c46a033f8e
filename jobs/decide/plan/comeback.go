package plan

import (
	"cmp"
	"fmt"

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
		return stays(WouldNotReturn, "it needs a restart, and nothing would start it again: "+cause)
	}
	if w.VMI == nil {
		return nil
	}
	template := &w.Template().Spec
	security := template.Domain.LaunchSecurity
	awaitsAttestation := security != nil && security.SEV != nil && security.SEV.Attestation != nil
	if ptr.Deref(template.StartStrategy, "") == virtv1.StartStrategyPaused || awaitsAttestation {
		return stays(WouldNotReturn, "it needs a restart, and would start paused (startStrategy)")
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

func (p *planner) pendingEdit(w *home.Workload) string {
	if w.VMI == nil {
		return ""
	}
	return launcher.PendingEdit(p.s, w.Workload)
}

func (p *planner) pendingChanges(w *home.Workload) *obstacle {
	edit := p.pendingEdit(w)
	if edit == "" || p.restartAllowed() {
		return nil
	}
	return stays(PendingChanges, "it needs a restart, which would apply an edit: "+edit)
}

// otherDisks is beyond any consent: the new disk may be blank, as after a storage migration that KubeVirt refused.
func otherDisks(w *home.Workload) *obstacle {
	if w.VMI == nil || w.Template() == nil {
		return nil
	}
	change := cmp.Or(launcher.ChangedDisk(w.Workload), launcher.DroppedState(w.Workload))
	if change == "" {
		return nil
	}
	return stays(PendingChanges, "it needs a restart, which would boot it from other disks than it runs on: "+change).
		until("Undo the edit. Or make sure that those disks hold its data, and restart it yourself.")
}

func (p *planner) podWouldBeRefused(next *candidate) *obstacle {
	_, unchecked := p.checkPod(next)
	if unknown := cmp.Or(p.s.Parts.Quotas.Unknown(), p.s.Parts.PriorityClasses.Unknown(), unchecked); unknown != "" {
		return stays(Busy, "it needs a restart, and failback could not find out whether its next pod would be refused: "+unknown)
	}
	cause := p.preventsTheNextPod(next)
	if scheduler := cmp.Or(next.Spec.SchedulerName, corev1.DefaultSchedulerName); cause == "" && scheduler != corev1.DefaultSchedulerName {
		cause = "it is for scheduler " + scheduler + ", whose choices failback cannot foresee"
	}
	if cause == "" {
		return nil
	}
	why := stays(WouldNotReturn, "it needs a restart, and its next pod might never start: "+cause)
	why.elsewhere = true
	return why
}

// preventsTheNextPod names what is known to keep a restarted guest from getting its pod, or returns "".
func (p *planner) preventsTheNextPod(next *candidate) string {
	if next.w.VMI != nil && launcher.ForbiddenDevice(p.s, next.w.Workload) != "" {
		return "KubeVirt's permittedHostDevices no longer lists " + launcher.ForbiddenDevice(p.s, next.w.Workload)
	}
	prevented, _ := p.checkPod(next)
	missingClass := ""
	if class := next.Spec.PriorityClassName; class != "" && p.s.Parts.PriorityClasses.Status == snapshot.Read && p.s.PriorityClasses[class] == nil {
		missingClass = "there is no PriorityClass " + class
	}
	return cmp.Or(prevented, fit.OverQuota(p.s, &next.Pod), missingClass)
}
