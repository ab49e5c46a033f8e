package plan

import (
	"cmp"
	"fmt"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// stalledAfter is far longer than the seconds that the steps before a copy take, once the target pod runs.
const stalledAfter = 90 * time.Second

// Stuck says why an unfinished migration will not get on by itself, or returns "". The snapshot must hold its target pod and node.
func Stuck(s *snapshot.Snapshot, m *virtv1.VirtualMachineInstanceMigration, now time.Time) string {
	if why := stuck(s, m, now); why != nil {
		return why.message
	}
	return ""
}

func stuck(s *snapshot.Snapshot, m *virtv1.VirtualMachineInstanceMigration, now time.Time) *obstacle {
	vmi := s.VMIs[snapshot.Name{Namespace: m.Namespace, Name: m.Spec.VMIName}]
	if m.IsFinal() || vmi == nil {
		return nil
	}
	subject, phase, since := "migration "+m.Name, m.Status.Phase, cooldown.EndOf(m)
	pod, target := s.TargetPodOf(m), ""
	if pod != nil {
		target = pod.Spec.NodeName
	}
	if onVMI := vmi.Status.MigrationState; onVMI != nil && m.TargetIsHandedOff() {
		target = cmp.Or(onVMI.TargetNode, target)
	}
	targetReady, _ := objects.NodeReady(s.Nodes[target])
	switch {
	case s.Nodes[target] != nil && !targetReady:
		return stays(MigrationStuck, subject+" cannot end, because its target "+target+" is down; the guest runs on").
			until(ReviveOrFence(target))
	case phase == virtv1.MigrationPreparingTarget && now.Sub(since) > stalledAfter, phase == virtv1.MigrationTargetReady && now.Sub(since) > stalledAfter:
		return stays(MigrationStuck, fmt.Sprintf("%s has stalled in %s since %s", subject, phase, text.Time(since)))
	case objects.MigrationIsPending(m) && pod != nil && now.Sub(pod.CreationTimestamp.Time) > stalledAfter && launcher.HasHotplugs(vmi):
		return stays(MigrationStuck, subject+" has its target pod "+pod.Name+", and waits for the pod that attaches its hotplugged volumes there; nothing times that out").
			until(fmt.Sprintf("Mend that pod: `kubectl get pods -n %s -l kubevirt.io=hotplug-disk`. Or end it: `kubectl delete vmim %s -n %[1]s`.", m.Namespace, m.Name))
	}
	return nil
}
