package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// triesForASqueeze bounds the search for an order of evictions that leaves one VM no room.
const triesForASqueeze = 20_000

// Risks says what may keep the drain of a node from ending, although its rows look well. A drain evicts all pods at
// once, so the scheduler may place them in any order.
func (d *Drainer) Risks(node string, rows []Drained) []string {
	var placed []*candidate
	for _, row := range rows {
		if row.next != nil && row.To != "" {
			placed = append(placed, row.next)
		}
	}
	slices.SortFunc(placed, largestFirst)
	risks, plainPods := slices.Concat(d.Holds(node), d.arrivals(node), d.heldSlots(rows)), d.replacements(node)
	for i, next := range placed {
		vm, evacuate := snapshot.NameOf(next.w).String(), d.ifEvacuable(next.w, "; `failback evacuate "+node+"` places the VMs as a whole")
		squeezed, sure := d.canBeSqueezedOut(next, slices.Concat(placed[:i], placed[i+1:], plainPods))
		switch trap := d.trapFor(next); {
		case trap != "":
			risks = append(risks, vm+" may hang on "+trap+evacuate)
		case squeezed:
			risks = append(risks, vm+" finds no room if others from the node are placed first"+evacuate)
		case !sure:
			risks = append(risks, vm+" may find no room if others from the node are placed first"+evacuate)
		}
	}
	return risks
}

// evicted returns the pods of a node, launchers aside, that a drain evicts.
func (d *Drainer) evicted(node string) []*corev1.Pod {
	pods := slices.DeleteFunc(d.cluster.Node(node).Pods(), func(pod *corev1.Pod) bool {
		owner := ptr.Deref(metav1.GetControllerOfNoCopy(pod), metav1.OwnerReference{})
		staysOnItsNode := owner.Kind == "DaemonSet" || owner.Kind == "Node"
		return pod.Spec.NodeName == "" || snapshot.IsLauncher(pod) || staysOnItsNode || pod.DeletionTimestamp != nil
	})
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)) })
	return pods
}

// replacements returns the pods that those would be replaced by. They compete with the VMs for room.
func (d *Drainer) replacements(node string) (all []*candidate) {
	for _, pod := range d.evicted(node) {
		owner := ptr.Deref(metav1.GetControllerOfNoCopy(pod), metav1.OwnerReference{})
		if !slices.Contains([]string{names.KindReplicaSet, "StatefulSet", "Job", "ReplicationController"}, owner.Kind) {
			continue
		}
		next := fit.Pod{Pod: new(*pod), Requests: fit.RequestsOf(pod), Replaces: pod}
		next.Spec.NodeName, next.Spec.Resources = "", &corev1.ResourceRequirements{Requests: next.Requests}
		w := &home.Workload{Workload: &snapshot.Workload{ObjectMeta: &pod.ObjectMeta, Node: node, Pod: pod}}
		all = append(all, &candidate{Next: &launcher.Next{Pod: next}, w: w, method: state.Restart})
	}
	slices.SortFunc(all, largestFirst)
	return all
}

// heldSlots warns if the migrations that cannot start are enough to take every slot that the node has.
func (d *Drainer) heldSlots(rows []Drained) []string {
	slots := uint32(2)
	if kv := d.s.KubeVirt; kv != nil && kv.Spec.Configuration.MigrationConfiguration != nil {
		slots = ptr.Deref(kv.Spec.Configuration.MigrationConfiguration.ParallelOutboundMigrationsPerNode, slots)
	}
	var hanging uint32
	for _, row := range rows {
		if row.hangs {
			hanging++
		}
	}
	if hanging < slots || !slices.ContainsFunc(rows, func(row Drained) bool { return row.Outcome == Migrates }) {
		return nil
	}
	return []string{fmt.Sprintf("%d migrations that cannot start may take the node's slots, so that the others wait behind them", hanging)}
}

// arrivals names the VMs that are migrating to the node.
func (d *Drainer) arrivals(node string) (all []string) {
	for _, m := range d.s.Migrations {
		if m.IsFinal() {
			continue
		}
		if target := d.s.TargetPodOf(m); target != nil && target.Spec.NodeName == node && !objects.PodEnded(target) {
			all = append(all, fmt.Sprintf("%s/%s is migrating to the node; wait until migration %s has ended", m.Namespace, m.Spec.VMIName, m.Name))
		}
	}
	slices.Sort(all)
	return all
}

// Holds names the node's other pods whose disruption budgets would hold its drain.
func (d *Drainer) Holds(node string) (holds []string) {
	for _, pod := range d.evicted(node) {
		why := d.budgetForbids(pod, false, nil)
		for _, system := range d.storage {
			if cause, known := system.HoldsDrain(pod); known && why != "" {
				why = cause
			}
		}
		if why != "" {
			holds = append(holds, fmt.Sprintf("the drain will not end while pod %s cannot be evicted: %s", snapshot.NameOf(pod), why))
		}
	}
	return holds
}

// trapFor names a node that the scheduler may pick, although the guest would not run there, or returns "".
func (d *Drainer) trapFor(next *candidate) string {
	for _, n := range d.nodes {
		if why := d.failsOn(next, n); why != "" && d.schedules(next, n) {
			return n.Name + ", which the scheduler may pick: " + why
		}
	}
	return ""
}

// squeezer places other VMs so as to take every node from one.
type squeezer struct {
	*trial
	victim *candidate
	// open holds the nodes that could take it if it went first.
	open []*fit.Node
	// onlyByRoom says that none of the others can keep it off a node in any other way.
	onlyByRoom bool
}

func (d *Drainer) canBeSqueezedOut(victim *candidate, others []*candidate) (squeezed, sure bool) {
	q := &squeezer{trial: newTrial(d.cluster, append(others, victim), d.schedules), victim: victim}
	for _, n := range d.nodes {
		if q.fits(victim, n) {
			q.open = append(q.open, n)
		}
	}
	q.triesLeft = triesForASqueeze
	repels := func(other *candidate) bool {
		return d.cluster.Repels(other.Pod.Pod, victim.Pod.Pod) || d.cluster.Repels(victim.Pod.Pod, other.Pod.Pod)
	}
	q.onlyByRoom = !victim.hasOtherHardRules() && !slices.ContainsFunc(others, repels)
	eachTakesOneNode := q.onlyByRoom || !slices.ContainsFunc(append(others, victim), func(next *candidate) bool {
		return snapshot.ReachesPastItsNode(next.Spec.Affinity) || len(next.Spec.TopologySpreadConstraints) > 0
	})
	if len(others) == 0 || eachTakesOneNode && len(q.open) > len(others) {
		return false, true
	}
	squeezed = q.fill(others, 0)
	return squeezed, squeezed || !q.spent()
}

// fill tries the others, from some index on, on the first node that is still open.
func (q *squeezer) fill(others []*candidate, from int) bool {
	open := slices.DeleteFunc(slices.Clone(q.open), func(n *fit.Node) bool { return !q.fits(q.victim, n) })
	if len(open) == 0 {
		return true
	}
	if q.spent() || q.onlyByRoom && !q.suffice(others, open) {
		return false
	}
	for i, other := range others[from:] {
		sameAsTheLast := i > 0 && q.onlyRoomMatters() && maps.EqualFunc(other.Requests, others[from+i-1].Requests, resource.Quantity.Equal) && q.fits(others[from+i-1], open[0])
		if sameAsTheLast || !q.fits(other, open[0]) {
			continue
		}
		undo, next := q.cluster.Move(&other.Pod, open[0].Name), from+i
		if !q.fits(q.victim, open[0]) {
			next = 0
		}
		found := q.fill(slices.Delete(slices.Clone(others), from+i, from+i+1), next)
		undo()
		if found {
			return true
		}
	}
	return false
}

// suffice compares sums: a node is taken only if the others use up what it has to spare of some resource.
func (q *squeezer) suffice(others []*candidate, open []*fit.Node) bool {
	one := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(1, resource.DecimalSI)}
	total, wanted := corev1.ResourceList{}, maps.Clone(q.victim.Requests)
	fit.AddTo(wanted, one)
	for _, other := range others {
		fit.AddTo(total, other.Requests)
		fit.AddTo(total, one)
	}
	needed := corev1.ResourceList{}
	for _, n := range open {
		scarce := corev1.ResourceList{}
		for name, want := range wanted {
			spare := n.Free(name)
			spare.Sub(want)
			if spare.Cmp(total[name]) < 0 {
				scarce[name] = spare
			}
		}
		if len(scarce) == 0 {
			return false
		}
		if len(scarce) == 1 {
			fit.AddTo(needed, scarce)
		}
	}
	return !slices.ContainsFunc(slices.Collect(maps.Keys(needed)), func(name corev1.ResourceName) bool { return new(needed[name]).Cmp(total[name]) >= 0 })
}
