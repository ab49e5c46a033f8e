package report

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// DueExpiry returns when a count of due VMs is void, unless boot-watch has renewed it.
func DueExpiry(settings config.Settings, now time.Time) time.Time {
	return state.Stamp(BootWatchDue(settings, now, true).Add(tickGrace))
}

// Due returns the VMs that will be home soon with nobody acting, but for those whose home is the given node.
func (v *Survey) Due(except string) (due []plan.Skip) {
	s, coming := v.s, v.comingHomes().Delete(except)
	if len(coming) == 0 && len(s.State.InFlight) == 0 && !s.Job.Active() {
		return nil
	}
	var cleared sets.Set[workloadID]
	runsWork := s.Problem() == nil && s.Settings.Mode == config.Active && jobhealth.Trouble(s, v.now) == "" && !BootWatchOverdue(s, s.State.SucceededAt, v.now)
	if runsWork {
		cleared = v.clearedOnceReady(coming)
	}
	for _, row := range v.Away {
		goingThere := func(move state.Move) bool {
			return move.Namespace == row.Namespace && move.Name == row.Name && move.Purpose != state.ForEvacuation
		}
		onItsWay := row.Reason == plan.Queued || row.Reason == plan.Migrating && slices.ContainsFunc(s.State.InFlight, goingThere)
		if row.Home != except && (onItsWay || cleared.Has(idOf(row.Workload))) {
			due = append(due, row)
		}
	}
	return due
}

// comingHomes returns the nodes that will be sent their VMs: those with a return pending, and those that are being patched.
func (v *Survey) comingHomes() sets.Set[string] {
	s, coming := v.s, sets.New[string]()
	for name, node := range s.Nodes {
		record := s.State.Node(name)
		gate := gates.OfNode(node, record, s.Settings, s.DrainTaint(), v.now)
		if !gate.Unavailable() && s.State.ReturnPending(name, s.Settings) || v.isBeingPatched(node, record) {
			coming.Insert(name)
		}
	}
	return coming
}

func (v *Survey) isBeingPatched(node *corev1.Node, record state.Node) bool {
	settings := v.s.Settings
	drain := slices.IndexFunc(record.Troubles, func(p health.Period) bool { return p.Cause.IsDrain() && p.Lasts() })
	returnIsWanted := settings.On(config.Uncordon) || settings.On(config.Boot) || settings.On(config.Periodic)
	needsSomeone := objects.Fenced(node) || metav1.HasAnnotation(node.ObjectMeta, names.Hold)
	return drain >= 0 && returnIsWanted && !needsSomeone && v.now.Sub(record.Troubles[drain].From) < settings.BetterHomeWait
}

// clearedOnceReady plans as if those nodes' gates were open, so that a gate hides no other reason.
func (v *Survey) clearedOnceReady(coming sets.Set[string]) sets.Set[workloadID] {
	cleared, p := sets.New[workloadID](), v.Triggered
	closed := slices.DeleteFunc(sets.List(coming), func(name string) bool { return v.gates.Check(v.s.Nodes[name]).Open || !v.isLatelyBack(name) })
	if len(closed) > 0 {
		p = plan.Make(v.s, v.now, plan.Options{BackOff: true, Triggers: coming.Has, AssumeReady: closed})
	}
	for _, move := range p.Moves {
		cleared.Insert(idOf(move.Workload))
	}
	for _, skip := range p.Skips {
		// A node's reboot degrades its volumes, and rebuilding them is part of its return.
		rebuilding := skip.Reason == plan.VolumeNotHealthy && v.isLatelyBack(skip.Home)
		if coming.Has(skip.Home) && (skip.Passing || skip.Reason == plan.Migrating || rebuilding) {
			cleared.Insert(idOf(skip.Workload))
		}
	}
	return cleared
}

// isLatelyBack bounds the wait for what may never end, such as a gate that is broken.
func (v *Survey) isLatelyBack(node string) bool {
	record, patience := v.s.State.Node(node), max(v.s.Settings.BetterHomeWait, v.s.Settings.ReadyTimeout)
	latelyOwed := record.Pending != nil && v.now.Sub(record.Pending.Since) < patience
	return latelyOwed || v.now.Sub(record.ReturnedAt) < patience || v.isBeingPatched(v.s.Nodes[node], record)
}
