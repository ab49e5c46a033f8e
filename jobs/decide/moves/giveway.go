package moves

import (
	"time"

	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// refusedPodLasts is how long a target pod may be refused. The scheduler tries again as other pods go, and Harvester
// raises a quota for a migration.
const refusedPodLasts = 5 * time.Second

// whyGiveWay says why a migration that is not copying yet is in the way, or returns "". KubeVirt evacuates no VM that has
// an unfinished migration, so ours would hold a drain for minutes. refused says that the cluster will not let it start,
// for a cause that the planner may not know.
func (r *Run) whyGiveWay(s *snapshot.Snapshot, move state.Move, migration *virtv1.VirtualMachineInstanceMigration, now time.Time) (why string, refused bool) {
	vmi, target := s.VMIs[snapshot.Name{Namespace: move.Namespace, Name: move.Name}], s.Nodes[move.To]
	onVMI := vmi.Status.MigrationState
	handedOver := migration.TargetIsHandedOff() || onVMI != nil && onVMI.MigrationUID == migration.UID && migration.UID != ""
	copying := migration.Status.Phase == virtv1.MigrationRunning || handedOver && onVMI != nil && onVMI.StartTimestamp != nil
	refusal, stuck := refusalOfTarget(s, migration), plan.Stuck(s, migration, now)
	waited := r.refusedFor(move, refusal != "", now)
	switch gate := gates.OfNode(target, state.Node{}, s.Settings, s.DrainTaint(), now); {
	case copying:
	case !gate.Open && gate.Name != gates.Settling:
		return move.To + " can no longer take it: " + gate.Message, false
	// Once virt-handler has it, a delete would only abort the copy that is about to empty the source.
	case !handedOver && isDrained(s, vmi):
		return move.From + " is being drained", false
	case waited > refusedPodLasts:
		return refusal, true
	case stuck != "":
		return stuck, true
	}
	return "", false
}

func isDrained(s *snapshot.Snapshot, vmi *virtv1.VirtualMachineInstance) bool {
	source := s.Nodes[vmi.Status.NodeName]
	tainted := source != nil && objects.HasTaint(source, s.DrainTaint())
	return vmi.IsMarkedForEviction() || tainted && ptr.Deref(vmi.Spec.EvictionStrategy, virtv1.EvictionStrategyNone) != virtv1.EvictionStrategyNone
}

func refusalOfTarget(s *snapshot.Snapshot, migration *virtv1.VirtualMachineInstanceMigration) string {
	if pod := s.TargetPodOf(migration); pod != nil && pod.Spec.NodeName == "" && pod.Status.Message != "" {
		return "its target pod cannot be scheduled: " + pod.Status.Message
	}
	if objects.RejectedByQuota(migration) {
		return "a quota of namespace " + migration.Namespace + " refuses its target pod"
	}
	return ""
}
