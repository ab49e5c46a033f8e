package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/snapshot"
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
	risks, evacuate := d.Holds(node), "; `failback evacuate "+node+"` places the VMs as a whole"
	for i, next := range placed {
		vm := snapshot.NameOf(next.w).String()
		squeezed, sure := d.canBeSqueezedOut(next, slices.Delete(slices.Clone(placed), i, i+1))
		switch trap := d.trapFor(next); {
		case trap != "":
			risks = append(risks, vm+" may hang on "+trap+evacuate)
		case squeezed:
			risks = append(risks, vm+" finds no room if other VMs of the node are placed first"+evacuate)
		case !sure:
			risks = append(risks, vm+" may find no room if other VMs of the node are placed first"+evacuate)
		}
	}
	return risks
}

// Holds names the node's other pods whose disruption budgets would hold its drain.
func (d *Drainer) Holds(node string) (holds []string) {
	for _, pod := range d.cluster.Node(node).Pods() {
		owner := metav1.GetControllerOfNoCopy(pod)
		if pod.Spec.NodeName == "" || snapshot.IsLauncher(pod) || owner != nil && owner.Kind == "DaemonSet" || pod.DeletionTimestamp != nil {
			continue
		}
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
	slices.Sort(holds)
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
}

func (d *Drainer) canBeSqueezedOut(victim *candidate, others []*candidate) (squeezed, sure bool) {
	q := &squeezer{trial: newTrial(d.cluster, append(others, victim), d.schedules), victim: victim}
	for _, n := range d.nodes {
		if q.fits(victim, n) {
			q.open = append(q.open, n)
		}
	}
	q.triesLeft = triesForASqueeze
	eachTakesOneNode := !slices.ContainsFunc(append(others, victim), func(next *candidate) bool {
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
	if q.spent() || q.onlyRoomMatters() && !q.suffice(others, open) {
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
