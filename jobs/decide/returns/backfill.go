package returns

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	backfillEvery = time.Hour
	// backfillSoon is the wait after a failure, and the least between two that a plan asks for.
	backfillSoon = 5 * time.Minute
)

func scopeDigest(s *snapshot.Snapshot) state.Key { return state.KeyOf(sets.List(s.Scope())...) }

func backfillDue(s *snapshot.Snapshot) bool {
	last := s.State.Backfill
	wait := last.DueAt.Sub(s.TakenAt)
	clockWentBack := wait > backfillEvery
	return wait <= 0 || clockWentBack || last.Scope != scopeDigest(s)
}

func backfilledLately(s *snapshot.Snapshot, now time.Time) bool {
	return now.Sub(s.State.Backfill.RanAt).Abs() < backfillSoon
}

func (t *Tick) startBackfill(s *snapshot.Snapshot, now time.Time) []action.Action {
	record := s.State.Backfill
	record.RanAt, record.Scope = state.Stamp(now), scopeDigest(s)
	t.stage, t.backfill, t.planWanted = backfilling, &record, true
	return []action.Action{action.Backfill{Scope: s.Scope()}}
}

// afterBackfill goes on even after a failure: a VM that was missed shows as NotStamped, and the others still move.
func (t *Tick) afterBackfill(seen action.Observed, now time.Time) []action.Action {
	record := *t.backfill
	record.RanAt, record.DueAt = state.Stamp(now), state.Stamp(now.Add(backfillEvery))
	record.Refused = seen.StampsRefused
	if seen.BackfillFailed {
		record.DueAt = state.Stamp(now.Add(backfillSoon))
	}
	t.backfill = &record
	return t.look(now)
}
