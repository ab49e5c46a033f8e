package bootwatch

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/stamp"
	"vmfailback.io/failback/jobs/state"
)

const (
	backfillEvery = time.Hour
	// backfillSoon is the wait after a failure, and how long a backfill counts as fresh.
	backfillSoon = 5 * time.Minute
)

func scopeDigest(s *snapshot.Snapshot) state.Key { return state.KeyOf(sets.List(s.Scope())...) }

func backfillDue(s *snapshot.Snapshot) bool {
	last := s.State.Backfill
	wait := last.DueAt.Sub(s.TakenAt)
	return wait <= 0 || wait > backfillEvery || last.Scope != scopeDigest(s) // Too long a wait means that the clock went back.
}

// backfill never fails a run: a VM that it missed shows as NotStamped, and the others still move.
func (w *watcher) backfill(ctx context.Context, s *snapshot.Snapshot) {
	if s.SettingsErr != nil && s.State.Scope == nil {
		return // With no scope to go by, it could remove stamps that are wanted.
	}
	w.backfilledAt = time.Now()
	result, err := stamp.Backfill(ctx, w.client, s.Scope())
	next := backfillEvery
	if err != nil {
		next = backfillSoon
		w.log.Error(err, "Backfill left some objects out", "failed", result.Failed)
	}
	w.log.Info("Backfilled", "stamped", result.Stamped, "unstamped", result.Unstamped, "failed", result.Failed)
	done := state.Backfill{DueAt: s.TakenAt.Add(next).UTC().Truncate(time.Second), Scope: scopeDigest(s)}
	if _, err := state.Update(ctx, w.client, func(st *state.State) { st.Backfill = done }); err != nil {
		w.log.Error(err, "Could not record the backfill, so the next tick repeats it")
	}
}
