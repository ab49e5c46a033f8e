package moves

import (
	"cmp"
	"fmt"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// cancelWithin is how long KubeVirt gets to act on a cancellation, before the move ends without that.
	cancelWithin = 30 * time.Second
)

func (r *Run) judgeMigration(s *snapshot.Snapshot, move state.Move, now time.Time) progress {
	migration := s.Migrations[snapshot.Name{Namespace: move.Namespace, Name: move.ID}]
	vmi := s.VMIs[snapshot.Name{Namespace: move.Namespace, Name: move.Name}]
	stopped := vmi == nil || vmi.UID != move.UID || vmi.DeletionTimestamp != nil || vmi.Status.Phase == virtv1.Succeeded
	over := migration == nil || migration.IsFinal()
	p := progress{started: migration != nil || r.knownStarted(move)}
	switch {
	case !stopped && vmi.Status.Phase == virtv1.Running && vmi.Status.NodeName == move.To:
		if over || r.late(move, now) {
			return p.ends(state.Succeeded, "")
		}
		return p
	case !p.started:
		return r.judgeUnseen(move, now)
	case move.Phase == state.Cancelling:
		return judgeCancellation(move, migration, vmi, now)
	case vmi != nil && vmi.UID == move.UID && vmi.Status.Phase == virtv1.Failed, !stopped && vmi.Status.Phase != virtv1.Running:
		return p.ends(state.Failed, "the guest died during migration "+move.ID)
	case stopped: // KubeVirt ends the migration by itself.
		return p.ends(state.Cancelled, "the VM was stopped, or has restarted, meanwhile")
	case migration == nil:
		return p.ends(state.Failed, "someone deleted migration "+move.ID)
	case migration.Status.Phase == virtv1.MigrationSucceeded:
		return p.ends(state.Failed, "the migration ended with the VM on "+vmi.Status.NodeName)
	case over:
		return p.ends(state.Failed, "migration "+move.ID+" failed"+failureReason(migration))
	case inPostCopy(migration, vmi):
		return p
	}
	p.excused = migration.Status.Phase == virtv1.MigrationRunning || waitsForASlot(s, migration)
	p.giveUp, p.refused = r.whyGiveWay(s, move, migration, now)
	p.givesWay = p.giveUp != ""
	if !p.givesWay {
		p.giveUp = r.whyGiveUp(s, move, migration, p.excused, now)
	}
	if p.giveUp != "" {
		p.cancel = migration
	}
	return p
}

// inPostCopy reports whether the guest's memory is split between two nodes. Nothing may stop that migration.
func inPostCopy(migration *virtv1.VirtualMachineInstanceMigration, vmi *virtv1.VirtualMachineInstance) bool {
	splits := func(s *virtv1.VirtualMachineInstanceMigrationState) bool {
		return s != nil && s.Mode == virtv1.MigrationPostCopy && !s.Completed && !s.Failed
	}
	return splits(migration.Status.MigrationState) || vmi != nil && splits(vmi.Status.MigrationState)
}

// waitsForASlot reports whether a migration is queued behind others. One whose target pod is refused, or waits for a hotplug, is Pending too.
func waitsForASlot(s *snapshot.Snapshot, migration *virtv1.VirtualMachineInstanceMigration) bool {
	if !objects.MigrationIsPending(migration) || s.TargetPodOf(migration) != nil {
		return false
	}
	for _, other := range s.Migrations {
		if !other.IsFinal() && !objects.MigrationIsPending(other) {
			return true
		}
	}
	return false
}

func (r *Run) whyGiveUp(s *snapshot.Snapshot, move state.Move, migration *virtv1.VirtualMachineInstanceMigration, excused bool, now time.Time) string {
	target := s.Nodes[move.To]
	switch ready, _ := objects.NodeReady(target); {
	case !ready || target.Status.NodeInfo.BootID != move.BootID:
		return move.To + " went down again"
	case !r.late(move, now), excused && !r.settings.MoveTimeoutSet:
		return ""
	case r.settings.MoveTimeoutSet:
		return fmt.Sprintf("it took over %s (moveTimeout)", r.settings.MoveTimeout)
	}
	return fmt.Sprintf("it was neither queued nor copying for %s (moveTimeout), in phase %s", r.settings.MoveTimeout, cmp.Or(migration.Status.Phase, virtv1.MigrationPending))
}

// judgeCancellation waits for KubeVirt to abort the migration. The guest then runs on where it is.
func judgeCancellation(move state.Move, migration *virtv1.VirtualMachineInstanceMigration, vmi *virtv1.VirtualMachineInstance, now time.Time) progress {
	result := state.Failed
	if move.Withdrawn {
		result = state.Cancelled
	}
	switch {
	case migration == nil || migration.IsFinal():
		return progress{}.ends(result, move.CancelReason+", so the migration was cancelled")
	case inPostCopy(migration, vmi):
	case migration.DeletionTimestamp == nil: // The run that decided this was killed.
		return progress{cancel: migration}
	case now.Sub(move.CancelledAt) > cancelWithin:
		return progress{}.ends(result, fmt.Sprintf("%s, so the migration was cancelled, but KubeVirt has not acted on that: it is still %s",
			move.CancelReason, migration.Status.Phase))
	}
	return progress{}
}

func failureReason(migration *virtv1.VirtualMachineInstanceMigration) string {
	if s := migration.Status.MigrationState; s != nil && s.FailureReason != "" {
		return ": " + s.FailureReason
	}
	return "; `kubectl describe vmim` says why"
}
