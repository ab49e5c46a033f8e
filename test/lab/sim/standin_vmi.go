package sim

import (
	"context"
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

const (
	podScheduled       = conditionType(corev1.PodScheduled)
	evictionInProgress = "descheduler.alpha.kubernetes.io/eviction-in-progress"
)

// syncVMI gives a VMI its pod, and follows that pod. From phase Scheduled on, virt-handler sets the phase.
func (k *standIn) syncVMI(ctx context.Context, w *world, vmi *instance) error {
	before, pod := vmi.DeepCopy(), w.activePod(vmi)
	deleted := vmi.DeletionTimestamp != nil
	if deleted {
		if err := k.deletePods(ctx, w.podsOf(vmi)); err != nil {
			return err
		}
	}
	if pod == nil && vmi.IsUnprocessed() && !deleted {
		pod = k.launch(ctx, w, vmi)
	}
	followPod(vmi, pod)
	setCondition(vmi, readiness(vmi, pod))
	if before.IsFinal() && len(w.podsOf(vmi)) == 0 {
		controllerutil.RemoveFinalizer(vmi, virtv1.VirtualMachineInstanceFinalizer)
	}
	if !equality.Semantic.DeepEqual(before, vmi) {
		if err := k.client.Update(ctx, vmi); err != nil {
			*vmi = *before
			return err
		}
	}
	return k.syncPodMetadata(ctx, vmi, pod)
}

func (k *standIn) deletePods(ctx context.Context, pods []*corev1.Pod) (err error) {
	for _, pod := range pods {
		err = errors.Join(err, k.deleteOnce(ctx, pod))
	}
	return err
}

// launch creates the VMI's first pod. If that is refused, it says why in a condition and returns nil.
func (k *standIn) launch(ctx context.Context, w *world, vmi *instance) *corev1.Pod {
	pod := fixture.Launcher(vmi)
	fixture.Size(pod, vmi, configurationIn(w.kubeVirts).DeveloperConfiguration)
	if err := k.createWithBackoff(ctx, vmi.UID, pod); err != nil {
		setCondition(vmi, condition{
			Type: virtv1.VirtualMachineInstanceSynchronized, Status: corev1.ConditionFalse,
			Reason: "FailedCreate", Message: "failed to create virtual machine pod: " + err.Error(),
		})
		return nil
	}
	removeCondition(vmi, virtv1.VirtualMachineInstanceSynchronized)
	return pod
}

func goingDown(pod *corev1.Pod) bool { return objects.PodEnded(pod) || pod.DeletionTimestamp != nil }

func podRuns(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning && !goingDown(pod) }

// followPod leaves a VMI Running for as long as its pod exists. So a VM on a dead node waits for fencing.
func followPod(vmi *instance, pod *corev1.Pod) {
	deleted := vmi.DeletionTimestamp != nil
	switch {
	case vmi.IsFinal():
	case vmi.IsUnprocessed() && pod != nil:
		setPhase(vmi, virtv1.Scheduling)
	case vmi.IsUnprocessed() && !deleted:
	case pod == nil, vmi.IsScheduling() && goingDown(pod):
		setPhase(vmi, virtv1.Failed)
	case vmi.IsScheduling() && podRuns(pod) && !deleted:
		setPhase(vmi, virtv1.Scheduled)
		removeCondition(vmi, podScheduled)
		vmi.Status.NodeName = pod.Spec.NodeName
		metav1.SetMetaDataLabel(&vmi.ObjectMeta, virtv1.NodeNameLabel, pod.Spec.NodeName)
	case vmi.IsScheduling():
		if c := podCondition(pod, corev1.PodScheduled); c.Status == corev1.ConditionFalse {
			setCondition(vmi, condition{Type: podScheduled, Status: c.Status, Reason: c.Reason, Message: c.Message})
		}
	}
}

func readiness(vmi *instance, pod *corev1.Pod) condition {
	ready := condition{Type: virtv1.VirtualMachineInstanceReady, Status: corev1.ConditionFalse}
	switch {
	case pod == nil:
		ready.Reason, ready.Message = virtv1.PodNotExistsReason, "virt-launcher pod has not yet been scheduled"
	case goingDown(pod):
		ready.Reason, ready.Message = virtv1.PodTerminatingReason, "virt-launcher pod is terminating"
	case !vmi.IsRunning():
		ready.Reason, ready.Message = virtv1.GuestNotRunningReason, "Guest VM is not reported as running"
	default:
		c := podCondition(pod, corev1.PodReady)
		ready.Status, ready.Reason, ready.Message = c.Status, c.Reason, c.Message
	}
	return ready
}

func (k *standIn) syncPodMetadata(ctx context.Context, vmi *instance, pod *corev1.Pod) error {
	if pod == nil {
		return nil
	}
	before := pod.ObjectMeta.DeepCopy()
	mirror(&vmi.ObjectMeta, &pod.ObjectMeta)
	if node := vmi.Labels[virtv1.NodeNameLabel]; node != "" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, virtv1.NodeNameLabel, node)
	}
	if vmi.IsMarkedForEviction() {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, evictionInProgress, "")
	} else {
		delete(pod.Annotations, evictionInProgress)
	}
	if maps.Equal(before.Labels, pod.Labels) && maps.Equal(before.Annotations, pod.Annotations) {
		return nil
	}
	return k.client.Update(ctx, pod)
}
