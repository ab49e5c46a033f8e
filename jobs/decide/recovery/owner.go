package recovery

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// owner is what a VM, a VMIRS and a ReplicaSet say about their guests.
type owner struct {
	// unwanted says why it wants no guest.
	unwanted string
	replicas int
	// failure quotes why it cannot create one.
	failure string
	// startsOnRequestOnly says that it will not start a guest by itself, and has not been asked to.
	startsOnRequestOnly bool
	// rerunsOnFailure says that it is about to ask for a start itself, if its guest has failed.
	rerunsOnFailure bool
}

func ownerOf(s *snapshot.Snapshot, subject corev1.ObjectReference) owner {
	name := snapshot.Name{Namespace: subject.Namespace, Name: subject.Name}
	exists := func(meta metav1.ObjectMeta) bool { return meta.UID == subject.UID && meta.DeletionTimestamp == nil }
	if vm := s.VMs[name]; subject.Kind == names.KindVM && vm != nil && exists(vm.ObjectMeta) {
		return vmOwner(vm)
	}
	if set := s.VMIRSs[name]; subject.Kind == names.KindVMIRS && set != nil && exists(set.ObjectMeta) {
		o := setOwner(set.Spec.Replicas)
		for _, c := range set.Status.Conditions {
			if c.Type == virtv1.VirtualMachineInstanceReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
				o.failure = c.Message
			}
		}
		return o
	}
	if set := s.ReplicaSets[name]; subject.Kind == names.KindReplicaSet && set != nil && exists(set.ObjectMeta) {
		o := setOwner(set.Spec.Replicas)
		for _, c := range set.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
				o.failure = c.Message
			}
		}
		return o
	}
	return owner{unwanted: "it has been deleted"}
}

func vmOwner(vm *virtv1.VirtualMachine) owner {
	strategy, _ := vm.RunStrategy() // An invalid one starts nothing either.
	if strategy == virtv1.RunStrategyHalted {
		return owner{unwanted: "it has been stopped"}
	}
	o := owner{replicas: 1, rerunsOnFailure: strategy == virtv1.RunStrategyRerunOnFailure}
	willRetry := o.rerunsOnFailure && vm.Status.StartFailure != nil
	o.startsOnRequestOnly = strategy != virtv1.RunStrategyAlways && len(vm.Status.StateChangeRequests) == 0 && !willRetry
	if failure := objects.VMCondition(vm, virtv1.VirtualMachineFailure); failure.Status == corev1.ConditionTrue {
		o.failure = failure.Message
	}
	return o
}

func setOwner(replicas *int32) owner {
	o := owner{replicas: int(ptr.Deref(replicas, 1))}
	if o.replicas == 0 {
		o.unwanted = "its replica set has been scaled to zero"
	}
	return o
}
