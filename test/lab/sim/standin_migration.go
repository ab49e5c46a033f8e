package sim

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

// KubeVirt's defaults.
const (
	unschedulableTimeout = 300 * time.Second
	pendingTimeout       = 900 * time.Second
	retainedMigrations   = 5
)

func (k *standIn) syncMigrations(ctx context.Context, w *world) error {
	slices.SortStableFunc(w.migrations.Items, func(a, b migration) int {
		return cmp.Or(cmp.Compare(queueRank(&a), queueRank(&b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	return each(ctx, w, w.migrations.Items, k.syncMigration)
}

// syncMigration stores each phase in turn, until the migration has to wait.
func (k *standIn) syncMigration(ctx context.Context, w *world, m *migration) error {
	vmi := w.instance(m.Namespace, m.Spec.VMIName)
	if vmi == nil {
		return k.deleteOnce(ctx, m)
	}
	for !m.IsFinal() {
		next, err := k.advance(ctx, w, m, vmi)
		if err != nil || next == m.Status.Phase {
			return err
		}
		if err := k.enterPhase(ctx, m, vmi, next); err != nil {
			return err
		}
	}
	return k.retire(ctx, w, m, vmi)
}

// stateOf returns nil until the migration has been handed to virt-handler.
func stateOf(m *migration, vmi *instance) *virtv1.VirtualMachineInstanceMigrationState {
	if state := vmi.Status.MigrationState; state != nil && state.MigrationUID == m.UID {
		return state
	}
	return nil
}

// advance does the work of the present phase, and returns the phase to be in.
func (k *standIn) advance(ctx context.Context, w *world, m *migration, vmi *instance) (virtv1.VirtualMachineInstanceMigrationPhase, error) {
	phase, target, state := m.Status.Phase, w.targetPod(m), stateOf(m, vmi)
	cancelled := m.DeletionTimestamp != nil
	targetLost := target == nil && m.TargetIsCreated() || target != nil && objects.PodEnded(target)
	switch {
	case cancelled && state == nil && target != nil:
		return virtv1.MigrationFailed, k.deleteOnce(ctx, target)
	case cancelled && state == nil, vmi.IsFinal(), targetLost, state != nil && state.Failed:
		return virtv1.MigrationFailed, k.failOnVMI(ctx, m, vmi)
	case phase == virtv1.MigrationPhaseUnset:
		return virtv1.MigrationPending, nil
	case phase == virtv1.MigrationPending && target != nil:
		return virtv1.MigrationScheduling, nil
	case phase == virtv1.MigrationPending && mayStart(w, m, vmi):
		return k.createTarget(ctx, w, m, vmi)
	case phase == virtv1.MigrationScheduling && podRuns(target):
		return virtv1.MigrationScheduled, nil
	case phase == virtv1.MigrationScheduling && timedOut(m, target):
		return phase, k.deleteOnce(ctx, target)
	case phase == virtv1.MigrationScheduled && state == nil:
		return virtv1.MigrationPreparingTarget, k.handOff(ctx, w, m, vmi)
	case state == nil:
		return phase, nil
	case phase == virtv1.MigrationScheduled:
		return virtv1.MigrationPreparingTarget, nil
	case phase == virtv1.MigrationPreparingTarget && state.TargetNodeAddress != "":
		return virtv1.MigrationTargetReady, nil
	case phase == virtv1.MigrationTargetReady && state.StartTimestamp != nil:
		return virtv1.MigrationRunning, nil
	case phase == virtv1.MigrationRunning && state.Completed:
		return virtv1.MigrationSucceeded, nil
	// Once virt-handler has it, a migration can be cancelled only while it copies.
	case phase == virtv1.MigrationRunning && cancelled && !state.AbortRequested:
		return phase, updateVMI(ctx, k.client, vmi, func(vmi *instance) { vmi.Status.MigrationState.AbortRequested = true })
	}
	return phase, nil
}

func (k *standIn) enterPhase(ctx context.Context, m *migration, vmi *instance, phase virtv1.VirtualMachineInstanceMigrationPhase) error {
	m.Status.Phase, m.Status.Conditions = phase, nil
	m.Status.PhaseTransitionTimestamps = append(m.Status.PhaseTransitionTimestamps,
		virtv1.VirtualMachineInstanceMigrationPhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
	if m.IsFinal() {
		m.Status.MigrationState = stateOf(m, vmi).DeepCopy()
	}
	return k.client.Status().Update(ctx, m)
}

// createTarget leaves the migration Pending if its pod is refused. Only a quota's refusal shows in the status.
func (k *standIn) createTarget(ctx context.Context, w *world, m *migration, vmi *instance) (virtv1.VirtualMachineInstanceMigrationPhase, error) {
	target := fixture.MigrationTarget(vmi, m, w.activePod(vmi), w.node(vmi.Status.NodeName))
	fixture.Size(target, vmi, configurationIn(w.kubeVirts).DeveloperConfiguration)
	err := k.createWithBackoff(ctx, m.UID, target)
	switch {
	case err == nil:
		w.pods.Items = append(w.pods.Items, *target)
		return virtv1.MigrationScheduling, nil
	case strings.Contains(err.Error(), "exceeded quota") && len(m.Status.Conditions) == 0:
		m.Status.Conditions = []virtv1.VirtualMachineInstanceMigrationCondition{{
			Type: virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota, Status: corev1.ConditionTrue, LastProbeTime: metav1.Now(),
		}}
		return virtv1.MigrationPending, k.client.Status().Update(ctx, m)
	}
	return virtv1.MigrationPending, err
}

func timedOut(m *migration, target *corev1.Pod) bool {
	outlasts := func(annotation string, timeout time.Duration) bool {
		if seconds, err := strconv.Atoi(m.Annotations[annotation]); err == nil {
			timeout = time.Duration(seconds) * time.Second
		}
		return time.Since(target.CreationTimestamp.Time) >= timeout
	}
	unschedulable := podCondition(target, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable
	return unschedulable && outlasts(virtv1.MigrationUnschedulablePodTimeoutSecondsAnnotation, unschedulableTimeout) ||
		outlasts(virtv1.MigrationPendingPodTimeoutSecondsAnnotation, pendingTimeout)
}

func (k *standIn) handOff(ctx context.Context, w *world, m *migration, vmi *instance) error {
	source, target := w.activePod(vmi), w.targetPod(m)
	return updateVMI(ctx, k.client, vmi, func(vmi *instance) {
		metav1.SetMetaDataLabel(&vmi.ObjectMeta, virtv1.MigrationTargetNodeNameLabel, target.Spec.NodeName)
		vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
			MigrationUID: m.UID, SourceNode: vmi.Status.NodeName, TargetNode: target.Spec.NodeName, TargetPod: target.Name,
		}
		if source != nil {
			vmi.Status.MigrationState.SourcePod = source.Name
		}
	})
}

func (k *standIn) failOnVMI(ctx context.Context, m *migration, vmi *instance) error {
	if state := stateOf(m, vmi); state == nil || state.Completed {
		return nil
	}
	return updateVMI(ctx, k.client, vmi, func(vmi *instance) { failMigrationState(vmi.Status.MigrationState, "Target pod is down") })
}

// retire releases a finished migration, and deletes it once its VMI has enough newer ones.
func (k *standIn) retire(ctx context.Context, w *world, m *migration, vmi *instance) error {
	if controllerutil.ContainsFinalizer(m, virtv1.VirtualMachineInstanceMigrationFinalizer) {
		controllerutil.RemoveFinalizer(m, virtv1.VirtualMachineInstanceMigrationFinalizer)
		return k.client.Update(ctx, m)
	}
	newer := 0
	for _, other := range w.migrationsOf(vmi) {
		if other.IsFinal() && m.CreationTimestamp.Before(&other.CreationTimestamp) {
			newer++
		}
	}
	if newer < retainedMigrations {
		return nil
	}
	return k.deleteOnce(ctx, m)
}
