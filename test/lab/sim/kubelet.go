package sim

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

const leaseEvery = 1500 * time.Millisecond

type boot struct {
	id, rebootMark string
	off            bool
}

type podState struct {
	bootID    string
	startedAt time.Time
	stopping  bool
	// container is nil for a pod that is only simulated.
	container *Container
}

func (s *Sim) renewLeases(ctx context.Context) {
	var nodes corev1.NodeList
	if s.client.List(ctx, &nodes) != nil {
		return
	}
	for _, node := range nodes.Items {
		if lease := (&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}); powered(&node) {
			_, _ = controllerutil.CreateOrUpdate(ctx, s.client, lease, func() error { // The next round tries again.
				lease.Spec.RenewTime = new(metav1.NowMicro())
				return nil
			})
		}
	}
}

// syncNode reports a boot as a kubelet does: a new boot ID, and a new Ready time only if the node was seen down.
func (s *Sim) syncNode(ctx context.Context, _ *world, node *corev1.Node) error {
	b, known := s.boots[node.UID]
	switch mark := node.Annotations[Reboot]; {
	case !known:
		b = boot{id: node.Status.NodeInfo.BootID, rebootMark: mark, off: !powered(node)}
	case !powered(node):
		b.off = true
	case b.off || b.rebootMark != mark:
		b = boot{id: string(uuid.NewUUID()), rebootMark: mark}
	}
	s.boots[node.UID] = b
	ready, _ := objects.NodeReady(node)
	if b.off || ready && node.Status.NodeInfo.BootID == b.id {
		return nil
	}
	if node.Status.NodeInfo.BootID = b.id; !ready {
		now := metav1.Now()
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: now, LastHeartbeatTime: now}}
	}
	return s.client.Status().Update(ctx, node)
}

func (s *Sim) syncPods(ctx context.Context, w *world) error {
	for uid := range s.pods {
		if !slices.ContainsFunc(w.pods.Items, func(p corev1.Pod) bool { return p.UID == uid }) {
			s.forget(uid)
		}
	}
	return each(ctx, w, w.pods.Items, s.syncPod)
}

func (s *Sim) forget(uid types.UID) {
	if state := s.pods[uid]; state != nil && state.container != nil {
		state.container.stop()
	}
	delete(s.pods, uid)
	s.shared.Lock()
	defer s.shared.Unlock()
	delete(s.endpoints, uid)
}

func (s *Sim) syncPod(ctx context.Context, w *world, pod *corev1.Pod) error {
	node, state := w.node(pod.Spec.NodeName), s.pods[pod.UID]
	if node == nil {
		return nil
	}
	b, vmi := s.boots[node.UID], w.instanceIn(pod)
	lost := state != nil && (b.off || state.bootID != b.id)
	if lost && state.container != nil {
		state.container.stop()
	}
	switch {
	case b.off, stalled(node, PodStatus):
		return nil
	case objects.PodEnded(pod) && pod.DeletionTimestamp != nil, state == nil && pod.DeletionTimestamp != nil:
		return s.client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
	case objects.PodEnded(pod):
		return nil
	case lost && (pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.DeletionTimestamp != nil):
		return s.endPod(ctx, pod, unknownExit)
	case state == nil && !s.canMount(ctx, pod):
		return nil
	case lost, state == nil:
		return s.startPod(ctx, pod, b.id, s.simulatedReady(pod, node, vmi))
	case state.container != nil:
		return s.syncContainer(ctx, pod, state)
	case vmi != nil && s.launcherExits(pod, vmi), vmi == nil && pod.DeletionTimestamp != nil:
		return s.endPod(ctx, pod, 0)
	case pod.DeletionTimestamp != nil && time.Now().After(pod.DeletionTimestamp.Time):
		return s.endPod(ctx, pod, killedExit)
	}
	return s.reportRunning(ctx, pod, state, s.simulatedReady(pod, node, vmi))
}

const (
	killedExit  = 137
	unknownExit = 255
)

// simulatedReady takes the VMI that the pod is a launcher of, or nil.
func (s *Sim) simulatedReady(pod *corev1.Pod, node *corev1.Node, vmi *instance) bool {
	if vmi != nil {
		return s.guestReady(vmi)
	}
	return pod.Labels[virtv1.AppLabel] != snapshot.VirtHandler || !stalled(node, Handler)
}

func (s *Sim) startPod(ctx context.Context, pod *corev1.Pod, bootID string, readyIfSimulated bool) error {
	s.forget(pod.UID)
	state := &podState{bootID: bootID, startedAt: time.Now()}
	if runsForReal(pod) {
		var err error
		if state.container, err = s.startContainer(ctx, pod); err != nil {
			return err // Like a missing Secret, this leaves the pod Pending.
		}
	}
	s.pods[pod.UID] = state
	return s.reportRunning(ctx, pod, state, state.container == nil && readyIfSimulated)
}

func (s *Sim) syncContainer(ctx context.Context, pod *corev1.Pod, state *podState) error {
	c := state.container
	switch ended := c.State(); {
	case ended != nil && (pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.DeletionTimestamp != nil):
		c.stop()
		return s.endPod(ctx, pod, ended.ExitCode()&unknownExit)
	case ended != nil && time.Since(state.startedAt) > time.Second:
		s.forget(pod.UID)
		return nil
	case pod.DeletionTimestamp != nil && !state.stopping:
		state.stopping = true
		c.Signal(syscall.SIGTERM)
	case pod.DeletionTimestamp != nil && time.Now().After(pod.DeletionTimestamp.Time):
		c.Kill()
	}
	ready := !state.stopping && c.ready(ctx)
	s.shared.Lock()
	if delete(s.endpoints, pod.UID); ready {
		s.endpoints[pod.UID] = c
	}
	s.shared.Unlock()
	if err := c.refreshMounts(ctx, s.client); err != nil {
		return err
	}
	return s.reportRunning(ctx, pod, state, ready)
}

func (s *Sim) reportRunning(ctx context.Context, pod *corev1.Pod, state *podState, ready bool) error {
	reported, _ := objects.PodReady(pod)
	if pod.Status.StartTime != nil && pod.Status.StartTime.Unix() == state.startedAt.Unix() && (reported == ready || pod.DeletionTimestamp != nil) {
		return nil
	}
	status := fixture.RunningStatus(pod, state.startedAt, ready)
	// The conditions of readiness gates are not the kubelet's.
	for _, gate := range pod.Spec.ReadinessGates {
		if c := podCondition(pod, gate.ConditionType); c.Type != "" {
			status.Conditions = append(status.Conditions, c)
		}
	}
	return s.reportStatus(ctx, pod, status)
}

// reportStatus leaves the pod as it was if the write fails, so that the rest of the pass does not act on it.
func (s *Sim) reportStatus(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	updated := pod.DeepCopy()
	updated.Status = status
	if err := s.client.Status().Update(ctx, updated); err != nil {
		return err
	}
	*pod = *updated
	return nil
}

func (s *Sim) endPod(ctx context.Context, pod *corev1.Pod, exitCode int) error {
	now := time.Now()
	status := fixture.RunningStatus(pod, now, false)
	status.Phase, status.InitContainerStatuses = corev1.PodFailed, nil
	if exitCode == 0 {
		status.Phase = corev1.PodSucceeded
	}
	status.ContainerStatuses[0].State = corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(exitCode), FinishedAt: metav1.NewTime(now)},
	}
	return s.reportStatus(ctx, pod, status)
}

// canMount reports whether the pod's node has the CSI driver of each of its volumes. The scheduler overlooks that.
func (s *Sim) canMount(ctx context.Context, pod *corev1.Pod) bool {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		claim, volume, node := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}, &storagev1.CSINode{}
		err := s.client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName}, claim)
		err = errors.Join(err, s.client.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume))
		if err != nil || volume.Spec.CSI == nil {
			continue
		}
		_ = s.client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node) // Without one, it has no driver.
		if !slices.ContainsFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == volume.Spec.CSI.Driver }) {
			return false
		}
	}
	return true
}
