// Package returns is one run of boot-watch, called a tick, as a pure state machine: notice the nodes that have
// returned, wait for their gates, plan, and start the Job. docs/architecture.md has the diagram.
package returns

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// longestWait ends a tick well before the CronJob's deadline. The next one takes over the wait.
	longestWait = 55 * time.Minute
	// mostRaces is how many writes in a row a tick may lose to others.
	mostRaces = 20
	// successEvery spares a waiting tick from storing its success on every wake.
	successEvery = 30 * time.Second
)

// stage says what a tick has last asked for.
type stage int

const (
	starting stage = iota
	looking
	recording
	rereading
	backfilling
	readingGates
	planning
	serving
	resting
)

// Tick is what boot-watch remembers between steps. All that must last is in the state, so it may be killed at any point.
type Tick struct {
	self      names.Identity
	stage     stage
	startedAt time.Time
	races     int
	// lookedAt, recordedAt and succeededAt say when this tick last read the nodes, stored what it saw, and stored its success.
	lookedAt, recordedAt, succeededAt time.Time
	// observed is the state as the latest look has changed it. stores says whether that was worth a write.
	observed *state.State
	stores   bool
	job      snapshot.Job
	// backfill is a backfill that has run, but is not on record yet.
	backfill *state.Backfill
	// gates holds those of the nodes that are waited for.
	gates gateSet
	// plannedFor is the digest of the gates at the last plan.
	plannedFor state.Key
	plannedAt  time.Time
	planWanted bool
	waited     bool
	endedPause bool
	// behind says that the last plan saw a return which the look before it did not. That earns one more look between rests.
	behind, lookedAgain bool
	// onlyWatching says that its last wait was for no gate, but only for nodes that are out.
	onlyWatching bool
}

// NewTick returns a tick that has done nothing yet.
func NewTick(self names.Identity, now time.Time) Tick { return Tick{self: self, startedAt: now} }

// Step returns what the tick remembers next, and what to do. It changes none of its arguments.
func Step(t Tick, seen action.Observed, now time.Time) (Tick, []action.Action) {
	actions := t.step(seen, now)
	return t, actions
}

func (t *Tick) step(seen action.Observed, now time.Time) []action.Action {
	if seen.Err != nil {
		return t.afterError(seen.Err, now)
	}
	switch t.stage {
	case looking:
		return t.record(seen, now)
	case rereading:
		if !onlyTheJobHasWritten(seen.Cluster.Stored, seen.State) {
			return t.look(now)
		}
		return t.record(seen, now)
	case recording:
		return t.afterRecord(seen, now)
	case backfilling:
		return t.afterBackfill(seen, now)
	case readingGates:
		return t.afterGates(seen, now)
	case planning:
		return t.serve(seen, now)
	case serving:
		return t.afterServe(seen, now)
	default:
		return t.look(now)
	}
}

func exit(err error) []action.Action { return []action.Action{action.Exit{Err: err}} }

func (t *Tick) look(now time.Time) []action.Action {
	t.stage, t.lookedAt = looking, now
	return []action.Action{action.ReadBasics{}}
}

// afterError never writes what was decided on an old state: that could invent a return. It decides again.
func (t *Tick) afterError(err error, now time.Time) []action.Action {
	t.races++
	if !objects.Raced(err) || t.races > mostRaces {
		return exit(err)
	}
	if t.stage == recording {
		t.stage = rereading
		return []action.Action{action.ReadState{}}
	}
	return t.look(now)
}

// onlyTheJobHasWritten reports whether what was read beside the older state is still the latest word on it.
// A busy Job writes more often than 500 nodes can be read.
func onlyTheJobHasWritten(before, after *state.State) bool {
	return before.ObservedAt.Equal(after.ObservedAt) && reflect.DeepEqual(before.Nodes, after.Nodes) && reflect.DeepEqual(before.Brakes, after.Brakes)
}

// view returns a snapshot with another state, and the Job of the latest look.
func (t *Tick) view(s *snapshot.Snapshot, st *state.State) *snapshot.Snapshot {
	view := *s
	view.State, view.Job = st, t.job
	return &view
}

// record stores the returns before anything is done about them. On an idle tick it is the only write.
func (t *Tick) record(seen action.Observed, now time.Time) []action.Action {
	if seen.Cluster.StateErr != nil {
		return exit(seen.Cluster.StateErr)
	}
	if seen.Cluster.SettingsErr == nil && seen.Cluster.Settings.PauseIsOver(now) && !t.endedPause {
		t.endedPause = true
		return append([]action.Action{action.Info("A pause is over"), action.EndPause{}}, t.look(now)...)
	}
	t.job = seen.Cluster.Job
	st, notices := Observe(t.view(seen.Cluster, seen.State), seen.Cluster.TakenAt)
	s := t.view(seen.Cluster, st)
	if t.backfill != nil {
		st.Backfill = *t.backfill
	}
	news := slices.Concat(announceReturns(s, notices), reviewDown(s), reviewJob(s, now))
	reviewParked(s)
	if jobhealth.Of(t.job, st, now).Phase == jobhealth.Stuck {
		t.job = snapshot.Job{} // reviewJob deletes it.
	}
	if s.SettingsErr == nil {
		st.Scope = new(append(config.Scope{}, s.Settings.Namespaces...))
		st.Forget(s.TakenAt.Add(-max(s.Settings.Backoff.Window, s.Settings.Backoff.Max)))
	}
	// A busy node wakes a waiting tick often, and mostly only the clocks have moved.
	onlyClocksMoved := len(news) == 0 && t.backfill == nil && !someNodeHasChanged(seen.State, st) && reflect.DeepEqual(st.Brakes, seen.State.Brakes)
	t.stores = idle(s) && !t.waited || !onlyClocksMoved || now.Sub(t.recordedAt) >= min(s.Settings.PollInterval, successEvery)
	t.stage, t.observed = recording, st
	if !t.stores {
		return t.afterRecord(seen, now)
	}
	if idle(s) || t.job.Active() && s.SettingsErr == nil { // There is no more to do for now.
		t.succeed(st, s, now)
	}
	return append([]action.Action{action.Save{State: st}}, news...)
}

func announceReturns(s *snapshot.Snapshot, notices []Notice) (news []action.Action) {
	for _, notice := range notices {
		s.State.Backfill.DueAt = state.Stamp(s.TakenAt) // The webhook may have been down with the node.
		event := objects.Event{About: objects.NodeRef(notice.Node), Reason: "ReturnNoticed",
			Message: "The node is back (" + string(notice.Event) + "). Its VMs come home once its gates are open."}
		news = append(news, action.Info("A node has returned", "node", notice.Node.Name, "event", notice.Event), action.Emit{Events: []objects.Event{event}})
	}
	return news
}

func someNodeHasChanged(before, after *state.State) bool {
	return !maps.EqualFunc(before.Nodes, after.Nodes, func(a, b *state.Node) bool {
		return slices.Equal(a.Troubles, b.Troubles) && a.Departures == b.Departures
	}) || before.Parked.Digest != after.Parked.Digest
}

func (t *Tick) afterRecord(seen action.Observed, now time.Time) []action.Action {
	if t.stores {
		t.recordedAt, t.backfill = now, nil
	}
	s := t.view(seen.Cluster, t.observed)
	// With no scope to go by, a backfill could remove stamps that are wanted.
	scopeKnown := s.SettingsErr == nil || s.State.Scope != nil
	switch {
	case idle(s) && !t.planWanted:
		t.gates = nil
		return t.rest(s, now)
	case backfillDue(s) && scopeKnown:
		return t.startBackfill(s, now)
	case s.SettingsErr != nil:
		return exit(s.SettingsErr)
	}
	t.stage = readingGates
	if nodes := waitedFor(s); len(nodes) > 0 {
		return []action.Action{action.ReadGates{Nodes: nodes}}
	}
	return t.afterGates(seen, now)
}

func (t *Tick) afterGates(seen action.Observed, now time.Time) []action.Action {
	s := t.view(seen.Cluster, t.observed)
	t.gates = checkGates(s, waitedFor(s))
	// While a tick waits, it holds the Lease and so stands in for the ticks that it shuts out.
	due := t.gates.digest(s) != t.plannedFor || !s.TakenAt.Before(s.Settings.NextTick(t.plannedAt))
	hasWork := len(t.gates) > 0 || periodic(s) || len(s.State.InFlight) > 0 || someNodeIsEmptying(s)
	if !t.job.Active() && (t.planWanted || due && hasWork) {
		t.stage = planning
		if len(t.gates) == 0 {
			return []action.Action{action.ReadCluster{}}
		}
		return []action.Action{action.ReadCluster{}, action.ReadGates{Nodes: sets.KeySet(t.gates)}}
	}
	if now.Sub(t.succeededAt) < successEvery {
		return t.rest(s, now)
	}
	st := seen.State.Clone()
	t.succeed(st, s, now)
	return append([]action.Action{action.Save{State: st}}, t.rest(s, now)...)
}

// succeed notes a success without a plan. There is none while a Job works, so its VMs stay due.
func (t *Tick) succeed(st *state.State, s *snapshot.Snapshot, now time.Time) {
	st.SucceededAt, t.succeededAt = state.Stamp(now), now
	if t.job.Active() && st.Counts.Due.At(now) > 0 {
		st.Counts.Due.Until = report.DueExpiry(s.Settings, now)
	}
}

// rest waits for the gates that are closed and the nodes that are expected, or ends the tick.
func (t *Tick) rest(s *snapshot.Snapshot, now time.Time) []action.Action {
	left := min(s.Settings.ReadyTimeout, longestWait) - now.Sub(t.startedAt)
	// A gate that opened under a running Job may have come too late for it.
	unplanned := t.waited && t.job.Active() && len(t.gates) > 0 && t.gates.digest(s) != t.plannedFor
	closed, out := t.gates.closed(), expected(s)
	t.stage = resting
	if left <= 0 || len(closed)+len(out) == 0 && !unplanned {
		return exit(nil)
	}
	var news []action.Action
	onlyWatching := len(closed) == 0 && !unplanned
	if onlyWatching && !t.onlyWatching {
		news = append(news, action.Info("Watching the nodes that are down or cordoned", "nodes", sets.List(out)))
	}
	t.onlyWatching = onlyWatching
	t.waited, t.races = true, 0
	t.endedPause, t.lookedAgain = false, false
	// Resting for as long as it has worked keeps a busy cluster from keeping boot-watch spinning.
	const leastRest = 50 * time.Millisecond
	longest := min(left, s.Settings.PollInterval, t.gates.untilOpening(now))
	return append(news, action.Wait{Least: max(now.Sub(t.lookedAt), leastRest), Longest: longest, Nodes: closed.Union(out)})
}

// acting reports whether moves could start now.
func acting(s *snapshot.Snapshot) bool {
	return s.Problem() == nil && s.Settings.Mode != config.Paused && s.Settings.InWindow(s.TakenAt)
}

func periodic(s *snapshot.Snapshot) bool { return acting(s) && s.Settings.On(config.Periodic) }

// waitedFor returns the nodes whose pending returns could be served now or soon.
func waitedFor(s *snapshot.Snapshot) sets.Set[string] {
	nodes := sets.New[string]()
	if !acting(s) {
		return nodes
	}
	for name, record := range s.State.Nodes {
		if node := s.Nodes[name]; node != nil && record.Pending != nil && !record.Pending.Parked && !unavailable(s, record, node, s.TakenAt) {
			nodes.Insert(name)
		}
	}
	return nodes
}

func idle(s *snapshot.Snapshot) bool {
	return s.SettingsErr == nil && len(waitedFor(s)) == 0 && !periodic(s) && len(s.State.InFlight) == 0 && !backfillDue(s) && !someNodeIsEmptying(s)
}
