package moves

import (
	"fmt"
	"time"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// refusalLasts is how long a replacement may be refused before the restart counts as failed. An admission
// webhook may be away for a moment, and a quota counts the old pod until it has gone.
const refusalLasts = 20 * time.Second

// judgeRestart counts a restart as done only when the replacement itself is Ready at home.
func (r *Run) judgeRestart(s *snapshot.Snapshot, move state.Move, now time.Time) progress {
	guest := recovery.Of(s, move)
	oldPod := s.Pods[snapshot.Name{Namespace: move.Namespace, Name: move.Pod}]
	oldPodHasEnded := oldPod == nil || objects.PodEnded(oldPod)
	p := progress{guest: &guest, started: oldPodHasEnded || oldPod.DeletionTimestamp != nil || requested(s, move) || r.knownStarted(move)}
	// A pod's deletion timestamp is the end of its grace period.
	p.excused = !oldPodHasEnded && oldPod.DeletionTimestamp != nil && now.Before(oldPod.DeletionTimestamp.Time)
	refusedFor := r.refusedFor(move, guest.Refused && oldPodHasEnded, now)
	switch {
	case !p.started:
		return r.judgeUnseen(move, now)
	case guest.Stage == recovery.Back && landedAtHome(s, move, guest.Replacement):
		return p.ends(state.Succeeded, "")
	case guest.Stage == recovery.Back:
		return p.ends(state.Failed, "it restarted on "+guest.Replacement.Node+" instead")
	case guest.Stage == recovery.Unwanted:
		return p.ends(state.Cancelled, guest.Why)
	case guest.Dead:
		return p.ends(state.Failed, guest.Why)
	case refusedFor > refusalLasts:
		return p.ends(state.Failed, "its replacement is refused: "+guest.Why)
	case r.late(move, now) && (r.settings.MoveTimeoutSet || !p.excused):
		if guest.Stage == recovery.Untouched && (oldPodHasEnded || oldPod.DeletionTimestamp != nil || requested(s, move)) {
			guest.Stage, guest.Why = recovery.Down, recovery.ShuttingDown // Its VMI has yet to say so.
		}
		return p.ends(state.Failed, fmt.Sprintf("it was not Ready there after %s (moveTimeout)%s", r.settings.MoveTimeout, text.Because(guest.Why)))
	}
	return p
}

// requested reports whether KubeVirt has taken a restart by request in hand.
func requested(s *snapshot.Snapshot, move state.Move) bool {
	vm, vmi := s.VMs[snapshot.Name{Namespace: move.Namespace, Name: move.Subject.Name}], s.VMIs[snapshot.Name{Namespace: move.Namespace, Name: move.Name}]
	return move.ByRequest && (vm != nil && len(vm.Status.StateChangeRequests) > 0 || vmi == nil || vmi.DeletionTimestamp != nil)
}

// landedAtHome accepts any node that the guest likes as much as the target. No other is as good as a remembered home.
func landedAtHome(s *snapshot.Snapshot, move state.Move, replacement snapshot.Instance) bool {
	if move.Purpose != state.ForHome {
		return move.Purpose == state.ForPolicy || replacement.Node != move.From
	}
	if replacement.Node == move.To || move.Steered {
		return replacement.Node == move.To
	}
	name := snapshot.NameOf(replacement)
	var w *snapshot.Workload
	if move.Kind == names.KindPod {
		w = s.PlainWorkloadOf(s.Pods[name])
	} else {
		w = s.WorkloadOf(s.VMIs[name])
	}
	return home.RankerOf(s).Of(w).Ranking.Weight(replacement.Node) >= move.Weight
}
