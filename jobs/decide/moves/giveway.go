package moves

import (
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// unschedulableFor is how long the scheduler may find no room for a target pod. It tries again as other pods go.
const unschedulableFor = 5 * time.Second

// whyGiveWay says why a migration that is not copying yet is in the way, or returns "". KubeVirt evacuates no VM that has
// an unfinished migration, so ours would hold a drain for minutes. refused says that the scheduler is the cause.
func (r *Run) whyGiveWay(s *snapshot.Snapshot, move state.Move, migration *virtv1.VirtualMachineInstanceMigration, now time.Time) (why string, refused bool) {
	vmi, target := s.VMIs[snapshot.Name{Namespace: move.Namespace, Name: move.Name}], s.Nodes[move.To]
	onVMI := vmi.Status.MigrationState
	handedOver := migration.TargetIsHandedOff() || onVMI != nil && onVMI.MigrationUID == migration.UID && migration.UID != ""
	copying := migration.Status.Phase == virtv1.MigrationRunning || handedOver && onVMI != nil && onVMI.StartTimestamp != nil
	noRoom := ""
	if pod := s.TargetPodOf(migration); pod != nil && pod.Spec.NodeName == "" {
		noRoom = pod.Status.Message
	}
	waited := r.refusedFor(move, noRoom != "", now)
	switch unfit := gates.Refuses(s, target); {
	case copying:
	case unfit != "":
		return move.To + " can no longer take it: " + unfit, false
	// Once virt-handler has it, a delete would only abort the copy that is about to empty the source.
	case !handedOver && isDrained(s, vmi):
		return move.From + " is being drained", false
	case waited > unschedulableFor:
		return "its target pod cannot be scheduled: " + noRoom, true
	}
	return "", false
}

func isDrained(s *snapshot.Snapshot, vmi *virtv1.VirtualMachineInstance) bool {
	source := s.Nodes[vmi.Status.NodeName]
	return vmi.IsMarkedForEviction() || source != nil && objects.HasTaint(source, s.DrainTaint())
}
