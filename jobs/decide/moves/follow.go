package moves

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// progress is what the cluster shows of a move. The zero value means that there is nothing new.
type progress struct {
	// started says that the cluster shows the move.
	started bool
	// excused says that it is queued, copying or shutting down, which the default moveTimeout does not count.
	excused bool
	// giveUp is why a migration is no longer worth waiting for, and givesWay says that this is no failure.
	giveUp   string
	givesWay bool
	// cancel is a migration to delete.
	cancel *virtv1.VirtualMachineInstanceMigration
	// result is set once the move has ended.
	result  state.Result
	message string
	// refused says that it did not start because the cluster said no.
	refused bool
	// guest is set for a restart.
	guest *recovery.Guest
}

func (p progress) ends(result state.Result, message string) progress {
	p.result, p.message = result, message
	return p
}

// follow judges every move in flight, whichever run began it, and stores what has changed before it acts on that.
func (r *Run) follow(seen action.Observed, now time.Time) []action.Action {
	s := seen.Moves
	if err := r.heed(s, true); err != nil {
		return r.finish(err, now)
	}
	maps.DeleteFunc(r.unlisted, func(name snapshot.Name, _ sets.Empty) bool { return !r.takesASlot(s.Migrations[name], now) })
	st := seen.State.Clone()
	var then []action.Action
	r.queue.restartStuck = false
	for _, move := range seen.State.InFlight {
		judge := r.judgeMigration
		if move.Method == state.Restart {
			judge = r.judgeRestart
		}
		then = append(then, r.apply(st, move, judge(s, move, now), s, now)...)
	}
	if len(then) > 0 {
		return r.save(st, then...)
	}
	r.workingAt = now
	return r.choose(st, now)
}

// takesASlot reports whether a migration is ours and unfinished. One that ignores its delete, or is very old, must not keep other VMs waiting.
func (r *Run) takesASlot(migration *virtv1.VirtualMachineInstanceMigration, now time.Time) bool {
	if migration == nil || !objects.IsOurs(migration) || migration.IsFinal() {
		return false
	}
	abandoned := migration.DeletionTimestamp != nil && now.Sub(migration.DeletionTimestamp.Time) > cancelWithin
	return !abandoned && now.Sub(migration.CreationTimestamp.Time) <= 2*r.settings.MoveTimeout
}

func (r *Run) apply(st *state.State, move state.Move, p progress, s *snapshot.Snapshot, now time.Time) (then []action.Action) {
	if p.started && move.Phase == state.Stored {
		then = begin(st, move, s)
	}
	if p.excused && p.giveUp == "" && move.Unexcused(now) >= state.ExcuseEvery {
		st.Moving(move.ID).ExcusedAt = state.Stamp(now)
		then = append(then, action.Log{Verbosity: 1, Message: "A move is slow, but under way", Values: move.LogValues()})
	}
	if p.giveUp != "" {
		stored := st.Moving(move.ID)
		stored.Phase, stored.CancelledAt, stored.CancelReason = state.Cancelling, state.Stamp(now), p.giveUp
		stored.Withdrawn = p.givesWay
	}
	if p.givesWay && p.refused { // The planner may not know what the scheduler does, and would try again at once.
		st.NoteRefusal(move.HistoryID(), p.giveUp, now)
	}
	if p.cancel != nil {
		then = append(then, action.Cancel{Migration: snapshot.NameOf(p.cancel), UID: p.cancel.UID})
	}
	if p.guest != nil && p.guest.Stuck && p.result == "" {
		r.queue.restartStuck = true
	}
	if p.result != "" {
		then = append(then, r.end(st, move, p, s, now)...)
	}
	return then
}

func (r *Run) end(st *state.State, move state.Move, p progress, s *snapshot.Snapshot, now time.Time) []action.Action {
	st.End(r.record, move, state.Outcome{Trip: move.Trip, Result: p.result, Message: p.message}, now)
	r.queue.note(move, p.result, now)
	if p.result == state.Failed {
		r.firstFailure = cmp.Or(r.firstFailure, move.VM()+": "+p.message)
	}
	if migration := (snapshot.Name{Namespace: move.Namespace, Name: move.ID}); r.takesASlot(s.Migrations[migration], now) {
		r.unlisted.Insert(migration)
	}
	then := []action.Action{action.Info("A move has ended", append(move.LogValues(), "result", p.result, "detail", p.message)...)}
	switch {
	case p.refused:
		r.queue.attempts[move.UID] = mostAttempts
		st.NoteRefusal(move.HistoryID(), p.message, now)
	case move.Purpose == state.ForPolicy, move.Purpose != state.ForHome && p.result == state.Succeeded:
	case p.result == state.Succeeded:
		message := fmt.Sprintf("%s is home on %s (%s from %s).", move.VM(), move.To, move.Method, move.From)
		if move.Lesser {
			message = fmt.Sprintf("%s has moved to %s, the best of its choices that could take it (%s from %s).", move.VM(), move.To, move.Method, move.From)
		}
		then = append(then, announce(move, s, objects.Event{Reason: "MovedHome", Message: message}))
	case p.result == state.Failed:
		message := fmt.Sprintf("%s did not get to %s (%s): %s.", move.VM(), move.To, move.Method, p.message)
		then = append(then, announce(move, s, objects.Event{Warning: true, Reason: "MoveFailed", Message: message}))
	}
	if p.result == state.Succeeded && move.ByRequest {
		st.PutOnProbation(move, now)
	}
	if p.result == state.Failed && p.guest != nil && p.guest.Stage == recovery.Down {
		st.MarkDown(move)
		then = append(then, action.Emit{Events: []objects.Event{p.guest.Halt()}})
	}
	return then
}

// knownStarted reports whether the move has started, whatever the cluster shows now.
func (r *Run) knownStarted(move state.Move) bool {
	own := r.requests[move.ID]
	return move.Phase == state.Started || move.Phase == state.Cancelling || own.sent && own.err == nil
}

// judgeUnseen judges a move of which the cluster shows no sign. No VM has been touched, so it never counts as failed.
func (r *Run) judgeUnseen(move state.Move, now time.Time) progress {
	own, isOwn := r.requests[move.ID]
	cause := text.OneLine(own.err)
	switch {
	case isOwn && !own.sent:
		return progress{}.ends(state.NotStarted, "storing it took too long")
	case errors.Is(own.err, action.ErrLimit):
		r.queue.attempts[move.UID] = mostAttempts
		return progress{}.ends(state.NotStarted, cause)
	case apierrors.IsTooManyRequests(own.err):
		return progress{refused: true}.ends(state.NotStarted, cause)
	case objects.Refused(own.err):
	case now.Sub(move.StartedAt).Abs() < startsWithin:
		return progress{}
	case !isOwn:
		return progress{}.ends(state.NotStarted, "an earlier run stopped before it began this move")
	case r.queue.attempts[move.UID] < mostAttempts:
		return progress{}.ends(state.NotStarted, cause)
	}
	r.firstRefusal = cmp.Or(r.firstRefusal, move.VM()+": "+cause)
	return progress{refused: true}.ends(state.NotStarted, cause)
}

func (r *Run) late(move state.Move, now time.Time) bool {
	if r.settings.MoveTimeoutSet {
		return now.Sub(move.StartedAt) > r.settings.MoveTimeout
	}
	return r.settings.MoveTimeout > 0 && move.Unexcused(now) > r.settings.MoveTimeout
}

// refusedFor returns how long this run has seen a move's next pod refused without a break.
func (r *Run) refusedFor(move state.Move, refused bool, now time.Time) time.Duration {
	if _, seen := r.refusedSince[move.ID]; !seen || !refused {
		r.refusedSince[move.ID] = now
	}
	return now.Sub(r.refusedSince[move.ID])
}
