package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Instance is a VMI or a plain pod, as far as the two are alike.
type Instance struct {
	*metav1.ObjectMeta
	Node string
	// Failed says that it has not ended by a clean shutdown.
	Ended, Failed bool
	// Ready means running and ready. KnownUnready is more than its opposite: a condition says so.
	Ready, KnownUnready bool
	// Trouble quotes why its pod is refused or cannot be scheduled, and Refused says that it is the first.
	Trouble string
	Refused bool
}

// Live reports whether the instance has neither ended nor been deleted.
func (i Instance) Live() bool { return !i.Ended && i.DeletionTimestamp == nil }

// Instance returns the workload's VMI or plain pod.
func (w *Workload) Instance() Instance {
	if w.VMI == nil {
		return podInstance(w.Pod)
	}
	return vmiInstance(w.VMI)
}

func vmiInstance(vmi *virtv1.VirtualMachineInstance) Instance {
	ready := objects.VMICondition(vmi, virtv1.VirtualMachineInstanceReady)
	i := Instance{
		ObjectMeta: &vmi.ObjectMeta, Node: vmi.Status.NodeName, Ended: vmi.IsFinal(), Failed: vmi.Status.Phase == virtv1.Failed,
		Ready: vmi.Status.Phase == virtv1.Running && ready.Status == corev1.ConditionTrue, KnownUnready: ready.Status == corev1.ConditionFalse,
	}
	scheduled := objects.VMICondition(vmi, virtv1.VirtualMachineInstanceConditionType(corev1.PodScheduled))
	switch synchronized := objects.VMICondition(vmi, virtv1.VirtualMachineInstanceSynchronized); {
	case synchronized.Status == corev1.ConditionFalse:
		i.Trouble, i.Refused = synchronized.Message, vmi.IsUnprocessed()
	case scheduled.Status == corev1.ConditionFalse:
		i.Trouble = scheduled.Message
	}
	return i
}

func podInstance(pod *corev1.Pod) Instance {
	ready, since := objects.PodReady(pod)
	return Instance{
		ObjectMeta: &pod.ObjectMeta, Node: pod.Spec.NodeName, Ended: objects.PodEnded(pod),
		Ready: ready, KnownUnready: !ready && !since.IsZero(), Trouble: pod.Status.Message,
	}
}

// Family returns the workload's.
func (w *Workload) Family() state.Family {
	family := state.Family{Subject: w.Subject(), Instance: w.Name}
	switch {
	case w.VMIRS != nil:
		family.Selector = metav1.FormatLabelSelector(w.VMIRS.Spec.Selector)
	case w.ReplicaSet != nil:
		family.Selector = metav1.FormatLabelSelector(w.ReplicaSet.Spec.Selector)
	}
	return family
}

func belongsTo(f state.Family, object metav1.Object) bool {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		return object.GetNamespace() == f.Subject.Namespace && ref.Kind == f.Subject.Kind && ref.Name == f.Subject.Name && sameUID(ref.UID, f.Subject.UID)
	}
	return false
}

// Instances returns the VMIs or plain pods of a family's owner, oldest first.
func (s *Snapshot) Instances(f state.Family) (instances []Instance) {
	if f.Subject.Kind == names.KindReplicaSet {
		for _, pod := range s.Pods {
			if belongsTo(f, pod) {
				instances = append(instances, podInstance(pod))
			}
		}
	} else {
		for _, vmi := range s.VMIs {
			if belongsTo(f, vmi) {
				instances = append(instances, vmiInstance(vmi))
			}
		}
	}
	slices.SortFunc(instances, func(a, b Instance) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	return instances
}

// Remove forgets a family, so that it can be read afresh.
func (s *Snapshot) Remove(f state.Family) {
	owner := Name{Namespace: f.Subject.Namespace, Name: f.Subject.Name}
	switch f.Subject.Kind {
	case names.KindReplicaSet:
		delete(s.ReplicaSets, owner)
		maps.DeleteFunc(s.Pods, func(_ Name, pod *corev1.Pod) bool { return belongsTo(f, pod) })
		return
	case names.KindVM:
		delete(s.VMs, owner)
	case names.KindVMIRS:
		delete(s.VMIRSs, owner)
		maps.DeleteFunc(s.VMIs, func(_ Name, vmi *virtv1.VirtualMachineInstance) bool { return belongsTo(f, vmi) })
	}
	delete(s.VMIs, Name{Namespace: f.Subject.Namespace, Name: f.Instance})
}
