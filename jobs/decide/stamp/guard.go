package stamp

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Eviction is another descheduler's request to evict a launcher pod. The stamp switches off all of that
// descheduler's own protections, so the guard stands in for them.
type Eviction struct {
	Pod *corev1.Pod
	// VMI is nil if the pod has none.
	VMI *virtv1.VirtualMachineInstance
	// Template is that of the VMI's VM or replica set, or nil.
	Template *virtv1.VirtualMachineInstanceTemplateSpec
	// InFlight are the moves that failback has stored.
	InFlight []state.Move
}

// Refusal returns why the eviction must not happen and what to do about it, or "" if it may.
func (e Eviction) Refusal() string {
	if !e.hasGuest() || !e.stampIsOurs() || slices.ContainsFunc(e.InFlight, e.startsRestart) {
		return ""
	}
	const keepOut = "keep it out of this descheduler's policy"
	refuse := func(cause, remedy string) string {
		return fmt.Sprintf("failback's stamp lets a descheduler live-migrate VM %s/%s, but not shut it down, and %s; %s", e.VMI.Namespace, e.VMI.Name, cause, remedy)
	}
	// KubeVirt writes the cluster's default strategy into each new VMI.
	strategy := ptr.Deref(e.VMI.Spec.EvictionStrategy, virtv1.EvictionStrategyNone)
	migrates := strategy == virtv1.EvictionStrategyLiveMigrate || strategy == virtv1.EvictionStrategyLiveMigrateIfPossible
	switch {
	case !e.VMI.IsMigratable():
		cause := "it cannot migrate"
		if reason := objects.VMICondition(e.VMI, virtv1.VirtualMachineInstanceIsMigratable).Reason; reason != "" {
			cause += " (" + reason + ")"
		}
		return refuse(cause, "restart it yourself, or "+keepOut)
	case !migrates:
		return refuse(fmt.Sprintf("its evictionStrategy is %s", strategy), "set that to LiveMigrateIfPossible and restart it once, or "+keepOut)
	}
	return ""
}

// hasGuest is true from before the guest boots: a Manual VM whose pending pod is evicted never starts.
func (e Eviction) hasGuest() bool {
	return e.VMI != nil && metav1.IsControlledBy(e.Pod, e.VMI) && !e.VMI.IsFinal() && !objects.PodEnded(e.Pod)
}

// stampIsOurs allows for KubeVirt's mirroring only the stamp from a template to a running VMI and its pod, and
// not our marker. So a VMI can have our stamp without the marker, and the marker after the stamp has gone.
func (e Eviction) stampIsOurs() bool {
	onTemplate := e.Template != nil && metav1.HasAnnotation(e.Template.ObjectMeta, names.Stamped)
	onVMI := metav1.HasAnnotation(e.VMI.ObjectMeta, names.Stamped) && metav1.HasAnnotation(e.Pod.ObjectMeta, names.Evict)
	return onTemplate || onVMI
}

// startsRestart recognises failback's own plugin in someone else's build of the descheduler.
func (e Eviction) startsRestart(move state.Move) bool {
	return move.Method == state.Restart && !move.ByRequest && move.UID == e.VMI.UID && move.Pod == e.Pod.Name
}
