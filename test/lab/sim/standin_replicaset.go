package sim

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/test/fixture"
)

// syncReplicaSet replaces a replica as soon as its pod is terminating. So the two overlap, and a replica set
// fails over without fencing.
func (k *standIn) syncReplicaSet(ctx context.Context, w *world, set *virtv1.VirtualMachineInstanceReplicaSet) (err error) {
	if set.Spec.Paused || set.Spec.Template == nil || set.DeletionTimestamp != nil {
		return nil
	}
	var active []*instance
	var ready int32
	for _, vmi := range w.instancesOf(set) {
		terminating := conditionOf(vmi, virtv1.VirtualMachineInstanceReady).Reason == virtv1.PodTerminatingReason
		if vmi.IsFinal() || terminating || vmi.DeletionTimestamp != nil {
			err = errors.Join(err, k.deleteOnce(ctx, vmi))
			continue
		}
		active = append(active, vmi)
		if holds(vmi, virtv1.VirtualMachineInstanceReady) {
			ready++
		}
	}
	switch wanted := int(ptr.Deref(set.Spec.Replicas, 1)); {
	case len(active) < wanted:
		replica := fixture.Instance(set)
		replica.GenerateName = set.Name
		return errors.Join(err, k.client.Create(ctx, replica))
	case len(active) > wanted:
		return errors.Join(err, k.deleteOnce(ctx, active[0]))
	case int(set.Status.Replicas) == len(active) && set.Status.ReadyReplicas == ready:
		return err
	}
	set.Status.Replicas, set.Status.ReadyReplicas = int32(len(active)), ready
	set.Status.LabelSelector = metav1.FormatLabelSelector(set.Spec.Selector)
	return errors.Join(err, k.client.Status().Update(ctx, set))
}
