package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

// syncHandlers plays every node's virt-handler, which starts, stops and migrates the guests.
func (s *Sim) syncHandlers(ctx context.Context, w *world) error {
	maps.DeleteFunc(s.guests, func(uid types.UID, _ *guest) bool {
		return first(w.vmis.Items, func(vmi *instance) bool { return vmi.UID == uid }) == nil
	})
	return each(ctx, w, w.vmis.Items, s.syncGuest)
}

func (s *Sim) syncGuest(ctx context.Context, w *world, vmi *instance) error {
	node, pod := vmi.Status.NodeName, w.activePod(vmi)
	handedOver := vmi.IsScheduled() || vmi.IsRunning()
	if !handedOver || !powered(w.node(node)) {
		return nil
	}
	t, err := timingOf(vmi)
	if err != nil {
		return fmt.Errorf("VMI %s: %w", vmi.Name, err)
	}
	if s.guests[vmi.UID] == nil {
		s.guests[vmi.UID] = &guest{startedAt: time.Now()}
		s.ringIn(t.boot)
	}
	switch {
	case !s.isAlive(w, pod) && stalled(w.node(node), DeadGuests):
		return nil
	case !s.isAlive(w, pod), vmi.IsRunning() && time.Since(s.guests[vmi.UID].startedAt) >= t.crashAfter:
		return s.report(ctx, node, vmi, func(vmi *instance) { setPhase(vmi, virtv1.Failed) })
	case pod.DeletionTimestamp != nil || vmi.DeletionTimestamp != nil:
		return s.stopGuest(ctx, vmi, t)
	case vmi.IsScheduled():
		return s.startGuest(ctx, vmi)
	case isMigrating(vmi):
		return s.migrateGuest(ctx, w, vmi, t)
	}
	return nil
}

// isAlive says whether a pod's processes run, whatever its status says.
func (s *Sim) isAlive(w *world, pod *corev1.Pod) bool {
	if pod == nil || objects.PodEnded(pod) {
		return false
	}
	node, state := w.node(pod.Spec.NodeName), s.pods[pod.UID]
	return powered(node) && state != nil && state.bootID == s.boots[node.UID].id
}

// report writes a VMI as a node's virt-handler.
func (s *Sim) report(ctx context.Context, node string, vmi *instance, edit func(*instance)) error {
	handler, err := s.asHandler(node)
	if err != nil {
		return err
	}
	return updateVMI(ctx, handler, vmi, edit)
}

func (s *Sim) startGuest(ctx context.Context, vmi *instance) error {
	migratable := fixture.Migratable(vmi, s.claimsShared(ctx, vmi))
	return s.report(ctx, vmi.Status.NodeName, vmi, func(vmi *instance) {
		setPhase(vmi, virtv1.Running)
		setCondition(vmi, migratable)
		vmi.Status.SelinuxContext = "none"
		if ptr.Deref(vmi.Spec.StartStrategy, "") == virtv1.StartStrategyPaused {
			setCondition(vmi, condition{Type: virtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue, Reason: "PausedByUser"})
		}
	})
}

func (s *Sim) claimsShared(ctx context.Context, vmi *instance) bool {
	for _, volume := range vmi.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim := &corev1.PersistentVolumeClaim{}
		err := s.client.Get(ctx, client.ObjectKey{Namespace: vmi.Namespace, Name: volume.PersistentVolumeClaim.ClaimName}, claim)
		if err != nil || !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) {
			return false
		}
	}
	return true
}

func (s *Sim) stopGuest(ctx context.Context, vmi *instance, t timing) error {
	takes, end := t.shutdown, virtv1.Succeeded
	switch {
	case !vmi.IsRunning():
		takes, end = 0, virtv1.Failed
	case takes > gracePeriod(vmi):
		takes, end = gracePeriod(vmi), virtv1.Failed
	}
	g := s.guests[vmi.UID]
	if g.stoppingSince.IsZero() {
		g.stoppingSince = time.Now()
		s.ringIn(takes)
	}
	if time.Since(g.stoppingSince) < takes {
		return nil
	}
	return s.report(ctx, vmi.Status.NodeName, vmi, func(vmi *instance) { setPhase(vmi, end) })
}

// migrateGuest takes a migration one step on, as the source's virt-handler or the target's.
func (s *Sim) migrateGuest(ctx context.Context, w *world, vmi *instance, t timing) error {
	g, state := s.guests[vmi.UID], vmi.Status.MigrationState
	targetNode, targetAlive := w.node(state.TargetNode), s.isAlive(w, w.pod(vmi.Namespace, state.TargetPod))
	copying := state.StartTimestamp != nil
	switch {
	// Not even an abort ends it. virt-controller does, once fencing has removed the target pod.
	case !powered(targetNode):
		return nil
	case copying && state.Mode == virtv1.MigrationPreCopy && time.Since(g.copyingSince) >= t.postCopyAfter:
		return s.report(ctx, state.SourceNode, vmi, func(vmi *instance) { vmi.Status.MigrationState.Mode = virtv1.MigrationPostCopy })
	case copying && state.AbortRequested && state.Mode != virtv1.MigrationPostCopy:
		return s.report(ctx, state.SourceNode, vmi, func(vmi *instance) {
			failMigrationState(vmi.Status.MigrationState, "Live migration aborted")
			vmi.Status.MigrationState.AbortStatus = virtv1.MigrationAbortSucceeded
		})
	case copying && !targetAlive:
		return s.report(ctx, state.SourceNode, vmi, func(vmi *instance) {
			failMigrationState(vmi.Status.MigrationState, "Live migration failed: the target does not answer")
		})
	case !targetAlive, state.TargetNodeAddress == "" && stalled(targetNode, PreparingTarget):
		return nil
	case state.TargetNodeAddress == "":
		return s.report(ctx, state.TargetNode, vmi, func(vmi *instance) { vmi.Status.MigrationState.TargetNodeAddress = "127.0.0.1" })
	case !copying:
		g.copyingSince = time.Now()
		s.ringIn(t.migration)
		return s.report(ctx, state.SourceNode, vmi, func(vmi *instance) {
			vmi.Status.MigrationState.StartTimestamp, vmi.Status.MigrationState.Mode = new(metav1.Now()), virtv1.MigrationPreCopy
		})
	case stalled(targetNode, Migration) || time.Since(g.copyingSince) < t.migration:
		return nil
	}
	if err := s.report(ctx, state.TargetNode, vmi, arrive); err != nil {
		return err
	}
	g.arrivedAt = time.Now()
	s.ringIn(t.unready)
	s.ringIn(t.linger)
	return nil
}

func arrive(vmi *instance) {
	state, now := vmi.Status.MigrationState, metav1.Now()
	state.TargetNodeDomainDetected, state.TargetNodeDomainReadyTimestamp = true, &now
	state.Completed, state.EndTimestamp = true, &now
	vmi.Status.NodeName, vmi.Status.EvacuationNodeName = state.TargetNode, ""
	vmi.Labels[virtv1.NodeNameLabel] = state.TargetNode
	delete(vmi.Labels, virtv1.MigrationTargetNodeNameLabel)
	// virt-controller keeps a migration Running until the target has plugged in the CPUs and memory that were waiting.
	vmi.Status.Conditions = slices.DeleteFunc(vmi.Status.Conditions, func(c condition) bool {
		return c.Type == virtv1.VirtualMachineInstanceVCPUChange || c.Type == virtv1.VirtualMachineInstanceMemoryChange
	})
}
