package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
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
}

// Drainer says what `kubectl drain` would do. Its snapshot must be whole.
type Drainer struct {
	*planner
	ranker *home.Ranker
	nodes  []*fit.Node
	onNode map[string][]*snapshot.Workload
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
	all := []Drained{}
	for _, each := range d.onNode[node] {
		w := d.ranker.Of(each)
		row := Drained{Namespace: w.Namespace, Name: w.Name}
		row.Outcome, row.Message = d.evict(w)
		if row.Outcome == Migrates || row.Outcome == Restarts {
			method := state.Method(row.Outcome)
			next := &candidate{Next: launcher.Predict(d.s, each, method), w: w, method: method}
			row.To = d.refuge(w, next)
			if row.To != "" {
				d.cluster.Move(&next.Pod, row.To)
				defer d.cluster.MoveBack(&next.Pod, row.To)
			} else {
				row.Outcome, row.Message = NoRoom, withoutRefuge[row.Outcome]
			}
		}
		all = append(all, row)
	}
	slices.SortFunc(all, func(a, b Drained) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return all
}

var withoutRefuge = map[DrainOutcome]string{
	Migrates: "no other node can take it, so it runs on and the drain waits",
	Restarts: "it is shut down, and no other node can take it",
}

// evict says how KubeVirt answers an eviction, and what follows.
func (d *Drainer) evict(w *home.Workload) (DrainOutcome, string) {
	switch strategy := d.evictionStrategy(w); {
	case strategy == virtv1.EvictionStrategyExternal:
		return Blocks, "its evictionStrategy is External, so another controller must move it"
	case strategy != virtv1.EvictionStrategyNone && canMigrate(w):
		return Migrates, ""
	case strategy == virtv1.EvictionStrategyLiveMigrate, strategy != virtv1.EvictionStrategyNone && w.VMI.IsMigratable():
		return Blocks, fmt.Sprintf("its evictionStrategy is %s, and it cannot migrate", strategy)
	}
	if budget := d.budgetForbids(&candidate{w: w}); budget != "" {
		return Blocks, budget
	}
	if strategy, _ := cmp.Or(w.VM, &virtv1.VirtualMachine{}).RunStrategy(); w.VM != nil && strategy != virtv1.RunStrategyAlways {
		return Stops, "its runStrategy is " + string(strategy)
	}
	if why := whyNothingRestartsIt(w, false); why != "" {
		return Stops, why
	}
	return Restarts, ""
}

// refuge returns the node that the scheduler is likely to pick, or "".
func (d *Drainer) refuge(w *home.Workload, next *candidate) string {
	var best *fit.Node
	var bestWeight int64
	var bestLoad float64
	for _, n := range d.nodes {
		weight, load := w.Ranking.Weight(n.Name), n.Load(&next.Pod)
		better := best == nil || weight > bestWeight || weight == bestWeight && load < bestLoad
		if better && n.Name != w.Node && d.takes(next, n) {
			best, bestWeight, bestLoad = n, weight, load
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}

func (d *Drainer) takes(next *candidate, n *fit.Node) bool {
	return d.cluster.Admits(&next.Pod, n) && fit.Shortage(&next.Pod, n) == "" && cpuBarsMigration(next, n) == "" && d.schedulerRefuses(next, n) == "" && d.wouldNotRun(next, n) == ""
}
