package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// staleAtMost is how old the facts behind a move may be: the longest that a check, a write and a request may take.
const staleAtMost = 70 * time.Second

// judge keeps the facts by which the promises are checked. It takes none from failback's own reasoning.
type judge struct {
	// movableAt is when a move of a VMI to a node was last right.
	movableAt map[trip]time.Time
	// rightAt is the same for a move that does not go home.
	rightAt map[errand]time.Time
	// wantedSince is since when a guest has been away from a node, and free to go there.
	wantedSince map[want]time.Time
	// returnedAt is a node's last return that the settings act on, and returns and noticed count them all.
	returnedAt       map[*node]time.Time
	returns, noticed map[*node]int
	restarts         []*restart
	// barredAt is when a node was last full or held for a guest, and detours holds the moves to a lesser home that had no such excuse.
	barredAt map[want]time.Time
	detours  map[*guest]*node
	// touched holds the moves that disturbed a VM, by ID.
	touched     map[string]*instance
	jobFailedAt time.Time
	// sightedAt and observedAt are when the webhook and boot-watch last had a true look at the nodes.
	sightedAt, observedAt time.Time
	// faults counts those that have yet to end, and reasonsChecked is the count of changes at the last check.
	faults, reasonsChecked int
}

type trip struct {
	vmi types.UID
	to  *node
}

type want struct {
	guest *guest
	node  *node
}

// restart is an eviction by failback.
type restart struct {
	id    string
	guest *guest
	at    time.Time
	// before holds the guest's instances when it began to stop, which a drain may have caused a moment earlier.
	before []*instance
	// overAt is when a replacement was Ready, or someone had said that none is wanted.
	overAt             time.Time
	cameBack, forgiven bool
	// haltedAt is when failback stored that it had not come back.
	haltedAt time.Time
}

func newJudge() judge {
	return judge{
		movableAt: map[trip]time.Time{}, wantedSince: map[want]time.Time{}, touched: map[string]*instance{},
		rightAt:  map[errand]time.Time{},
		barredAt: map[want]time.Time{}, detours: map[*guest]*node{},
		returnedAt: map[*node]time.Time{}, returns: map[*node]int{}, noticed: map[*node]int{},
	}
}

func (s *simulation) mayMove(g *guest) bool {
	consent := g.consents || s.parsed.Method == config.MigrateOrRestart
	return !g.optedOut && !g.stopped && (g.migrates || consent && g.startsAgain)
}

func (s *simulation) canTake(n *node, i *instance) bool {
	settled := s.now.Sub(n.bootedAt) >= s.parsed.SettleTime-time.Second
	return n.isWell() && !n.held && settled && s.hasRoom(n, i.size)
}

func (s *simulation) allReady(g *guest) bool {
	return !slices.ContainsFunc(g.instances, func(i *instance) bool { return !i.terminating() && !i.ready(s.now) })
}

// lesserHome returns the node that a guest was driven off, if it has an affinity that names neither that node nor its present one.
// The record is taken at its word here: such a move is allowed, and not demanded.
func (s *simulation) lesserHome(i *instance) *node {
	g := i.guest
	vm := s.homes.VMs[g.key()]
	if g.remembered || vm.Away == nil || g.rank(i.node) > 0 || slices.Contains(g.homes, vm.Home) {
		return nil
	}
	return s.node(vm.Home)
}

// noteTruth runs before every step.
func (s *simulation) noteTruth() {
	j, active := &s.judge, s.badSetting == nil && s.parsed.Mode == config.Active
	s.noteIntents()
	s.noteErrands()
	for _, g := range s.guests {
		g.hasOptedOut = g.hasOptedOut || g.optedOut
		safe := g.migrates || s.allReady(g)
		for _, name := range g.homes {
			n, wanted := s.node(name), false
			for _, i := range g.instances {
				if g.rank(n) <= g.rank(i.node) || !s.mayMove(g) {
					continue
				}
				wanted = true
				if n.held || !s.hasRoom(n, s.sizeOfAllWhoPrefer(n)) {
					j.barredAt[want{g, n}] = s.now
				}
				if active && safe && s.canTake(n, i) {
					j.movableAt[trip{i.vmi.UID, n}] = s.now
				}
			}
			if _, known := j.wantedSince[want{g, n}]; !wanted {
				delete(j.wantedSince, want{g, n})
			} else if !known {
				j.wantedSince[want{g, n}] = s.now
			}
		}
		for _, i := range g.instances {
			if n := s.lesserHome(i); n != nil && active && safe && s.mayMove(g) && s.canTake(n, i) {
				j.movableAt[trip{i.vmi.UID, n}] = s.now
			}
		}
	}
	for _, r := range j.restarts {
		replaced := slices.ContainsFunc(r.guest.instances, func(i *instance) bool { return i.ready(s.now) && !slices.Contains(r.before, i) })
		r.cameBack = r.cameBack || replaced
		if r.overAt.IsZero() && (replaced || r.guest.stopped) {
			r.overAt = s.now
		}
	}
}

func (s *simulation) noteReturn(n *node, event config.Event) {
	s.judge.returns[n]++
	s.noteTruth()
	if s.parsed.On(event) {
		s.judge.returnedAt[n] = s.now
	}
}

func (s *simulation) forgive(id string) {
	for _, r := range s.judge.restarts {
		if r.id == id {
			r.overAt, r.forgiven = cmp.Or(r.overAt, s.now), true
		}
	}
}

// checkMove holds each move to promise 1, no pointless move, and to what it needs for consent. No design
// can do with fewer than three calls: a read, the write of the state, and the request. So a move must have
// been right when the first of those was made, or since.
func (s *simulation) checkMove(p *process, i *instance, move state.Move, to *node) {
	s.tally[string(move.Method)]++
	s.judge.touched[move.ID] = i
	s.ambush()
	readAt := p.calls[max(0, len(p.calls)-3)]
	rightAt := s.judge.movableAt[trip{move.UID, to}]
	if move.Purpose == state.ForHome {
		s.checkDetour(i, to)
	} else {
		s.tally[string(move.Purpose)]++
		rightAt = s.judge.rightAt[errand{trip{move.UID, to}, move.Purpose}]
		delete(s.judge.detours, i.guest)
	}
	switch {
	case s.now.Sub(readAt) > staleAtMost:
		s.fail("%s moved %s on facts from %s", p.name, move.Name, readAt.Format(time.TimeOnly))
	case rightAt.Before(readAt):
		s.fail("%s moved %s to %s, which was pointless or not allowed", p.name, move.Name, to.name)
	case s.stored.Moving(move.ID) == nil:
		s.fail("%s moved %s, but the move is not stored, so a crash would lose it", p.name, move.Name)
	case p.job != nil && p.job.createdAt.Add(p.job.lifetime).Sub(s.now) < s.parsed.MoveTimeout:
		s.fail("%s moved %s too close to its Job's deadline", p.name, move.Name)
	}
}

func (s *simulation) sizeOfAllWhoPrefer(n *node) (size int64) {
	for i := range s.instances() {
		if i.guest.rank(n) > i.guest.rank(i.node) {
			size += i.size
		}
	}
	return size
}

// checkDetour is the rest of promise 1. No fault lasts as long as a better home is waited for, so a VM that
// goes home by way of its second choice has moved twice for one return.
func (s *simulation) checkDetour(i *instance, to *node) {
	g, j := i.guest, &s.judge
	if j.detours[g] == i.node && g.replicas == 1 {
		s.fail("%s moved twice: to %s, and on to %s", i.vmi.Name, i.node.name, to.name)
	}
	delete(j.detours, g)
	if best := s.node(g.homes[0]); to != best && s.now.Sub(j.barredAt[want{g, best}]) > 2*staleAtMost {
		j.detours[g] = to
	}
}

// checkRestart holds each restart to promise 2, no lost VM.
func (s *simulation) checkRestart(p *process, i *instance, move state.Move) {
	readAt := p.calls[max(0, len(p.calls)-3)]
	sawOneComeBack := slices.ContainsFunc(s.judge.restarts, func(r *restart) bool {
		return r.cameBack && (r.overAt.After(p.startedAt) || slices.ContainsFunc(s.stored.Runs, func(run state.Run) bool { return run.Name == p.name && run.Moved > 0 }))
	})
	for _, r := range s.judge.restarts {
		overdue := readAt.Sub(r.at) > s.parsed.MoveTimeout+r.guest.shutdownTime+2*staleAtMost
		halted := !r.haltedAt.IsZero() && r.haltedAt.Before(readAt)
		if r.overAt.IsZero() && (overdue || halted || !sawOneComeBack) {
			s.fail("%s restarted %s while %s, restarted at %s, is still down", p.name, move.Name, r.guest.Name, r.at.Format(time.TimeOnly))
		}
	}
	for other := range s.instances() {
		stoppedForGood := other.guest.manual && other.crashed && !other.terminating() && readAt.Sub(other.crashesAt) > 2*staleAtMost
		if stoppedForGood && !s.lastRestartOf(other.guest).forgiven {
			s.fail("%s restarted %s although %s has crashed since its restart", p.name, move.Name, other.guest.Name)
		}
	}
	if down := s.webhook.downSince; move.Steered && !down.IsZero() && down.Before(p.calls[max(0, len(p.calls)-4)]) {
		s.fail("%s restarted %s, which needs steering, while the webhook was down", p.name, move.Name)
	}
	if move.Steered {
		s.tally["steered restart"]++
	}
	if i.guest.migrates {
		s.fail("%s restarted %s, which can migrate", p.name, move.Name)
	}
	s.judge.restarts = append(s.judge.restarts, &restart{id: move.ID, guest: i.guest, at: s.now, before: i.beside})
}

func (s *simulation) lastRestartOf(g *guest) (last *restart) {
	for _, r := range s.judge.restarts {
		if r.guest == g {
			last = r
		}
	}
	return last
}

func (s *simulation) checkCancel(m *migration) {
	if !objects.IsOurs(m.object) {
		s.fail("migration %s, which is not failback's, was cancelled", m.object.Name)
	}
	targetIsWell := m.target.up && m.target.boots == m.targetBoots && m.target.readyChangedAt.Before(m.object.CreationTimestamp.Add(-staleAtMost))
	copyingFor := m.instance.guest.copyTime - m.endsAt.Sub(s.now)
	if !s.parsed.MoveTimeoutSet && m.copying() && copyingFor > 2*staleAtMost && targetIsWell && s.now.Sub(m.target.bootedAt) > s.now.Sub(m.object.CreationTimestamp.Time)+staleAtMost {
		s.fail("migration %s was cancelled while it was copying", m.object.Name)
	}
}

// checkSave holds what is stored to the truth: no return is invented (promise 3), and no result is false.
func (s *simulation) checkSave(changed *state.State) {
	for _, n := range s.nodes {
		before, after := s.stored.Nodes[n.name], changed.Nodes[n.name]
		if before != nil && after != nil && !after.ReturnedAt.Equal(before.ReturnedAt) {
			s.judge.noticed[n]++
		}
		if s.judge.noticed[n] > s.judge.returns[n] {
			s.fail("node %s has returned %d times, but %d returns were noticed", n.name, s.judge.returns[n], s.judge.noticed[n])
		}
	}
	for _, r := range s.judge.restarts {
		if slices.ContainsFunc(changed.Down, func(move state.Move) bool { return move.ID == r.id }) {
			r.haltedAt = cmp.Or(r.haltedAt, s.now)
		}
	}
	for _, move := range s.stored.InFlight {
		if changed.Moving(move.ID) != nil {
			continue
		}
		history, touched := changed.VMs.History[move.Key], s.judge.touched[move.ID] != nil
		counted := history.Last().After(s.stored.VMs.History[move.Key].Last())
		if counted && !history.Failed && move.Method == state.Migrate && s.now.Sub(move.StartedAt) >= longCopy {
			s.tally["long migration"]++
		}
		cameBack := slices.ContainsFunc(s.judge.restarts, func(r *restart) bool { return r.id == move.ID && r.cameBack })
		if counted && !history.Failed && touched && move.Method == state.Restart && !cameBack {
			s.fail("the restart of %s counts as done, but no replacement has been Ready", move.Name)
		}
	}
}

// checkPromises runs after every step.
func (s *simulation) checkPromises() {
	s.checkOutOfTheWay()
	s.checkHomes()
	if s.changes != s.judge.reasonsChecked {
		s.judge.reasonsChecked = s.changes
		s.checkReasons()
	}
}

// checkOutOfTheWay is promise 4, as far as the two loops bear on it. A migration takes room, and blocks a drain.
func (s *simulation) checkOutOfTheWay() {
	const mostParallel = 3
	active := 0
	for _, m := range s.migrations {
		if objects.IsOurs(m.object) && !m.object.IsFinal() && m.abortsAt.IsZero() {
			active++
		}
	}
	if active > mostParallel {
		s.fail("%d of failback's migrations are under way at once", active)
	}
}

// finished is the other half of promise 3: once faults stop, every VM that can come home does.
func (s *simulation) finished() bool {
	return s.calm && s.judge.faults == 0 && s.unfinished() == ""
}

func (s *simulation) unfinished() string {
	for _, g := range s.guests {
		for _, i := range g.instances {
			if i.node != nil && !i.ready(s.now) {
				return i.vmi.Name + " is not Ready"
			}
			best := slices.IndexFunc(g.homes, func(name string) bool { return s.hasRoom(s.node(name), i.size) })
			if best < 0 {
				continue
			}
			n := s.node(g.homes[best])
			since, wanted := s.judge.wantedSince[want{g, n}]
			// An absence from a remembered home is its own trigger, unless the guest has opted out since.
			isTriggered := g.remembered && !g.hasOptedOut || !since.After(s.judge.returnedAt[n])
			needsAPerson := g.remembered && !g.migrates && s.restartedOffAWellHome(g)
			if isAway := g.rank(n) > g.rank(i.node); isAway && wanted && isTriggered && !needsAPerson {
				return fmt.Sprintf("%s is not home on %s", i.vmi.Name, n.name)
			}
		}
	}
	switch {
	case len(s.stored.InFlight) > 0 || slices.ContainsFunc(s.migrations, func(m *migration) bool { return !m.object.IsFinal() }):
		return "a move is still in flight"
	case s.job.active():
		return "the Job is still running"
	}
	return s.unrecorded()
}
