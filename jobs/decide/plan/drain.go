package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// DrainOutcome is what a drain does to a VM.
type DrainOutcome string

// The outcomes.
const (
	Migrates DrainOutcome = "migrate"
	Restarts DrainOutcome = "restart"
	// Stops means that nothing starts it again.
	Stops DrainOutcome = "stops"
	// Blocks means that its eviction is refused, or that nothing acts on it.
	Blocks DrainOutcome = "blocks"
	NoRoom DrainOutcome = "no-room"
)

// Drained is one VM of a node that is drained.
type Drained struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Outcome   DrainOutcome `json:"outcome"`
	// To is a node that can take it. The scheduler may pick another.
	To      string `json:"to,omitempty"`
	Message string `json:"message,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
	// next is the pod that the scheduler would have to place, or nil.
	next *candidate
	// hangs says that KubeVirt starts a migration that gets nowhere.
	hangs bool
}

// Drainer says what `kubectl drain` would do. Its snapshot must be whole.
type Drainer struct {
	*planner
	ranker *home.Ranker
	nodes  []*fit.Node
	onNode map[string][]*snapshot.Workload
	// stopping holds the pods that the present drain ends for good, which frees their quota.
	stopping []*corev1.Pod
}

// NewDrainer covers every VM that runs, in failback's scope or not.
func NewDrainer(s *snapshot.Snapshot, now time.Time, assumeReady []string) *Drainer {
	d := &Drainer{planner: newPlanner(s, now, Options{AssumeReady: assumeReady}), ranker: home.RankerOf(s), onNode: map[string][]*snapshot.Workload{}}
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		d.nodes = append(d.nodes, d.cluster.Node(name))
	}
	for _, w := range s.Workloads(func(w *snapshot.Workload) bool { return w.VMI != nil && !w.VMI.IsFinal() && s.Nodes[w.Node] != nil }) {
		if w.Pod != nil {
			d.onNode[w.Node] = append(d.onNode[w.Node], w)
		}
	}
	return d
}

// Drain judges one node. Each VM's room counts for the next, and the largest goes first.
func (d *Drainer) Drain(node string) []Drained {
	memory := func(w *snapshot.Workload) int64 {
		requests := fit.RequestsOf(w.Pod)
		return requests.Memory().Value()
	}
	slices.SortFunc(d.onNode[node], func(a, b *snapshot.Workload) int {
		return cmp.Or(cmp.Compare(memory(b), memory(a)), snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)))
	})
	var moves undoing
	defer moves.run()
	all, lost := []Drained{}, []*corev1.Pod(nil)
	d.stopping = nil
	for _, w := range d.onNode[node] {
		if len(d.s.Quotas) > 0 && d.evict(d.ranker.Of(w), d.stopping).Outcome == Stops {
			d.stopping = append(d.stopping, w.Pod)
		}
	}
	for _, each := range d.onNode[node] {
		w := d.ranker.Of(each)
		row := d.evict(w, lost)
		if row.next != nil {
			row = d.place(row, &moves)
		}
		if row.Outcome == Stops || row.Outcome == NoRoom && row.next.method == state.Restart {
			lost = append(lost, w.Pod)
		}
		row.Namespace, row.Name, row.Message = w.Namespace, w.Name, text.Printable(row.Message)
		all = append(all, row)
	}
	slices.SortFunc(all, func(a, b Drained) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return all
}

func blocks(message, remedy string) Drained {
	return Drained{Outcome: Blocks, Message: message, Remedy: remedy}
}

// ifEvacuable returns some words only for a VM that `failback evacuate` may move.
func (d *Drainer) ifEvacuable(w *home.Workload, words string) string {
	if !d.s.InScope(w.Namespace) || d.optedOut(w) != nil {
		return ""
	}
	return words
}

// evict says how KubeVirt answers an eviction, and what follows. lost holds the pods that the drain has ended for good.
func (d *Drainer) evict(w *home.Workload, lost []*corev1.Pod) Drained {
	if !d.cluster.Ready(w.Node) {
		return blocks("its node is down, so it can neither migrate nor shut down",
			"Bring the node back. Or make sure that it is off, and fence it: `"+objects.FenceCommand(w.Node)+"`.")
	}
	if row, found := d.underWay(w); found {
		return row
	}
	switch strategy := d.evictionStrategy(w); {
	case strategy == virtv1.EvictionStrategyExternal:
		return blocks("its evictionStrategy is External, so another controller must move it", "See that this controller runs."+d.ifEvacuable(w, " Or run `failback evacuate "+w.Node+"` first."))
	case strategy != virtv1.EvictionStrategyNone && canMigrate(w):
		return d.migrate(w)
	case strategy == virtv1.EvictionStrategyLiveMigrate, strategy != virtv1.EvictionStrategyNone && w.VMI.IsMigratable():
		return blocks(fmt.Sprintf("its evictionStrategy is %s, and %s", strategy, whyItCannotMigrate(w)),
			"Make it migratable, or stop it."+d.ifEvacuable(w, " Or run `failback evacuate "+w.Node+" --allow-restart` first."))
	}
	if budget := d.budgetForbids(w.Pod, false, lost); budget != "" {
		return blocks(budget, "Loosen the budget, or get the other pods that it covers running.")
	}
	return d.shutDown(w)
}

// underWay judges a VM whose migration already has its place.
func (d *Drainer) underWay(w *home.Workload) (Drained, bool) {
	for _, m := range w.Migrations {
		if why := stuck(d.s, m, d.now); why != nil {
			return blocks(why.message, why.remedy), true
		}
		target := slices.IndexFunc(w.Others, func(pod *corev1.Pod) bool { return pod.Labels[virtv1.MigrationJobLabel] == string(m.UID) })
		if m.IsFinal() || target < 0 {
			continue
		}
		if to := w.Others[target].Spec.NodeName; to != "" {
			return Drained{Outcome: Migrates, To: to, Message: "migration " + m.Name + " is under way"}, true
		}
		return Drained{Outcome: Migrates, next: d.predicted(w, state.Migrate)}, true
	}
	return Drained{}, false
}

func (d *Drainer) migrate(w *home.Workload) Drained {
	next := d.predicted(w, state.Migrate)
	_, overQuota := d.quotaFor(next, d.stopping...)
	lingering := d.secondLauncher(w)
	if lingering != nil && lingering.passing {
		lingering = nil
	}
	if why := cmp.Or(lingering, d.sourceHandlerDown(w), overQuota); why != nil {
		return Drained{Outcome: Blocks, Message: why.message, Remedy: why.remedy, hangs: true}
	}
	return Drained{Outcome: Migrates, next: next}
}

func (d *Drainer) shutDown(w *home.Workload) Drained {
	row := Drained{Outcome: Stops, Remedy: "Start it, or create it, again after the drain."}
	strategy, _ := cmp.Or(w.VM, &virtv1.VirtualMachine{}).RunStrategy() // An invalid one is "".
	row.Message = whyNothingRestartsIt(w, false)
	if w.VM != nil && strategy != virtv1.RunStrategyAlways {
		row.Message = "its runStrategy is " + string(strategy)
	}
	if row.Message == "" {
		next := d.predicted(w, state.Restart)
		row = Drained{Outcome: Restarts, next: next, Remedy: "Make it migratable, or drain at a time when it may restart."}
		if cause := d.preventsTheNextPod(next); cause != "" {
			row = Drained{Outcome: Stops, Message: "its next pod would never start: " + cause, Remedy: "Mend that before the drain."}
		}
	}
	if canMigrate(w) {
		row.Remedy = "It could migrate: set its evictionStrategy to LiveMigrate." + d.ifEvacuable(w, " Or run `failback evacuate "+w.Node+"` first.")
	}
	row.Message = joined(append([]string{row.Message}, d.losses(w)...)...)
	return row
}

func joined(facts ...string) string {
	return strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), "; ")
}

func (d *Drainer) losses(w *home.Workload) (losses []string) {
	if disks := d.localDisks(w); disks != "" {
		losses = append(losses, "it loses what was written to "+disks)
	}
	if isPaused(w) {
		losses = append(losses, "the guest is paused, so its memory is lost")
	}
	if w.Template() == nil {
		return losses
	}
	if volume := launcher.VolumeOnlyInVMI(w.Workload); volume != "" {
		losses = append(losses, "it loses volume "+volume+", which is plugged into the VMI alone")
	}
	if edit := d.pendingEdit(w); edit != "" {
		losses = append(losses, "its next start applies an edit: "+edit)
	}
	return losses
}

func (d *Drainer) place(row Drained, moves *undoing) Drained {
	next := row.next
	if row.To = d.refuge(next); row.To != "" {
		moves.add(d.cluster.Move(&next.Pod, row.To))
		return row
	}
	row.hangs = row.Outcome == Migrates
	fate := "no other node can take it, so it runs on and the drain waits"
	if row.Outcome == Restarts {
		fate = "it is shut down, and no other node can take it"
	}
	row.Outcome, row.Message = NoRoom, joined(fate+text.Because(d.nearestRefusal(next)), d.preemption(next), row.Message)
	row.Remedy = "Mend what the message names, or stop the VM for the drain."
	if slices.ContainsFunc(d.nodes, func(n *fit.Node) bool { return d.admits(next, n) && d.failsOn(next, n) == "" }) {
		row.Remedy = "Free room on another node." + d.ifEvacuable(next.w, " `failback evacuate "+next.w.Node+"` may find a tighter fit.")
	}
	return row
}

// refuge returns the node that the scheduler is likely to pick, or "".
func (d *Drainer) refuge(next *candidate) string {
	var best *fit.Node
	var bestWeight int64
	var bestLoad float64
	for _, n := range d.nodes {
		weight, load := next.w.Ranking.Weight(n.Name), n.Load(&next.Pod)
		better := best == nil || weight > bestWeight || weight == bestWeight && load < bestLoad
		if better && d.schedules(next, n) && d.failsOn(next, n) == "" {
			best, bestWeight, bestLoad = n, weight, load
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}

// schedules reports whether the scheduler could put the pod on another node.
func (d *Drainer) schedules(next *candidate, n *fit.Node) bool {
	return fit.HasRoom(&next.Pod, n) && d.admits(next, n)
}

// admits is the same, room aside.
func (d *Drainer) admits(next *candidate, n *fit.Node) bool {
	return n.Name != next.w.Node && d.cluster.Admits(&next.Pod, n) && fit.MissingLabels(next.CPU, n) == "" && d.schedulerRefuses(next, n) == ""
}

// failsOn says why the guest would not come to run on a node that the scheduler has picked, or returns "".
func (d *Drainer) failsOn(next *candidate, n *fit.Node) string {
	return cmp.Or(d.wouldNotRun(next, n), cpuBarsMigration(next, n), d.gates.HandlerProblem(n.Name), d.gates.ForClaims(n.Node, next.Claims))
}

// nearestRefusal says why the first node that is open to pods cannot take this one.
func (d *Drainer) nearestRefusal(next *candidate) string {
	for _, n := range d.nodes {
		why := cmp.Or(d.schedulerRefuses(next, n), d.failsOn(next, n), fit.Shortage(&next.Pod, n))
		if n.Name != next.w.Node && objects.RunsVMs(n.Node) && d.cluster.Ready(n.Name) && !n.Spec.Unschedulable && why != "" {
			return "on " + n.Name + ", " + why
		}
	}
	return ""
}

// preemption names the pods of lower priority that the scheduler may end to make room, or returns "".
func (d *Drainer) preemption(next *candidate) string {
	if ptr.Deref(next.w.Pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever {
		return ""
	}
	for _, n := range d.nodes {
		lower := slices.DeleteFunc(n.Pods(), func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName == "" || schedulinghelpers.PodPriority(pod) >= priority(next.w)
		})
		slices.SortFunc(lower, func(a, b *corev1.Pod) int { return snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)) })
		var lifted undoing
		var victims []snapshot.Name
		for _, pod := range lower {
			lifted.add(d.cluster.Lift(pod))
		}
		for _, pod := range lower { // Those that it can do without are spared.
			spared := d.schedules(next, n)
			lifted[0]()
			lifted = lifted[1:]
			if spared && !d.schedules(next, n) {
				lifted.add(d.cluster.Lift(pod))
				victims = append(victims, cmp.Or(snapshot.VMIOf(pod), snapshot.NameOf(pod)))
			}
		}
		lifted.run()
		if len(victims) > 0 {
			return fmt.Sprintf("the scheduler may preempt %s on %s", text.Some(victims), n.Name)
		}
	}
	return ""
}
