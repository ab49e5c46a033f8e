package moves

import (
	"fmt"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// cancelWithin is how long KubeVirt gets to act on a cancellation, before the move ends without that.
const cancelWithin = 30 * time.Second

func (r *Run) judgeMigration(s *snapshot.Snapshot, move state.Move, now time.Time) progress {
	migration := s.Migrations[snapshot.Name{Namespace: move.Namespace, Name: move.ID}]
	vmi := s.VMIs[snapshot.Name{Namespace: move.Namespace, Name: move.Name}]
	running := vmi != nil && vmi.UID == move.UID && vmi.Status.Phase == virtv1.Running
	over := migration == nil || migration.IsFinal()
	p := progress{started: migration != nil || r.knownStarted(move)}
	switch {
	case running && vmi.Status.NodeName == move.To:
		if over || r.late(move, now) {
			return p.ends(state.Succeeded, "")
		}
		return p
	case !p.started:
		return r.judgeUnseen(move, now)
	case move.Phase == state.Cancelling:
		return judgeCancellation(move, migration, now)
	case migration == nil:
		return p.ends(state.Failed, "someone deleted migration "+move.ID)
	case migration.Status.Phase == virtv1.MigrationSucceeded && running:
		return p.ends(state.Failed, "the migration ended with the VM on "+vmi.Status.NodeName)
	case over:
		return p.ends(state.Failed, "migration "+move.ID+" failed"+failureReason(migration))
	}
	target := s.Nodes[move.To]
	switch ready, _ := objects.NodeReady(target); {
	case !ready || target.Status.NodeInfo.BootID != move.BootID:
		p.giveUp = move.To + " went down again"
	case !running:
		p.giveUp = "the VM stopped"
	case r.late(move, now):
		p.giveUp = fmt.Sprintf("it took over %s (moveTimeout)", r.settings.MoveTimeout)
	default:
		return p
	}
	p.cancel = migration
	return p
}

// judgeCancellation waits for KubeVirt to abort the migration. The guest then runs on where it is.
func judgeCancellation(move state.Move, migration *virtv1.VirtualMachineInstanceMigration, now time.Time) progress {
	cancelled := move.CancelReason + ", so the migration was cancelled"
	switch {
	case migration == nil || migration.IsFinal():
		return progress{}.ends(state.Failed, cancelled)
	case migration.DeletionTimestamp == nil: // The run that decided this was killed.
		return progress{cancel: migration}
	case now.Sub(move.CancelledAt) > cancelWithin:
		return progress{}.ends(state.Failed, cancelled+", but KubeVirt has not acted on that yet")
	}
	return progress{}
}

func failureReason(migration *virtv1.VirtualMachineInstanceMigration) string {
	if s := migration.Status.MigrationState; s != nil && s.FailureReason != "" {
		return ": " + s.FailureReason
	}
	return "; `kubectl describe vmim` says why"
}
