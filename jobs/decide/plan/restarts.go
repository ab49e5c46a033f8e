package plan

import (
	"fmt"
	"time"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// notReady holds a restart back while the workload or another replica is not Ready. Restarting it could
// leave the owner with no replica, and a guest that is not Ready now gives no sign of having come back.
func (p *planner) notReady(w *home.Workload) *obstacle {
	if w.Instance().KnownUnready {
		return stays(Busy, "it needs a restart, and is not Ready")
	}
	if why := recovery.Shortfall(p.s, w.Workload); why != "" {
		return stays(Busy, "it needs a restart, and "+why)
	}
	return nil
}

func (p *planner) restartsHalted() *obstacle {
	if down := recovery.StillDown(p.s); len(down) > 0 {
		return stays(RestartsHalted, "it needs a restart, and "+down[0].String())
	}
	return nil
}

// refusedLately keeps a move that the cluster refuses from costing a Job on every tick.
func (p *planner) refusedLately(w *home.Workload, method state.Method) *obstacle {
	refusal := p.past(w).History.Refusal
	if !p.options.BackOff || refusal.Count == 0 || !p.now.Before(refusal.RetryAt()) || objects.InTheFuture(time.Unix(refusal.At, 0), p.now) {
		return nil
	}
	return stays(RefusalReason(method), fmt.Sprintf("the next try is after %s, because the last was refused: %s", text.Time(refusal.RetryAt()), refusal.Message))
}

// RefusalReason returns the reason of a VM whose move the cluster refuses to start.
func RefusalReason(method state.Method) Reason {
	if method == state.Restart {
		return EvictionRefused
	}
	return MigrationRefused
}

// onProbation names a guest that has only just been restarted by request, unless an earlier one has stayed up for settleTime.
// A guest with no readiness probe is Ready before it has booted.
func (p *planner) onProbation(next *candidate) string {
	watched := p.s.State.Probation
	if next.method != state.Restart || len(watched) == 0 || watched[0].Unexcused(p.now).Abs() >= p.s.Settings.SettleTime {
		return ""
	}
	return watched[0].VM() + " has yet to stay up for settleTime after its restart"
}
