package sim

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// KubeVirt's defaults.
const (
	parallelPerCluster uint32 = 5
	parallelPerNode    uint32 = 2
	firstBackoff              = 20 * time.Second
	drainTaintKey             = "kubevirt.io/drain"
)

// queueRank puts the migrations that have a target first, to free their slots, and those with no priority last.
func queueRank(m *migration) int {
	switch {
	case m.TargetIsCreated():
		return 0
	case m.Spec.Priority != nil:
		return 1
	}
	return 2
}

// mayStart says whether a Pending migration gets its target pod now.
func mayStart(w *world, m *migration, vmi *instance) bool {
	alone := len(w.livePodsOf(vmi)) == 1 && w.activePod(vmi) != nil
	sourceIsKnown := vmi.IsRunning() && vmi.DeletionTimestamp == nil && w.node(vmi.Status.NodeName) != nil
	return alone && sourceIsKnown && hasFreeSlot(w, vmi.Status.NodeName) && !evacuationBacksOff(w, m, vmi)
}

func hasFreeSlot(w *world, source string) bool {
	var inCluster, outbound uint32
	for _, m := range all(w.migrations.Items, func(m *migration) bool { return !m.IsFinal() && w.targetPod(m) != nil }) {
		inCluster++
		if vmi := w.instance(m.Namespace, m.Spec.VMIName); vmi != nil && vmi.Status.NodeName == source {
			outbound++
		}
	}
	limits := ptr.Deref(configurationIn(w.kubeVirts).MigrationConfiguration, virtv1.MigrationConfiguration{})
	return inCluster < ptr.Deref(limits.ParallelMigrationsPerCluster, parallelPerCluster) &&
		outbound < ptr.Deref(limits.ParallelOutboundMigrationsPerNode, parallelPerNode)
}

func isEvacuation(m *migration) bool {
	return metav1.HasAnnotation(m.ObjectMeta, virtv1.EvacuationMigrationAnnotation)
}

// evacuationBacksOff holds an evacuation for a time that doubles with each failure in a row.
func evacuationBacksOff(w *world, m *migration, vmi *instance) bool {
	if !isEvacuation(m) {
		return false
	}
	earlier := slices.DeleteFunc(w.migrationsOf(vmi), func(other *migration) bool { return !other.IsFinal() || !isEvacuation(other) })
	slices.SortFunc(earlier, func(a, b *migration) int { return endOf(b).Compare(endOf(a)) })
	failures := 0
	for failures < len(earlier) && earlier[failures].Status.Phase == virtv1.MigrationFailed {
		failures++
	}
	return failures > 0 && time.Since(endOf(earlier[0])) < firstBackoff<<(failures-1)
}

func endOf(m *migration) time.Time {
	transitions := m.Status.PhaseTransitionTimestamps
	if len(transitions) == 0 {
		return m.CreationTimestamp.Time
	}
	return transitions[len(transitions)-1].PhaseTransitionTimestamp.Time
}

func drainedByTaint(w *world, vmi *instance) bool {
	config := ptr.Deref(configurationIn(w.kubeVirts).MigrationConfiguration, virtv1.MigrationConfiguration{})
	drain := &corev1.Taint{Key: ptr.Deref(config.NodeDrainTaintKey, drainTaintKey), Effect: corev1.TaintEffectNoSchedule}
	node := w.node(vmi.Status.NodeName)
	migrates := ptr.Deref(vmi.Spec.EvictionStrategy, virtv1.EvictionStrategyNone) != virtv1.EvictionStrategyNone
	return migrates && node != nil && first(node.Spec.Taints, drain.MatchTaint) != nil
}

// evacuate queues a migration for a VMI that an eviction has marked, or whose node has the drain taint. It cannot name a destination.
func (k *standIn) evacuate(ctx context.Context, w *world, vmi *instance) error {
	marked := (vmi.IsMarkedForEviction() || drainedByTaint(w, vmi)) && vmi.IsRunning() && vmi.DeletionTimestamp == nil
	if !marked || !vmi.IsMigratable() || ptr.Deref(vmi.Spec.EvictionStrategy, "") == virtv1.EvictionStrategyExternal {
		return nil
	}
	underWay := slices.ContainsFunc(w.migrationsOf(vmi), func(m *migration) bool { return !m.IsFinal() })
	if underWay || len(w.livePodsOf(vmi)) > 1 {
		return nil
	}
	return k.client.Create(ctx, &migration{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vmi.Namespace, GenerateName: "kubevirt-evacuation-",
			Annotations: map[string]string{virtv1.EvacuationMigrationAnnotation: vmi.Status.NodeName},
		},
		Spec: virtv1.VirtualMachineInstanceMigrationSpec{VMIName: vmi.Name, Priority: new(virtv1.PrioritySystemCritical)},
	})
}
