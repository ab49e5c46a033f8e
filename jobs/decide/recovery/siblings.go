package recovery

import (
	"fmt"
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// Shortfall says what the workload's replica set or pool lacks beside it, or returns "".
func Shortfall(s *snapshot.Snapshot, w *snapshot.Workload) string {
	if w.VM != nil {
		return poolShortfall(s, w.VM)
	}
	live := 0
	for _, sibling := range s.Instances(w.Family()) {
		if !sibling.Live() {
			continue
		}
		live++
		if sibling.UID != w.UID && !sibling.Ready {
			return "its sibling " + sibling.Name + " is not Ready"
		}
	}
	if owner := ownerOf(s, w.Subject()); live < owner.replicas {
		return fmt.Sprintf("its replica set has only %d of %d replicas%s", live, owner.replicas, text.Because(owner.failure))
	}
	return ""
}

func poolShortfall(s *snapshot.Snapshot, vm *virtv1.VirtualMachine) string {
	pool := objects.PoolOf(vm)
	if pool == "" {
		return ""
	}
	var unready []string
	for _, other := range s.VMs {
		if other != vm && objects.PoolOf(other) == pool && objects.VMIsDown(other) {
			unready = append(unready, other.Name)
		}
	}
	if len(unready) == 0 {
		return ""
	}
	return "its sibling " + slices.Min(unready) + " is not Ready"
}
