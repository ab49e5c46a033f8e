package returns

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// mostParked bounds what an idle tick reads, and parkedFor how late a remedy works for the VMs past that.
	mostParked = 20
	parkedFor  = 10 * time.Minute
)

// park lets the returns whose VMs all wait for someone's decision rest. A tick then reads those VMs, and not the cluster.
func park(st *state.State, s *snapshot.Snapshot, d decision, away []plan.Skip) {
	for name, v := range d.verdicts {
		allAwait := !slices.ContainsFunc(v.Waiting, func(row plan.Skip) bool { return !row.AwaitsADecision })
		record := st.Nodes[name]
		if record != nil && record.Pending != nil {
			record.Pending.Parked = v.Verdict == report.Wait && v.Gate.Open && len(v.Waiting) > 0 && allAwait && !st.MovingTo(name)
		}
	}
	parked := state.Parked{Until: cmp.Or(st.Parked.Until, state.Stamp(s.TakenAt.Add(parkedFor)))}
	for _, row := range away {
		isParked := func(c home.Choice) bool { return ptr.Deref(st.Node(c.Node.Name).Pending, state.Return{}).Parked }
		if len(parked.Families) < mostParked && !row.Reason.Final() && slices.ContainsFunc(row.Workload.Ranking.Better(row.Node), isParked) {
			parked.Families = append(parked.Families, row.Workload.Family())
		}
	}
	parked.Digest = digestOf(s, parked.Families)
	if st.Parked = parked; len(parked.Families) == 0 {
		unpark(st)
	}
}

// reviewParked wakes them all once someone may have decided.
func reviewParked(s *snapshot.Snapshot) {
	parked := s.State.Parked
	left := parked.Until.Sub(s.TakenAt)
	if left <= 0 || left > parkedFor || digestOf(s, parked.Families) != parked.Digest {
		unpark(s.State)
	}
}

func unpark(st *state.State) {
	st.Parked = state.Parked{}
	for _, record := range st.Nodes {
		if record.Pending != nil {
			record.Pending.Parked = false
		}
	}
}

func digestOf(s *snapshot.Snapshot, families []state.Family) state.Key {
	parts := []string{fmt.Sprint(ptr.Deref(s.ConfigMaps[names.Config], corev1.ConfigMap{}).Data, s.Settings.Method)}
	for _, f := range families {
		owner := snapshot.Name{Namespace: f.Subject.Namespace, Name: f.Subject.Name}
		var meta metav1.ObjectMeta
		switch f.Subject.Kind {
		case names.KindVM:
			meta = ptr.Deref(s.VMs[owner], virtv1.VirtualMachine{}).ObjectMeta
		case names.KindVMIRS:
			meta = ptr.Deref(s.VMIRSs[owner], virtv1.VirtualMachineInstanceReplicaSet{}).ObjectMeta
		case names.KindReplicaSet:
			meta = ptr.Deref(s.ReplicaSets[owner], appsv1.ReplicaSet{}).ObjectMeta
		}
		vmi := ptr.Deref(s.VMIs[snapshot.Name{Namespace: owner.Namespace, Name: f.Instance}], virtv1.VirtualMachineInstance{})
		parts = append(parts, fmt.Sprint(meta.UID, meta.Generation, meta.Annotations, vmi.UID, vmi.Annotations, vmi.Status.NodeName))
		for _, c := range vmi.Status.Conditions {
			parts = append(parts, string(c.Type), string(c.Status))
		}
	}
	return state.KeyOf(parts...)
}
