// Package plan decides which VMs go home, and why the others do not. It is a pure function of a
// snapshot and a time, and boot-watch, the Job and the CLI all call it.
package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
)

// Plan puts every away VM in scope in exactly one of its lists.
type Plan struct {
	Moves []Move `json:"moves"`
	Skips []Skip `json:"skips"`
}

// Move is a VM that can go home now, if the moves before it are made.
type Move struct {
	state.Trip
	Workload  *snapshot.Workload `json:"-"`
	Footprint state.Footprint    `json:"-"`
}

// CanLead reports whether the move can be judged with no other VMI read. Only those tell which pods are a
// migration's source, and a pod that goes can spoil a restart, a spread or an affinity.
func (m Move) CanLead() bool {
	return m.Workload.VMI != nil && m.Method == state.Migrate && !m.Footprint.Alone
}

// Skip is a VM that stays where it is.
type Skip struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
	// Home is the node that the VM likes best.
	Home     string             `json:"home"`
	Reason   Reason             `json:"reason"`
	Message  string             `json:"message"`
	Remedy   string             `json:"remedy"`
	Workload *snapshot.Workload `json:"-"`
}

// Options narrow or bend a plan. The zero value plans every VM, for every node, as things are.
type Options struct {
	// Target, if set, says which nodes VMs may be sent to.
	Target func(node string) bool
	// Only, if set, is the one workload to plan for.
	Only *snapshot.Workload
	// AssumeReady lists nodes to treat as back, with every gate open.
	AssumeReady []string
}

// Triggered returns the options of a run that a return started.
func Triggered(s *snapshot.Snapshot) Options {
	return Options{Target: func(node string) bool { return s.State.Owes(node, s.Settings) }}
}

// obstacle is a reason with its particulars. A nil obstacle means that a check passed.
type obstacle struct {
	reason  Reason
	message string
}

type planner struct {
	s       *snapshot.Snapshot
	now     time.Time
	options Options
	gates   *gates.Keeper
	cluster *cluster
	// later sees the cluster without its departing pods, or is nil if there are none. A move must hold in both views.
	later *planner
}

// Make plans the moves. It does not change the snapshot.
func Make(s *snapshot.Snapshot, now time.Time, options Options) Plan {
	plan := Plan{Moves: []Move{}, Skips: []Skip{}}
	away := slices.DeleteFunc(s.Away(), func(w *snapshot.Workload) bool {
		return options.Only != nil && (snapshot.NameOf(w) != snapshot.NameOf(options.Only) || w.UID != options.Only.UID)
	})
	if len(away) == 0 {
		return plan
	}
	slices.SortFunc(away, func(a, b *snapshot.Workload) int {
		return cmp.Or(cmp.Compare(priority(b), priority(a)),
			snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)), strings.Compare(a.Kind(), b.Kind()))
	})
	p := &planner{s: s, now: now, options: options, gates: gates.New(s, now), cluster: newCluster(s, options.AssumeReady, nil)}
	if pods := s.Departing(); len(pods) > 0 {
		later := *p
		later.cluster = newCluster(s, options.AssumeReady, pods)
		p.later = &later
	}
	for _, node := range options.AssumeReady {
		p.gates.AssumeOpen(node)
	}
	for _, w := range away {
		if move, why := p.decide(w); why != nil {
			plan.Skips = append(plan.Skips, newSkip(w, *why))
		} else {
			plan.Moves = append(plan.Moves, move)
		}
	}
	return plan
}

func priority(w *snapshot.Workload) int32 {
	if w.Pod == nil {
		return 0
	}
	return schedulinghelpers.PodPriority(w.Pod)
}

func newSkip(w *snapshot.Workload, why obstacle) Skip {
	return Skip{
		Namespace: w.Namespace, Name: w.Name, Node: w.Node, Home: w.Ranking[0].Node.Name,
		Reason: why.reason, Message: why.message, Remedy: why.reason.Remedy(), Workload: w,
	}
}

// decide runs the checks in the order of the reasons: may it move, how, where to, and may it now.
func (p *planner) decide(w *snapshot.Workload) (Move, *obstacle) {
	if why := first(w, optedOut, p.notRunning, p.migrating, p.pinnedByHand, notStamped); why != nil {
		return Move{}, why
	}
	method, why := p.method(w)
	if why != nil {
		return Move{}, why
	}
	next := p.nextPod(w, method)
	target, why := p.chooseHome(next)
	if why != nil {
		return Move{}, why
	}
	if why := cmp.Or(p.volumeNotHealthy(w), p.coolingDown(w), p.targetResting(target.Name, method), p.outsideWindow()); why != nil {
		return Move{}, why
	}
	for view := p; view != nil; view = view.later {
		view.cluster.move(next, target.Name)
	}
	trip := state.Trip{Namespace: w.Namespace, Name: w.Name, From: w.Node, To: target.Name, Method: method}
	return Move{Trip: trip, Workload: w, Footprint: next.footprint()}, nil
}

func first(w *snapshot.Workload, checks ...func(*snapshot.Workload) *obstacle) *obstacle {
	for _, check := range checks {
		if why := check(w); why != nil {
			return why
		}
	}
	return nil
}

// Summary counts the skips by reason, as "CoolingDown=1 NoRoomAtHome=3".
func Summary(skips []Skip) string {
	counts := map[Reason]int{}
	for _, skip := range skips {
		counts[skip.Reason]++
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s=%d", reason, counts[reason]))
	}
	return strings.Join(parts, " ")
}

// Record adds the moves to the record of a run that only reports them.
func (p Plan) Record(run *state.Run) {
	run.Skipped = len(p.Skips)
	for _, move := range p.Moves {
		run.Add(state.Outcome{Trip: move.Trip, Result: state.Planned})
	}
}

// Log writes the plan's one line.
func (p Plan) Log(log klog.Logger) {
	log.Info("Planned", "moves", len(p.Moves), "skips", len(p.Skips), "reasons", Summary(p.Skips))
	for _, skip := range p.Skips {
		log.V(2).Info("Skipping", "vm", skip.Namespace+"/"+skip.Name, "reason", skip.Reason, "message", skip.Message)
	}
}
