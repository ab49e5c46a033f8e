package simulator

import (
	"slices"
	"strings"
	"time"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/state"
)

// checkReasons is promise 5: `failback status` gives every VM that is away a true reason, and a remedy.
func (s *simulation) checkReasons() {
	var rows []plan.Skip
	for i := range s.instances() {
		if i.guest.rank(i.node) == len(i.guest.homes) {
			continue
		}
		// The record takes a moment to hear of a drain, and longer if its watches are lost.
		if vm := s.homes.VMs[i.guest.key()]; i.guest.remembered && vm.Away == nil {
			continue
		}
		if rows == nil {
			rows = report.TakeSurvey(returns.CaughtUp(s.whole()), s.now).Away
		}
		at := slices.IndexFunc(rows, func(row plan.Skip) bool { return row.Name == i.vmi.Name })
		if at < 0 || rows[at].Remedy == "" {
			s.fail("%s is away, with no reason or no remedy", i.vmi.Name)
			return
		}
		s.tally["reason "+string(rows[at].Reason)]++
		if !s.isTrue(rows[at], i) {
			s.fail("the reason of %s is false: %s: %s", i.vmi.Name, rows[at].Reason, rows[at].Message)
		}
	}
}

func (s *simulation) isTrue(row plan.Skip, i *instance) bool {
	g, active := i.guest, s.badSetting == nil && s.parsed.Mode == config.Active
	switch row.Reason {
	case plan.OptedOut:
		return g.optedOut
	case plan.NotRunning:
		if i.node == nil {
			return !s.podsRefused || strings.Contains(row.Message, refusal)
		}
		return !i.node.up || i.terminating() || i.crashed
	case plan.Migrating:
		return s.migrating(i) || slices.ContainsFunc(s.stored.InFlight, func(move state.Move) bool { return move.Name == row.Name })
	case plan.MigrationStuck:
		return slices.ContainsFunc(s.migrations, func(m *migration) bool { return m.instance == i && (!m.target.up || !m.stalledUntil.IsZero()) })
	case plan.NeedsRestart:
		return !g.migrates && (!g.consents && s.parsed.Method == config.Migrate || s.restartedOffAWellHome(g))
	case plan.WouldNotReturn:
		return !g.migrates && (!g.startsAgain || g.stopped)
	case plan.Busy:
		awaitsAVerdict := strings.Contains(row.Message, "someone has migrated it") && g.remembered && g.migrates
		awaitsItsTurn := strings.Contains(row.Message, "makes room") && s.mayMove(g)
		someIsDown := len(g.instances) < g.replicas || slices.ContainsFunc(g.instances, func(i *instance) bool { return !i.ready(s.now) })
		return awaitsAVerdict || awaitsItsTurn || g.startRequested || s.extraPods(i) > 0 || someIsDown
	case plan.BetterHomeExpected:
		return len(g.homes) > 1 && g.rank(i.node) == 0 || s.lesserHome(i) != nil
	case plan.RestartsHalted:
		return slices.ContainsFunc(s.guests, func(other *guest) bool { return s.wasRestartedAndIsDown(other) })
	case plan.Paused:
		return s.parsed.Mode == config.Paused
	case plan.ReportOnly:
		return s.parsed.Mode == config.Report
	case plan.JobFailing:
		return !s.judge.jobFailedAt.IsZero()
	case plan.NoReturnOwed: // Its remedy is `failback run`.
		manualRun := s.job.active() && s.job.trigger == state.TriggerManual && s.job.request.IsZero()
		return active && !manualRun
	case plan.Queued:
		stuck := s.job.active() && !s.job.started && s.now.Sub(s.job.createdAt) > 6*time.Minute
		return active && !stuck && s.mayMove(g)
	default:
		return !g.optedOut
	}
}

func (s *simulation) wasRestartedAndIsDown(g *guest) bool {
	onRecord := slices.ContainsFunc(s.stored.Watched(), func(move state.Move) bool { return move.Subject.Name == g.Name })
	return onRecord && !g.stopped && slices.ContainsFunc(g.instances, func(i *instance) bool { return !i.ready(s.now) })
}

// restartedOffAWellHome takes the record's word for the cause. It only excuses a restart, and never demands one.
func (s *simulation) restartedOffAWellHome(g *guest) bool {
	away := s.homes.VMs[g.key()].Away
	return away != nil && away.Cause == homes.Restarted
}
