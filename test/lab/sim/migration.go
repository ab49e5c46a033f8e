package sim

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

type migration = virtv1.VirtualMachineInstanceMigration

const (
	copyTime         = 300 * time.Millisecond
	unschedulableFor = 300 * time.Second
	parallel         = 5
	retained         = 5
)

func migrates(m *migration, vmi metav1.Object) bool {
	return !m.IsFinal() && m.Namespace == vmi.GetNamespace() && m.Spec.VMIName == vmi.GetName()
}

func (s *Sim) syncMigration(ctx context.Context, w *world, m *migration) error {
	if m.IsFinal() {
		return s.retire(ctx, w, m)
	}
	var vmi *virtv1.VirtualMachineInstance
	if i := slices.IndexFunc(w.vmis.Items, func(v virtv1.VirtualMachineInstance) bool { return migrates(m, &v) }); i >= 0 {
		vmi = &w.vmis.Items[i]
	}
	var target *corev1.Pod
	if i := slices.IndexFunc(w.pods.Items, func(p corev1.Pod) bool { return p.Labels[virtv1.MigrationJobLabel] == string(m.UID) }); i >= 0 {
		target = &w.pods.Items[i]
	}
	switch {
	case vmi != nil && target != nil && vmi.Status.NodeName == target.Spec.NodeName:
		return s.handOver(ctx, w, m, vmi, target)
	case vmi == nil || vmi.IsFinal() || w.activePod(vmi) == nil || m.DeletionTimestamp != nil,
		target == nil && m.Status.Phase != "",
		target != nil && (objects.PodEnded(target) || target.Spec.NodeName == "" && time.Since(target.CreationTimestamp.Time) > unschedulableFor):
		return s.abort(ctx, m, vmi, target)
	case target == nil && len(s.migrating) < parallel:
		return s.client.Create(ctx, fixture.MigrationTarget(vmi, m, w.activePod(vmi), w.node(vmi.Status.NodeName)))
	case target == nil:
		return nil
	case m.Status.Phase == "":
		return s.setPhase(ctx, m, virtv1.MigrationScheduling)
	case target.Status.Phase != corev1.PodRunning:
		return nil
	case m.Status.Phase == virtv1.MigrationScheduling:
		return s.beginCopy(ctx, m, vmi, target)
	}
	if node := w.node(target.Spec.NodeName); !powered(node) || stalled(node, Migration) || time.Since(s.migrating[m.UID]) < copyTime {
		return nil
	}
	state := vmi.Status.MigrationState
	state.Completed, state.EndTimestamp = true, new(metav1.Now())
	vmi.Status.NodeName, vmi.Status.EvacuationNodeName, vmi.Labels[virtv1.NodeNameLabel] = target.Spec.NodeName, "", target.Spec.NodeName
	return s.client.Update(ctx, vmi)
}

func (s *Sim) beginCopy(ctx context.Context, m *migration, vmi *virtv1.VirtualMachineInstance, target *corev1.Pod) error {
	vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
		MigrationUID: m.UID, StartTimestamp: new(metav1.Now()), SourceNode: vmi.Status.NodeName, TargetNode: target.Spec.NodeName, TargetPod: target.Name,
	}
	if err := s.client.Update(ctx, vmi); err != nil {
		return err
	}
	s.migrating[m.UID] = time.Now()
	time.AfterFunc(copyTime, s.ring)
	return s.setPhase(ctx, m, virtv1.MigrationRunning)
}

// handOver ends the source pod, which then lingers.
func (s *Sim) handOver(ctx context.Context, w *world, m *migration, vmi *virtv1.VirtualMachineInstance, target *corev1.Pod) error {
	for i := range w.pods.Items {
		if pod := &w.pods.Items[i]; pod != target && metav1.IsControlledBy(pod, vmi) && !objects.PodEnded(pod) {
			if err := s.endPod(ctx, pod, 0); err != nil {
				return err
			}
		}
	}
	m.Status.MigrationState = vmi.Status.MigrationState
	return s.setPhase(ctx, m, virtv1.MigrationSucceeded)
}

// abort leaves the guest running where it is.
func (s *Sim) abort(ctx context.Context, m *migration, vmi *virtv1.VirtualMachineInstance, target *corev1.Pod) error {
	if target != nil && target.DeletionTimestamp == nil {
		if err := s.client.Delete(ctx, target); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if vmi != nil && vmi.Status.MigrationState != nil && vmi.Status.MigrationState.MigrationUID == m.UID {
		state := vmi.Status.MigrationState
		state.Failed, state.Completed, state.EndTimestamp, m.Status.MigrationState = true, true, new(metav1.Now()), state
		if err := s.client.Update(ctx, vmi); err != nil {
			return err
		}
	}
	return s.setPhase(ctx, m, virtv1.MigrationFailed)
}

func (s *Sim) setPhase(ctx context.Context, m *migration, phase virtv1.VirtualMachineInstanceMigrationPhase) error {
	m.Status.Phase = phase
	m.Status.PhaseTransitionTimestamps = append(m.Status.PhaseTransitionTimestamps,
		virtv1.VirtualMachineInstanceMigrationPhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
	if m.IsFinal() {
		delete(s.migrating, m.UID)
	}
	return s.client.Status().Update(ctx, m)
}

// retire releases a finished migration, and deletes it once its VMI has five newer ones.
func (s *Sim) retire(ctx context.Context, w *world, m *migration) error {
	if len(m.Finalizers) > 0 {
		m.Finalizers = nil
		return s.client.Update(ctx, m)
	}
	newer := 0
	for _, other := range w.migrations.Items {
		if other.IsFinal() && other.Namespace == m.Namespace && other.Spec.VMIName == m.Spec.VMIName && m.CreationTimestamp.Before(&other.CreationTimestamp) {
			newer++
		}
	}
	if newer < retained {
		return nil
	}
	return s.client.Delete(ctx, m)
}
