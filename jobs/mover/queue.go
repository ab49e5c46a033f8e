package mover

import (
	"context"
	"slices"
	"time"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
)

// mostAttempts bounds the tries of a move that keeps failing to start. Any other move gets one.
const mostAttempts = 3

// replan reads the cluster afresh and fills the queue.
func (m *mover) replan(ctx context.Context) error {
	m.s = nil // Two snapshots at once would double the peak.
	s, err := m.gather(ctx)
	if err != nil {
		return err
	}
	if s.StateErr != nil {
		return s.StateErr
	}
	m.s, m.plannedAt, m.stale = s, time.Now(), false // Not when the reads began: a slow plan would be old at once.
	if m.run.Mode == "" {
		m.run.Mode = s.Settings.Mode
	}
	p := plan.Make(s, time.Now(), plan.Options{Target: m.mayTarget})
	if m.partial {
		p.Moves = slices.DeleteFunc(p.Moves, func(move plan.Move) bool { return !move.CanLead() || m.failedBefore(move) > 0 })
	} else {
		p.Log(m.log)
	}
	m.queue, m.skipped = p.Moves, len(p.Skips)
	// The first VM to a node decides whether others follow, so one that failed before goes last.
	slices.SortStableFunc(m.queue, func(a, b plan.Move) int { return m.failedBefore(a) - m.failedBefore(b) })
	for name, migration := range s.Migrations {
		listed := slices.ContainsFunc(s.State.InFlight, func(move state.Move) bool { return move.ID == migration.Name })
		if kube.IsOurs(migration) && !migration.IsFinal() && !listed {
			m.strays.Insert(name)
		}
	}
	m.checkMode()
	return nil
}

// gather reads only the lead the first time, unless the plan that chose it has grown old.
func (m *mover) gather(ctx context.Context) (*snapshot.Snapshot, error) {
	lead := m.Lead
	m.Lead = trigger.Lead{}
	if m.partial = time.Since(lead.PlannedAt).Abs() < replanEvery; m.partial {
		return snapshot.GatherOne(ctx, m.client, lead.VMI)
	}
	return snapshot.Gather(ctx, m.client, snapshot.ForPlan)
}

func (m *mover) mayTarget(node string) bool {
	return m.Trigger == state.Manual || m.Trigger == state.Return && m.s.State.Owes(node, m.s.Settings)
}

func (m *mover) failedBefore(move plan.Move) int {
	if key, _ := snapshot.HistoryKey(move.Workload); m.s.State.VMs.History[key].Failed {
		return 1
	}
	return 0
}

// checkMode halts the run for good once the settings forbid moves.
func (m *mover) checkMode() {
	switch {
	case m.halted != nil:
	case m.s.Problem() != nil:
		m.halted = m.s.Problem()
	case m.s.Settings.Mode != config.Active:
		m.halted = errInactive
	}
}

// peek returns the first move that may start now. A node gets one VM until one has arrived.
func (m *mover) peek() (plan.Move, bool) {
	m.queue = slices.DeleteFunc(m.queue, func(move plan.Move) bool {
		return m.stopped.Has(move.To) || m.attempts[move.Workload.UID] >= mostAttempts
	})
	for _, move := range m.queue {
		key, _ := snapshot.HistoryKey(move.Workload)
		next := state.Move{Trip: move.Trip, Footprint: move.Footprint, Key: key}
		blocks := func(other state.Move) bool {
			return other.Excludes(next) || other.To == move.To && !m.proven.Has(move.To)
		}
		if !slices.ContainsFunc(m.s.State.InFlight, blocks) {
			return move, true
		}
	}
	return plan.Move{}, false
}

func (m *mover) dequeue(move plan.Move) {
	m.attempts[move.Workload.UID]++
	m.queue = slices.DeleteFunc(m.queue, func(other plan.Move) bool { return other.Workload == move.Workload })
	m.stale = true
}
