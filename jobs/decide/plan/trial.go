package plan

import (
	"cmp"
	"slices"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// trial is what the searches share: it tries placements of some VMs out, until its tries are spent.
type trial struct {
	cluster *fit.Cluster
	// accepts judges all but room.
	accepts   func(*candidate, *fit.Node) bool
	triesLeft int
	// accepted remembers its answers. It is nil if they depend on where the other VMs of the search are.
	accepted map[placement]bool
}

type placement struct {
	w    *home.Workload
	node *fit.Node
}

func newTrial(cluster *fit.Cluster, vms []*candidate, accepts func(*candidate, *fit.Node) bool) *trial {
	t := &trial{cluster: cluster, accepts: accepts}
	if !slices.ContainsFunc(vms, (*candidate).heedsOtherPods) {
		t.accepted = map[placement]bool{}
	}
	return t
}

// heedsOtherPods reports whether a hard rule ties the pod's place to that of others.
func (next *candidate) heedsOtherPods() bool {
	return next.hasOtherHardRules() || fit.HasAntiAffinity(next.Pod.Pod)
}

// hasOtherHardRules covers affinity, spread and host ports.
func (next *candidate) hasOtherHardRules() bool {
	pod := next.Pod.Pod
	attracted := len(fit.PodAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution) > 0
	return attracted || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, fit.IsHard) || len(fit.HostPorts(pod)) > 0
}

func (t *trial) onlyRoomMatters() bool { return t.accepted != nil }

func (t *trial) spent() bool { return t.triesLeft <= 0 }

func (t *trial) fits(next *candidate, n *fit.Node) bool {
	t.triesLeft--
	if !fit.HasRoom(&next.Pod, n) {
		return false
	}
	// Where a restart might land depends on the room of other nodes.
	if !t.onlyRoomMatters() || next.method == state.Restart {
		return t.accepts(next, n)
	}
	answer, known := t.accepted[placement{next.w, n}]
	if !known {
		answer = t.accepts(next, n)
		t.accepted[placement{next.w, n}] = answer
	}
	return answer
}

func (next *candidate) memory() int64 { return next.Requests.Memory().Value() }

func largestFirst(a, b *candidate) int {
	return cmp.Or(cmp.Compare(b.memory(), a.memory()), b.Requests.Cpu().Cmp(*a.Requests.Cpu()), snapshot.CompareNames(snapshot.NameOf(a.w), snapshot.NameOf(b.w)))
}

// afterwards returns the candidate for one more move, once this one has been made.
func (next *candidate) afterwards() *candidate {
	again, predicted := *next, *next.Next
	predicted.Replaces, predicted.Pod.Pod = next.Pod.Pod, new(*next.Pod.Pod)
	again.Next = &predicted
	return &again
}

// undoing collects the undo functions of some changes to a view.
type undoing []func()

func (u *undoing) add(undo func()) { *u = append(*u, undo) }

func (u *undoing) run() {
	for _, undo := range slices.Backward(*u) {
		undo()
	}
	*u = nil
}
