package plan

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// sourceLingers is how long the source of a migration that has succeeded may still be charged to a quota.
const sourceLingers = time.Minute

// quotaFor judges a migration's target pod. If a quota is full only of other migrations, the move can wait its turn.
func (p *planner) quotaFor(next *candidate, ending ...*corev1.Pod) (waitsFor string, why *obstacle) {
	if refused := p.targetWouldBeRefused(next); refused != nil {
		return "", refused
	}
	raisedForMigrations := p.s.Namespaces["harvester-system"] != nil
	if next.method != state.Migrate || len(p.s.Quotas) == 0 || raisedForMigrations {
		return "", nil
	}
	var uncharged []corev1.ResourceList
	underWay := false
	for _, move := range p.s.State.InFlight {
		if move.Namespace != next.Namespace || move.Method != state.Migrate {
			continue
		}
		underWay = true
		if m := p.s.Migrations[snapshot.Name{Namespace: move.Namespace, Name: move.ID}]; m == nil || objects.MigrationIsPending(m) {
			uncharged = append(uncharged, move.Requests)
		}
	}
	quota := fit.OverQuotaBeside(p.s, &next.Pod, uncharged, ending)
	if quota == "" || underWay || p.migratedJustNow(next.Namespace) {
		return quota, nil
	}
	return "", stays(MigrationRefused, "a quota would refuse its target pod: "+quota).
		until("Raise the quota: a migration needs room for a second pod. If another migration holds that room, wait for its end.")
}

func (p *planner) migratedJustNow(namespace string) bool {
	for _, run := range p.s.State.Runs {
		for _, outcome := range run.Outcomes {
			if outcome.Namespace == namespace && outcome.Result == state.Succeeded && p.now.Sub(outcome.EndedAt).Abs() < sourceLingers {
				return true
			}
		}
	}
	return false
}
