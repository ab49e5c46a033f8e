package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// systemCritical is the pod priority from which the descheduler refuses to evict an unstamped pod.
const systemCritical = 2_000_000_000

// method chooses how a workload would move. A VM that can migrate is never restarted.
func (p *planner) method(w *home.Workload) (state.Method, *obstacle) {
	if w.VMI == nil || objects.VMICondition(w.VMI, virtv1.VirtualMachineInstanceIsMigratable).Status != corev1.ConditionTrue {
		return state.Restart, first(w, p.needsRestart, wouldNotReturn, wouldLoseData, p.evictionRefused, p.notReady, p.restartsHalted)
	}
	switch {
	case p.s.CannotAim:
		return "", &obstacle{NeedsRestart, "this KubeVirt cannot aim a migration at a node (it has no addedNodeSelector); upgrade KubeVirt to v1.6 or later"}
	case p.s.Parts.MigrationCRD.Unknown() != "":
		return "", &obstacle{HomeNotReady, "could not find out whether KubeVirt can aim a migration: " + p.s.Parts.MigrationCRD.Unknown()}
	}
	return state.Migrate, nil
}

// annotatedMethod returns the workload's own method, or "", and where it is. Where annotations differ, the more careful wins.
func annotatedMethod(w *home.Workload) (method config.Method, where string) {
	for _, c := range annotationSources(w) {
		if own, err := config.ParseMethodAnnotation(c.Annotations[names.Method]); err == nil && method != config.Migrate {
			method, where = own, ", annotated on "+c.name+","
		}
	}
	return method, where
}

func (p *planner) needsRestart(w *home.Workload) *obstacle {
	fallback, cause := config.MigrateOrRestart, "a plain pod cannot migrate" // includePods is consent for plain pods.
	if w.VMI != nil {
		fallback, cause = p.s.Settings.Method, "it cannot migrate"
		if c := objects.VMICondition(w.VMI, virtv1.VirtualMachineInstanceIsMigratable); c.Reason != "" {
			cause += " (" + c.Reason + ")"
		}
	}
	own, where := annotatedMethod(w)
	if cmp.Or(own, fallback) == config.MigrateOrRestart {
		return nil
	}
	return &obstacle{NeedsRestart, cause + ", and method migrate" + where + " allows no restart"}
}

func wouldNotReturn(w *home.Workload) *obstacle {
	cause := ""
	switch owner := w.Owner(); {
	case owner == nil:
		cause = "it has no VirtualMachine or replica set"
	case owner.DeletionTimestamp != nil:
		cause = "its owner is being deleted"
	case w.VMI != nil && w.Template() == nil:
		cause = "its owner has no template"
	case w.VM != nil:
		if strategy, err := w.VM.RunStrategy(); err != nil || strategy != virtv1.RunStrategyAlways {
			cause = "its runStrategy is " + cmp.Or(string(strategy), "not valid")
		}
	case w.VMIRS != nil && w.VMIRS.Spec.Paused:
		cause = "its replica set is paused"
	case w.VMIRS != nil && ptr.Deref(w.VMIRS.Spec.Replicas, 1) == 0, w.ReplicaSet != nil && ptr.Deref(w.ReplicaSet.Spec.Replicas, 1) == 0:
		cause = "its replica set is scaled to zero"
	}
	if cause == "" {
		return nil
	}
	return &obstacle{WouldNotReturn, "it needs a restart, and nothing would start it again: " + cause}
}

func wouldLoseData(w *home.Workload) *obstacle {
	if w.VMI != nil && objects.VMICondition(w.VMI, virtv1.VirtualMachineInstancePaused).Status == corev1.ConditionTrue {
		return &obstacle{WouldLoseData, "it needs a restart, and the guest is paused: its memory would be lost"}
	}
	own, _ := annotatedMethod(w)
	if local := localData(w); local != "" && own != config.MigrateOrRestart {
		return &obstacle{WouldLoseData, "it needs a restart, which would lose what was written to " + local}
	}
	return nil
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
	return slices.ContainsFunc(vmi.Spec.Domain.Devices.Disks, func(d virtv1.Disk) bool {
		return d.Name == volume &&
			(d.CDRom != nil && ptr.Deref(d.CDRom.ReadOnly, true) || d.Disk != nil && d.Disk.ReadOnly || d.LUN != nil && d.LUN.ReadOnly)
	})
}

func (p *planner) evictionRefused(w *home.Workload) *obstacle {
	refuse := func(cause string) *obstacle { return &obstacle{EvictionRefused, "it needs a restart, and " + cause} }
	if w.VMI != nil {
		strategy := w.VMI.Spec.EvictionStrategy
		if strategy == nil && p.s.KubeVirt != nil {
			strategy = p.s.KubeVirt.Spec.Configuration.EvictionStrategy
		}
		if s := ptr.Deref(strategy, virtv1.EvictionStrategyNone); s != virtv1.EvictionStrategyNone && s != virtv1.EvictionStrategyLiveMigrateIfPossible {
			return refuse(fmt.Sprintf("evictionStrategy %s forbids one", s))
		}
	} else if priority(w) >= systemCritical {
		return refuse("it is a system-critical pod")
	}
	var covering []string
	allowed := true
	for _, budget := range p.budgets[w.Namespace] {
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(w.Pod.Labels)) {
			covering, allowed = append(covering, budget.Name), budget.Status.DisruptionsAllowed > 0
		}
	}
	slices.Sort(covering)
	switch {
	case len(covering) > 1:
		return refuse("Kubernetes evicts no pod that several disruption budgets cover: " + strings.Join(covering, ", "))
	case !allowed:
		return refuse("disruption budget " + covering[0] + " allows no disruption now")
	}
	return nil
}
