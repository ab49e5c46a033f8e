package moves

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// mostAttempts bounds the tries of a move that keeps failing to start. Any other move gets one.
	mostAttempts = 3
	// planLasts is how old a plan may be when one of its moves starts, and how soon a long run learns of another return.
	planLasts = 30 * time.Second
	lingerFor = time.Minute
)

// queue holds the moves of the latest plan that have yet to start, and what this run has learnt about them.
type queue struct {
	moves     []plan.Move
	skipped   int
	skips     []state.Skip
	plannedAt time.Time
	// overtaken says that a move has started or ended since the plan.
	overtaken bool
	// awaitsPods says that some VM of the plan can move once a pod has left, and endedAt when this run last saw a move end.
	awaitsPods bool
	endedAt    time.Time
	// attempts counts the tries for each workload.
	attempts map[types.UID]int
	// reached and missed hold the targets where a move has succeeded, or failed.
	reached, missed sets.Set[string]
	// restartCameBack says that a restart has succeeded, and restartStuck that one in flight cannot get its pod.
	restartCameBack, restartStuck bool
}

func newQueue() queue {
	return queue{attempts: map[types.UID]int{}, reached: sets.New[string](), missed: sets.New[string]()}
}

func (q queue) clone() queue {
	q.moves, q.attempts, q.reached, q.missed = slices.Clone(q.moves), maps.Clone(q.attempts), q.reached.Clone(), q.missed.Clone()
	return q
}

func (r *Run) replan() []action.Action {
	r.stage, r.queue.moves, r.next, r.queue.overtaken = planning, nil, plan.Move{}, true
	return []action.Action{action.ReadCluster{Request: r.record.Request}}
}

// Options returns the options of the plans that a run makes.
func Options(s *snapshot.Snapshot, trigger state.Trigger, asked state.Request) plan.Options {
	switch trigger {
	case state.TriggerManual:
		return plan.Options{Request: asked}
	case state.TriggerReturn:
		return plan.Triggered(s)
	default:
		return plan.Options{Triggers: func(string) bool { return false }}
	}
}

func (r *Run) options(s *snapshot.Snapshot) plan.Options {
	options := Options(s, r.record.Trigger, r.record.Request)
	options.Avoid = r.queue.missed
	return options
}

func (r *Run) afterPlan(seen action.Observed, now time.Time) []action.Action {
	s := returns.CaughtUp(seen.Cluster)
	if err := r.heed(s, false); err != nil {
		return r.finish(err, now)
	}
	p := plan.Make(s, now, r.options(s))
	// Not when the reads began: a slow plan would be old at once.
	r.queue.moves, r.queue.skipped, r.queue.plannedAt, r.queue.overtaken = p.Moves, len(p.Skips), now, false
	r.queue.skips, r.queue.awaitsPods = p.FirstSkips(), slices.ContainsFunc(p.Skips, func(skip plan.Skip) bool {
		return skip.Passing || skip.Reason == plan.Migrating && r.record.Request.Evacuate != ""
	})
	r.noteReturned(p.Moves)
	if r.record.Mode != config.Report { // Each later step of a route is proved afresh.
		r.queue.moves = slices.DeleteFunc(slices.Clone(p.Moves), func(move plan.Move) bool { return move.Step > 1 })
	}
	// The first VM to a node decides whether others follow, so one that failed before goes last.
	failedBefore := func(move plan.Move) int {
		if s.HistoryOf(move.Workload).Failed {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(r.queue.moves, func(a, b plan.Move) int { return failedBefore(a) - failedBefore(b) })
	for name, migration := range s.Migrations {
		if r.takesASlot(migration, now) && s.State.Moving(migration.Name) == nil {
			r.unlisted.Insert(name)
		}
	}
	if len(s.State.InFlight) > 0 {
		return append(p.Logs(), r.readMoves())
	}
	return append(p.Logs(), r.choose(seen.State, now)...)
}

func (r *Run) noteReturned(moves []plan.Move) {
	for _, move := range moves {
		if move.Purpose == state.ForHome && r.record.Trigger == state.TriggerReturn && len(r.record.Returned) < state.MostNamed && !slices.Contains(r.record.Returned, move.To) {
			r.record.Returned = append(slices.Clip(r.record.Returned), move.To)
		}
	}
}

// first returns the first move that may start beside those in flight.
func (q *queue) first(st *state.State) (plan.Move, bool) {
	for _, move := range q.moves {
		givenUp := q.missed.Has(move.To) || q.attempts[move.Workload.UID] >= mostAttempts
		if !givenUp && !q.blocked(outline(move), st) {
			return move, true
		}
	}
	return plan.Move{}, false
}

// blocked reports whether a move must wait for one in flight. A node gets one VM until one has arrived, and a
// run restarts one VM until one has come back.
func (q *queue) blocked(next state.Move, st *state.State) bool {
	return slices.ContainsFunc(st.InFlight, func(other state.Move) bool {
		unprovenTarget := other.To == next.To && !q.reached.Has(next.To)
		bothRestarts := other.Method == state.Restart && next.Method == state.Restart
		return other.Excludes(next) || unprovenTarget || bothRestarts && (!q.restartCameBack || q.restartStuck)
	})
}

// outdated reports whether the plan must be made again before the move starts. A recheck reads the pods of
// two nodes, which is too little for a move that depends on all others.
func (q *queue) outdated(move plan.Move, now time.Time) bool {
	return now.Sub(q.plannedAt) > planLasts || move.Footprint.Alone && q.overtaken
}

// worthRefreshing reports whether to plan now, while every slot is taken, so that no free slot has to wait for that.
func (q *queue) worthRefreshing(now time.Time) bool {
	return len(q.moves) > 0 && now.Sub(q.plannedAt) > planLasts*2/3
}

func (q *queue) remove(move plan.Move) {
	q.attempts[move.Workload.UID]++
	q.moves = slices.DeleteFunc(q.moves, func(other plan.Move) bool { return other.Workload == move.Workload })
	q.overtaken = true
}

func (q *queue) putLast(move plan.Move) {
	q.moves = append(slices.DeleteFunc(q.moves, func(other plan.Move) bool { return other.Workload == move.Workload }), move)
}

// worthLingering reports whether to wait for a migration's source pod, which holds its room for some seconds more.
func (q *queue) worthLingering(startedAt, now time.Time) bool {
	return q.awaitsPods && now.Sub(cmp.Or(q.endedAt, startedAt)) < lingerFor
}

func (q *queue) note(move state.Move, result state.Result, now time.Time) {
	q.overtaken, q.endedAt = true, now
	if move.Alone { // No move that was planned beside it can count on that plan.
		q.plannedAt = time.Time{}
	}
	if move.Purpose == state.ForRoom && result == state.Succeeded {
		delete(q.attempts, move.UID)
	}
	switch result {
	case state.Succeeded:
		q.reached.Insert(move.To)
		q.restartCameBack = q.restartCameBack || move.Method == state.Restart
	case state.Failed:
		q.missed.Insert(move.To)
		q.restartCameBack = q.restartCameBack && move.Method != state.Restart
		q.plannedAt = time.Time{} // The rest of the plan counted on this move.
	default:
	}
}
