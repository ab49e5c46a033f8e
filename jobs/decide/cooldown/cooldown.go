// Package cooldown says whether a VM is migrating, and how long it must rest after a move. The
// planner and the KubevirtMigrationAware plugin share it.
package cooldown

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Past is what is known of a workload's moves.
type Past struct {
	// VMI is nil for a plain pod.
	VMI        *virtv1.VirtualMachineInstance
	Migrations []*virtv1.VirtualMachineInstanceMigration
	History    state.History
	Created    time.Time
	// Replica says that History is shared with the other replicas of an owner.
	Replica bool
	// Forced, if set, says which migrations were no churn, by their source node and start. Those do not count.
	Forced func(source string, began time.Time) bool
}

func (p Past) forced(source string, began *metav1.Time) bool {
	if began == nil {
		return false
	}
	return p.History.Detours.Cover(began.Time) || p.Forced != nil && source != "" && p.Forced(source, began.Time)
}

// counts reports whether a migration has ended, and was any strain. One that someone cancelled was none, nor one that failed
// before it copied. If that was a failure of ours, the history has it.
func counts(s *virtv1.VirtualMachineInstanceMigrationState) bool {
	if s == nil || s.EndTimestamp == nil {
		return false
	}
	copied := s.StartTimestamp != nil && !s.StartTimestamp.Equal(s.EndTimestamp)
	return !s.Failed || copied && !s.AbortRequested
}

func sourceOf(migration *virtv1.VirtualMachineInstanceMigration) string {
	status := ptr.Deref(migration.Status.MigrationState, virtv1.VirtualMachineInstanceMigrationState{})
	return cmp.Or(status.SourceNode, migration.Annotations[virtv1.EvacuationMigrationAnnotation])
}

// Migrating describes a migration that is queued or under way, or returns "".
func (p Past) Migrating() string {
	for _, migration := range p.Migrations {
		if !migration.IsFinal() {
			return "migration " + migration.Name + " has not finished"
		}
	}
	if p.VMI == nil {
		return ""
	}
	if s := p.VMI.Status.MigrationState; s != nil && s.StartTimestamp != nil && s.EndTimestamp == nil && !s.Completed && !s.Failed {
		return "a migration is under way"
	}
	if p.VMI.Status.EvacuationNodeName != "" {
		return "KubeVirt is evacuating it from " + p.VMI.Status.EvacuationNodeName
	}
	return ""
}

// Rest is a cooldown. The zero value means that the workload has not moved.
type Rest struct {
	Until  time.Time
	Length time.Duration
}

// Rest returns the cooldown after the latest move, failed ones included:
// min(Max, max(Base, the last migration's duration) × 2^(n−1)) for n moves within the window.
func (p Past) Rest(backoff config.Backoff, now time.Time) Rest {
	history := p.History.Settled(p.Created)
	if p.Replica && history.Spares(p.Created) {
		history = state.History{}
	}
	last, length := history.Last(), backoff.Base
	if p.VMI != nil {
		if s := p.VMI.Status.MigrationState; counts(s) && !p.forced(s.SourceNode, s.StartTimestamp) {
			last = later(last, s.EndTimestamp.Time)
			if s.StartTimestamp != nil {
				length = max(length, s.EndTimestamp.Sub(s.StartTimestamp.Time))
			}
		}
	}
	recent := func(t time.Time) bool { return now.Sub(t) <= backoff.Window }
	var remembered, ours, others int
	for _, end := range history.Ends {
		if recent(time.Unix(end, 0)) {
			remembered++
		}
	}
	for _, migration := range p.Migrations {
		cancelled := migration.Status.Phase == virtv1.MigrationFailed && migration.DeletionTimestamp != nil
		if !migration.IsFinal() || cancelled || p.forced(sourceOf(migration), &migration.CreationTimestamp) {
			continue
		}
		end := EndOf(migration)
		switch last = later(last, end); {
		case migration.Status.Phase != virtv1.MigrationSucceeded || !recent(end):
		case objects.IsOurs(migration):
			ours++
		default:
			others++
		}
	}
	if last.IsZero() || objects.InTheFuture(last, now) {
		return Rest{}
	}
	// Our own migrations are in both records, and either may have lost some.
	for n := others + max(ours, remembered); n > 1 && length < backoff.Max; n-- {
		length *= 2
	}
	length = min(length, backoff.Max)
	return Rest{Until: last.Add(length), Length: length}
}

// EndOf returns when a finished migration ended, as near as its status says.
func EndOf(migration *virtv1.VirtualMachineInstanceMigration) time.Time {
	if s := migration.Status.MigrationState; s != nil && s.EndTimestamp != nil {
		return s.EndTimestamp.Time
	}
	end := migration.CreationTimestamp.Time
	for _, transition := range migration.Status.PhaseTransitionTimestamps {
		end = later(end, transition.PhaseTransitionTimestamp.Time)
	}
	return end
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
