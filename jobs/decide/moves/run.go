// Package moves is one run of the Job as a pure state machine: plan, check a move again, store it, start it,
// see it home, repeat. Since a move is stored before it starts, any later run can see it to its end.
// docs/architecture.md has the diagram.
package moves

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

const (
	// outageFor is how long the API server may be away. A refusal gets less: just after a restart,
	// the server refuses what it will allow once it has read its RBAC rules.
	outageFor  = 2 * time.Minute
	refusedFor = 10 * time.Second
)

// stage says what a run has last asked for.
type stage int

const (
	starting stage = iota
	planning
	rechecking
	storing
	requesting
	following
	recording
	finishing
)

// Run is what the Job remembers between steps. None of it is needed after a crash.
type Run struct {
	record state.Run
	stage  stage
	// settings are the latest good ones, or zero, and deadline is when Kubernetes will kill the Job.
	settings config.Settings
	deadline time.Time
	// closed says that no further move may start. fault is the cause, if that fails the run.
	closed bool
	fault  error
	// workingAt is when the API server last answered well, and writesFailingSince is set while only reads work.
	workingAt, writesFailingSince time.Time
	// refusingSince is when the API server began to refuse, which may be long after it stopped working.
	refusingSince time.Time

	queue queue
	// next is the move that is being checked, and then started.
	next    plan.Move
	started state.Move
	// requests holds what this run knows of the moves that it has stored, by ID.
	requests map[string]request
	// refusedSince says for each move when its next pod was last not seen to be refused.
	refusedSince map[string]time.Time
	// unlisted holds unfinished migrations of ours that the state does not list. They still take a slot.
	unlisted sets.Set[snapshot.Name]
	// firstFailure describes the first move that failed, and firstRefusal the first that was refused for good.
	firstFailure, firstRefusal string
}

// NewRun returns a run that has done nothing yet. jobUID is empty outside a Job.
func NewRun(self names.Identity, jobUID types.UID, trigger state.Trigger, asked state.Request, now time.Time) Run {
	return Run{
		record:    state.Run{Identity: self, JobUID: jobUID, Trigger: trigger, Request: asked, By: asked.By, StartedAt: state.Stamp(now)},
		workingAt: now, queue: newQueue(), requests: map[string]request{}, refusedSince: map[string]time.Time{},
		unlisted: sets.New[snapshot.Name](),
	}
}

// Step returns what the run remembers next, and what to do. It changes none of its arguments.
func Step(r Run, seen action.Observed, now time.Time) (Run, []action.Action) {
	r.queue, r.requests, r.unlisted = r.queue.clone(), maps.Clone(r.requests), r.unlisted.Clone()
	r.refusedSince = maps.Clone(r.refusedSince)
	actions := r.step(seen, now)
	return r, actions
}

// Stop is the step of a run that has been told to stop.
func Stop(r Run, now time.Time) (Run, []action.Action) {
	actions := r.finish(errors.New("the run was told to stop; the next one takes over the moves in flight"), now)
	return r, actions
}

func (r *Run) step(seen action.Observed, now time.Time) []action.Action {
	if r.stage == requesting {
		return r.afterRequest(seen)
	}
	if seen.Err != nil {
		return r.afterError(seen.Err, now)
	}
	switch r.stage {
	case starting:
		return r.replan()
	case planning:
		return r.afterPlan(seen, now)
	case rechecking:
		return r.afterRecheck(seen, now)
	case storing:
		r.workingAt, r.writesFailingSince = now, time.Time{}
		return r.request(seen, now)
	case following:
		return r.follow(seen, now)
	case finishing:
		return r.recordEnd(seen, now)
	default:
		r.workingAt, r.writesFailingSince = now, time.Time{}
		return r.choose(seen.State, now)
	}
}

func (r *Run) afterError(err error, now time.Time) []action.Action {
	failingFor := now.Sub(r.workingAt)
	if r.stage == storing || r.stage == recording {
		r.writesFailingSince = cmp.Or(r.writesFailingSince, now)
		failingFor = max(failingFor, now.Sub(r.writesFailingSince))
	}
	if r.stage == finishing {
		if failingFor > refusedFor || errors.Is(err, state.ErrUnusable) {
			return r.exit(errors.Join(r.fault, err), nil, now)
		}
		return []action.Action{action.Pause(retryAfter(err)), action.ReadState{}}
	}
	refused := objects.Refused(err) && !objects.Raced(err)
	if !refused || r.refusingSince.Before(now.Add(-failingFor)) {
		r.refusingSince = time.Time{}
	}
	if refused {
		r.refusingSince = cmp.Or(r.refusingSince, now)
	}
	lastingRefusal := refused && now.Sub(r.refusingSince) > refusedFor
	if lastingRefusal || failingFor > outageFor || errors.Is(err, state.ErrUnusable) {
		return r.finish(err, now)
	}
	retry := []action.Action{action.Pause(retryAfter(err))}
	if !objects.Raced(err) {
		retry = append([]action.Action{action.Info("Trying again", "error", text.OneLine(err))}, retry...)
	}
	// A read that failed half way leaves the snapshot in no state to be trusted.
	if r.stage == planning || r.stage == rechecking {
		return append(retry, r.replan()...)
	}
	return append(retry, r.readMoves())
}

func retryAfter(err error) time.Duration {
	if objects.Raced(err) {
		return 10 * time.Millisecond
	}
	return time.Second
}

// heed takes note of the settings and the Job in a fresh snapshot. Its error ends the run at once.
func (r *Run) heed(s *snapshot.Snapshot, hasJob bool) error {
	if s.StateErr != nil {
		return s.StateErr
	}
	if hasJob && r.record.JobUID != "" {
		if !s.Job.Active() || s.Job.UID != r.record.JobUID {
			return errors.New("the Job has been replaced, so this run leaves the rest to the new one")
		}
		r.deadline = s.Job.Deadline()
	}
	if r.record.JobUID != "" && s.State.CancelledJob == r.record.JobUID {
		r.closed, r.record.Cancelled = true, true
	}
	r.record.Mode = cmp.Or(r.record.Mode, s.Settings.Mode)
	if s.SettingsErr == nil { // A typo must not time out a healthy move.
		r.settings = s.Settings
	}
	if !r.closed && (s.SettingsErr != nil || s.Settings.Mode != config.Active) {
		r.closed, r.fault = true, s.SettingsErr
	}
	return nil
}

// timeLeft reports whether the Job will live for that long, and for a margin in which to record the end.
func (r *Run) timeLeft(needed time.Duration, now time.Time) bool {
	const margin = time.Minute
	return r.deadline.IsZero() || now.Add(needed+margin).Before(r.deadline)
}

// choose decides what comes next, once all that is known has been stored.
func (r *Run) choose(st *state.State, now time.Time) []action.Action {
	r.closed = r.closed || !r.timeLeft(r.settings.MoveTimeout+cancelWithin, now)
	inFlight := len(st.InFlight) > 0
	if r.closed {
		if inFlight && r.timeLeft(0, now) {
			return r.wait(st, now)
		}
		return r.finish(nil, now)
	}
	slotFree := len(st.InFlight)+len(r.unlisted) < r.settings.MaxParallel
	move, found := r.queue.first(st)
	switch {
	case !found && !inFlight && !r.queue.overtaken && r.queue.worthLingering(r.record.StartedAt, now):
		return append([]action.Action{action.Pause(time.Second)}, r.replan()...)
	case !found && !inFlight && !r.queue.overtaken:
		return r.finish(nil, now)
	case !found && !inFlight, slotFree && r.queue.outdated(move, now):
		return r.replan()
	case slotFree && found:
		return r.recheck(move)
	case !slotFree && r.stage == recording && r.queue.worthRefreshing(now):
		return r.replan()
	}
	return r.wait(st, now)
}

// wait is short while moves are young, since many take only seconds. A migration's end cuts it short.
func (r *Run) wait(st *state.State, now time.Time) []action.Action {
	const shortestForRestart, shortest, longest = 100 * time.Millisecond, 2 * time.Second, 10 * time.Second
	interval := shortest
	for i, move := range st.InFlight {
		tenth := now.Sub(cmp.Or(move.CancelledAt, move.StartedAt)) / 10
		if move.Method == state.Migrate {
			tenth = max(tenth, shortest)
		}
		if i == 0 || tenth < interval {
			interval = min(max(tenth, shortestForRestart), longest)
		}
	}
	return []action.Action{action.Wait{Longest: interval}, r.readMoves()}
}

func (r *Run) readMoves() action.Action {
	r.stage = following
	return action.ReadMoves{Migrations: r.unlisted}
}

// save stores a changed state. The other actions follow only if that succeeds.
func (r *Run) save(st *state.State, then ...action.Action) []action.Action {
	r.stage = recording
	return append([]action.Action{action.Save{State: st}}, then...)
}
