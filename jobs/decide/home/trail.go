package home

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Trail says how a VMI came to its node.
type Trail struct {
	// Node and Instance are what a fresh read found. If a view says otherwise, the view is stale.
	Node     string
	Instance state.Key
	// Hops are the migrations that lead there without a gap, oldest first.
	Hops []Hop
	// PlacedAt is when it first had a node, if it says.
	PlacedAt time.Time
	// Affinity is the one that says where its home is.
	Affinity *corev1.Affinity
}

// Hop is a migration that has succeeded.
type Hop struct {
	From, To string
	// At is when it was asked for.
	At time.Time
	By Asker
}

// Asker is who wanted a migration.
type Asker int

// The askers. KubeVirt's own ends are an update, a hotplug or storage.
const (
	Someone Asker = iota
	AnEviction
	Failback
	KubeVirt
)

// AskerOf reads that off a migration.
func AskerOf(m *virtv1.VirtualMachineInstanceMigration) Asker {
	switch {
	case objects.IsOurs(m):
		return Failback
	case metav1.HasAnnotation(m.ObjectMeta, virtv1.WorkloadUpdateMigrationAnnotation), metav1.HasLabel(m.ObjectMeta, virtv1.VolumesUpdateMigration):
		return KubeVirt
	case metav1.HasAnnotation(m.ObjectMeta, virtv1.EvacuationMigrationAnnotation):
		return AnEviction
	}
	return Someone
}

// TrailOf reads a workload that has its migrations.
func TrailOf(w *snapshot.Workload) Trail {
	trail := Trail{Node: w.Node, Instance: VMIOf(w).Instance, Affinity: Affinity(w)}
	for _, transition := range w.VMI.Status.PhaseTransitionTimestamps {
		if transition.Phase == virtv1.Scheduled {
			trail.PlacedAt = transition.PhaseTransitionTimestamp.UTC()
		}
	}
	reached := w.Node
	for _, m := range slices.Backward(w.Migrations) {
		route, done := m.Status.MigrationState, m.Status.Phase == virtv1.MigrationSucceeded
		// A VMI shows its new node a moment before the migration says that it has succeeded.
		if latest := w.VMI.Status.MigrationState; latest != nil && latest.MigrationUID == m.UID && latest.TargetNode == w.Node && !latest.Failed {
			route, done = latest, true
		}
		if !done {
			continue
		}
		if route == nil || route.TargetNode != reached {
			break
		}
		trail.Hops, reached = slices.Insert(trail.Hops, 0, Hop{route.SourceNode, reached, m.CreationTimestamp.UTC(), AskerOf(m)}), route.SourceNode
	}
	return trail
}

// sinceLastAt returns the hops after its latest arrival on a node. KubeVirt keeps old migrations for months.
func (t Trail) sinceLastAt(node string) []Hop {
	for i, hop := range slices.Backward(t.Hops) {
		if hop.To == node {
			return t.Hops[i+1:]
		}
	}
	return t.Hops
}

// isNews reports whether a hop is later than the absence on record, if there is one, and than the home itself.
func (h Hop) isNews(away *homes.Absence, change homes.Change) bool {
	return h.From != "" && !h.At.Before(change.Since) && (away == nil || h.At.After(away.Since))
}

// lastOff returns the latest hop from a node, or the zero value.
func (t Trail) lastOff(node string) Hop {
	for _, hop := range slices.Backward(t.Hops) {
		if hop.From == node {
			return hop
		}
	}
	return Hop{}
}

// AwaitsAVerdict reports whether someone has migrated the VM off its remembered home in good times, and the record has
// yet to say what that means.
func (w *Workload) AwaitsAVerdict(st *state.State) bool {
	if w.Memory.Away == nil || w.Memory.Home == nil {
		return false
	}
	hop := TrailOf(w.Workload).lastOff(w.Memory.Home.Name)
	return hop.isNews(w.Memory.Away, w.Memory.Change) && hop.By == Someone && st.Node(hop.From).WellAt(hop.At)
}
