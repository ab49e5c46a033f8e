package moves

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// checkLasts is how old a recheck may be when its move is stored, and storedLasts how old the stored move
	// may be when its request is made. A run that was held up for longer starts over.
	checkLasts  = 40 * time.Second
	storedLasts = 10 * time.Second
	// startsWithin is when a stored move of which the cluster shows no sign will never start.
	startsWithin = storedLasts + action.RequestTimeout + 2*time.Second
)

// request is what a run knows of a move that it has stored.
type request struct {
	sent bool
	// err is the answer, once it has been sent.
	err error
}

func (r *Run) recheck(move plan.Move) []action.Action {
	r.stage, r.next = rechecking, move
	// The filters come first, because one of them writes the state.
	actions := []action.Action{action.AskFilters{Pod: snapshot.NameOf(move.Workload.Pod)}}
	if move.Steered {
		actions = append(actions, action.AskWebhook{})
	}
	return append(actions, action.Recheck{Workload: move.Workload, Nodes: sets.New(move.From, move.To)})
}

// afterRecheck plans the one move again on the fresh reads, and stores it if it still holds.
func (r *Run) afterRecheck(seen action.Observed, now time.Time) []action.Action {
	s, queued := returns.CaughtUp(seen.Cluster), r.next
	if err := r.heed(s, true); err != nil {
		return r.finish(err, now)
	}
	if now.Sub(s.TakenAt) > checkLasts {
		return r.afterError(errors.New("the API server answers too slowly to check a move"), now)
	}
	if r.closed || !r.timeLeft(r.settings.MoveTimeout+cancelWithin, now) {
		return r.choose(seen.State, now)
	}
	p := r.planAgain(s, queued, now)
	if len(p.Moves) == 0 || seen.Pod == nil || seen.Pod.UID != p.Moves[0].Workload.Pod.UID {
		r.queue.remove(queued)
		dropped := action.Info("Dropped a move that no longer holds", append(queued.LogValues(), "reasons", plan.Summary(p.Skips))...)
		return append([]action.Action{dropped}, r.choose(seen.State, now)...)
	}

	if p.Moves[0].WaitsFor != "" {
		r.queue.putLast(queued)
		return []action.Action{action.Pause(time.Second), r.readMoves()}
	}
	move, st := Describe(s, p.Moves[0], fmt.Sprint(r.record.Name, len(r.requests)), now), seen.State.Clone()
	if why := veto(seen, queued, move); why != "" {
		r.queue.remove(queued)
		r.queue.attempts[move.UID] = mostAttempts
		st.NoteRefusal(move.HistoryID(), why, now)
		return r.save(st, action.Info("A move may not start", append(move.LogValues(), "why", why)...))
	}
	if r.queue.blocked(move, st) || !st.Claim(move, r.settings.MaxParallel-len(r.unlisted)) {
		// Another run has stored a move, or this one is of another kind than it was planned as.
		r.queue.plannedAt = time.Time{}
		return r.wait(st, now)
	}
	st.Open(r.record)
	r.stage, r.started, r.requests[move.ID] = storing, move, request{}
	return []action.Action{action.Save{State: st}}
}

// planAgain returns a plan with no move but the given one. A route is proved to its end once more.
func (r *Run) planAgain(s *snapshot.Snapshot, queued plan.Move, now time.Time) plan.Plan {
	options := r.options(s)
	if queued.Step == 0 {
		options.Only, options.To = queued.Workload, queued.To
	}
	p := plan.Make(s, now, options)
	p.Moves = slices.DeleteFunc(p.Moves, func(move plan.Move) bool {
		return move.VM() != queued.VM() || move.To != queued.To || move.Step != queued.Step
	})
	return p
}

func veto(seen action.Observed, asked plan.Move, move state.Move) string {
	switch {
	case !seen.Allowed:
		return "the policy's filters forbid it"
	case move.Steered && (!asked.Steered || !seen.Steers):
		return "the webhook, which must steer the new pod to its remembered home, does not answer"
	}
	return ""
}

// outline holds what decides whether two moves may be in flight together.
func outline(planned plan.Move) state.Move {
	move := state.Move{Trip: planned.Trip, Footprint: planned.Footprint, ByRequest: planned.ByRequest, Steered: planned.Steered}
	history, _ := snapshot.HistoryID(planned.Workload)
	move.Key, move.Subject, move.Purpose = history.Key, planned.Workload.Subject(), planned.Purpose
	if vm := planned.Workload.VM; vm != nil && move.Method == state.Restart {
		move.Pool = objects.PoolOf(vm)
	}
	return move
}

// Describe notes all that any run needs to follow a move. The salt keeps its ID apart from others of the same moment.
func Describe(s *snapshot.Snapshot, planned plan.Move, salt string, now time.Time) state.Move {
	w, move := planned.Workload, outline(planned)
	family := w.Family()
	unique := sha256.Sum256(fmt.Append(nil, salt, w.UID, now.UnixNano()))
	move.ID, move.Phase, move.StartedAt = fmt.Sprintf("failback-%x", unique[:6]), state.Stored, state.Stamp(now)
	move.Kind, move.UID, move.Created, move.Pod = w.Kind(), w.UID, w.CreationTimestamp.UTC(), w.Pod.Name
	move.Lesser = w.Ranking.AwayOn(move.To)
	move.Selector = family.Selector
	if target := s.Nodes[move.To]; target != nil {
		move.Weight, move.BootID = w.Ranking.Weight(move.To), target.Status.NodeInfo.BootID
	}
	if move.Method != state.Restart {
		return move
	}
	for _, sibling := range s.Instances(family) {
		if sibling.UID != w.UID && sibling.Live() {
			move.SiblingKeys = append(move.SiblingKeys, state.KeyOf(string(sibling.UID)))
		}
	}
	return move
}

// request starts the move that has just been stored.
func (r *Run) request(seen action.Observed, now time.Time) []action.Action {
	move := r.started
	r.queue.remove(r.next)
	if now.Sub(move.StartedAt) > storedLasts {
		return []action.Action{r.readMoves()}
	}
	r.stage = requesting
	if move.ByRequest {
		return []action.Action{action.Restart{Move: move}}
	}
	if move.Method == state.Restart {
		return []action.Action{action.Evict{Move: move, Pod: seen.Pod}}
	}
	return []action.Action{action.Migrate{Move: move, Hostname: seen.Cluster.Nodes[move.To].Labels[corev1.LabelHostname]}}
}

func (r *Run) afterRequest(seen action.Observed) []action.Action {
	r.requests[r.started.ID] = request{sent: true, err: seen.Err}
	if seen.Err != nil {
		// The request may have got through all the same. Following the move finds out.
		return []action.Action{r.readMoves()}
	}
	st := seen.State.Clone()
	return r.save(st, begin(st, r.started, seen.Cluster)...)
}

// begin records that a move has started, and announces it.
func begin(st *state.State, move state.Move, s *snapshot.Snapshot) []action.Action {
	st.Moving(move.ID).Phase = state.Started
	if move.Purpose == state.ForPolicy {
		return []action.Action{action.Info("Restarting for another strategy", move.LogValues()...)}
	}
	message := fmt.Sprintf("Moving %s from %s to %s (%s).", move.VM(), move.From, move.To, move.Method)
	reason := map[state.Purpose]string{state.ForHome: "MovingHome", state.ForRoom: "MovingAside", state.ForEvacuation: "Evacuating"}[move.Purpose]
	return []action.Action{action.Info("Moving", append(move.LogValues(), "purpose", move.Purpose)...), announce(move, s, objects.Event{Reason: reason, Message: message})}
}

// announce puts an event on the VM and on its target.
func announce(move state.Move, s *snapshot.Snapshot, event objects.Event) action.Emit {
	event.About = move.Subject
	events := []objects.Event{event}
	if node := s.Nodes[move.To]; node != nil {
		event.About = objects.NodeRef(node)
		events = append(events, event)
	}
	return action.Emit{Events: events}
}
