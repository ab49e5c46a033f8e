package plan

import (
	"cmp"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Eviction judges the eviction of a running VMI that another strategy wants, by the rules for failback's own moves.
// The move has no target, since the scheduler picks one. The snapshot must be whole.
func Eviction(s *snapshot.Snapshot, now time.Time, vmi snapshot.Name) Plan {
	d := NewDrainer(s, now, nil)
	found := s.Workloads(func(w *snapshot.Workload) bool { return w.VMI != nil && snapshot.NameOf(w) == vmi })
	if len(found) == 0 {
		return Plan{}
	}
	w := d.ranker.Of(found[0])
	next, why := d.evictable(w)
	if why != nil {
		return Plan{Skips: []Skip{why.skip(w)}}
	}
	trip := state.Trip{Namespace: w.Namespace, Name: w.Name, From: w.Node, Method: next.method}
	return Plan{Moves: []Move{{Trip: trip, Purpose: state.ForPolicy, Workload: w}}}
}

func (d *Drainer) evictable(w *home.Workload) (*candidate, *obstacle) {
	if why := first(w, d.optedOut, d.notRunning, d.migrating, busy); why != nil {
		return nil, why
	}
	if why := cmp.Or(d.volumeNotHealthy(w.Claims()), d.outsideWindow()); why != nil {
		return nil, why
	}
	strategy := d.evictionStrategy(w)
	if strategy != virtv1.EvictionStrategyNone && strategy != virtv1.EvictionStrategyExternal && canMigrate(w) {
		return &candidate{w: w, method: state.Migrate}, nil
	}
	if why := d.lacksConsent(w, "an eviction would shut it down"); why != nil {
		return nil, why
	}
	next, why := d.restartBy(w, false)
	if why == nil && d.refuge(next) == "" {
		why = stays(WouldNotReturn, "an eviction would shut it down, and no other node can take it")
	}
	return next, why
}
