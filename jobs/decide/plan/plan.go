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

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/storage"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Plan puts every away VM in scope in exactly one of its lists.
type Plan struct {
	Moves []Move `json:"moves"`
	Skips []Skip `json:"skips"`
	// Drain is set only if that was asked for.
	Drain []Drained `json:"drain,omitzero"`
}

// Move is a VM that can go home now, if the moves before it are made.
type Move struct {
	state.Trip
	Purpose   state.Purpose   `json:"-"`
	Workload  *home.Workload  `json:"-"`
	Footprint state.Footprint `json:"-"`
	// ByRequest says that a restart is asked of KubeVirt, and is no eviction.
	ByRequest bool `json:"byRequest,omitempty"`
	// Steered says that a restart counts on the webhook to send the new pod to the target.
	Steered bool `json:"steered,omitempty"`
	// WaitsFor names what keeps it from starting this very moment, and will pass by itself.
	WaitsFor string `json:"waitsFor,omitempty"`
}

// Skip is a VM that stays where it is.
type Skip struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
	// Home is the node that the VM likes best.
	Home    string `json:"home"`
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
	// Since and Cause say when it left its home, and why. Only a survey fills them in.
	Since    time.Time      `json:"since,omitzero"`
	Cause    string         `json:"cause,omitempty"`
	Workload *home.Workload `json:"-"`
	// AwaitsADecision says that only a change to the VM, or to the settings, can end the reason.
	AwaitsADecision bool `json:"-"`
}

// Options narrow or bend a plan. The zero value plans every VM, for every node, as things are.
type Options struct {
	// Triggers, if set, says which nodes' VMs may move.
	Triggers func(node string) bool
	// To, if set, is the one node that VMs may be sent to.
	To string
	// Only, if set, is the one workload to plan for.
	Only *home.Workload
	// BackOff leaves alone the VMs whose moves were refused a short while ago.
	BackOff bool
	// AssumeReady lists nodes to treat as back, with every gate open.
	AssumeReady []string
	// Request is what an operator has asked for.
	Request state.Request
}

// Triggered returns the options of a run that a return started.
func Triggered(s *snapshot.Snapshot) Options {
	return Options{BackOff: true, Triggers: func(node string) bool { return s.State.ReturnPending(node, s.Settings) }}
}

type planner struct {
	s       *snapshot.Snapshot
	now     time.Time
	options Options
	gates   *gates.Checker
	storage []storage.System
	budgets map[string][]*policyv1.PodDisruptionBudget
	cluster *fit.Cluster
	// candidates holds how each workload would have moved, and vacated the nodes that planned moves leave.
	candidates map[*home.Workload]*candidate
	vacated    sets.Set[string]
	// later sees the cluster without its departing pods, or is nil if there are none. A move must hold in both views.
	later *planner
}

// Make plans the moves. It does not change the snapshot.
func Make(s *snapshot.Snapshot, now time.Time, options Options) Plan {
	plan := Plan{Moves: []Move{}, Skips: []Skip{}}
	away := slices.DeleteFunc(home.Away(s), func(w *home.Workload) bool {
		isAnother := options.Only != nil && (snapshot.NameOf(w) != snapshot.NameOf(options.Only) || w.UID != options.Only.UID)
		return isAnother || !covers(options.Request, w)
	})
	if len(away) == 0 {
		return plan
	}
	slices.SortFunc(away, func(a, b *home.Workload) int {
		return cmp.Or(cmp.Compare(annotatedPriority(b), annotatedPriority(a)), cmp.Compare(priority(b), priority(a)),
			snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)), strings.Compare(a.Kind(), b.Kind()))
	})
	options.To = cmp.Or(options.To, options.Request.Node)
	p := newPlanner(overridden(s, options.Request), now, options)
	for _, w := range away {
		if move, why := p.decide(w); why != nil {
			plan.Skips = append(plan.Skips, why.skip(w))
		} else {
			plan.Moves = append(plan.Moves, move)
		}
	}
	p.explainRoom(plan.Skips)
	return plan
}

func newPlanner(s *snapshot.Snapshot, now time.Time, options Options) *planner {
	p := &planner{s: s, now: now, options: options, gates: gates.New(s, now), storage: storage.Systems(s)}
	p.candidates, p.vacated = map[*home.Workload]*candidate{}, sets.New[string]()
	p.budgets = map[string][]*policyv1.PodDisruptionBudget{}
	for _, budget := range s.Budgets {
		p.budgets[budget.Namespace] = append(p.budgets[budget.Namespace], budget)
	}
	for _, node := range options.AssumeReady {
		p.gates.AssumeOpen(node)
	}
	p.cluster = p.clusterWithout(nil)
	if pods := s.Departing(); len(pods) > 0 {
		later := *p
		later.cluster = p.clusterWithout(pods)
		p.later = &later
	}
	return p
}

func (p *planner) clusterWithout(pods sets.Set[*corev1.Pod]) *fit.Cluster {
	cluster := fit.NewCluster(p.s, p.options.AssumeReady, pods)
	for _, move := range p.s.State.InFlight {
		cluster.Reserve(standIn(move), move.To, func(pod *corev1.Pod) bool { return p.madeBy(move, pod) })
	}
	return cluster
}

func priority(w *home.Workload) int32 {
	if w.Pod == nil {
		return 0
	}
	return schedulinghelpers.PodPriority(w.Pod)
}

// decide runs the checks in the order of the reasons: may it move, how, where to, and may it now.
func (p *planner) decide(w *home.Workload) (Move, *obstacle) {
	if why := first(w, homeGone, p.optedOut, p.notRunning, p.migrating, p.pinnedByHand, p.awaitsAVerdict, p.notStamped, busy, p.sourceHandlerDown); why != nil {
		return Move{}, why
	}
	next, why := p.candidate(w)
	if why != nil {
		return Move{}, why
	}
	p.candidates[w] = next
	chosen, why := p.chooseHome(next)
	if why != nil {
		return Move{}, why
	}
	to, method := chosen.target.Name, chosen.method
	waitsFor, overQuota := p.quotaFor(chosen.candidate)
	if why := cmp.Or(p.volumeNotHealthy(chosen.Claims), p.coolingDown(w), p.targetResting(to, method), p.outsideWindow(), overQuota, p.refusedLately(w, method)); why != nil {
		return Move{}, why
	}
	for view := p; view != nil; view = view.later {
		view.cluster.Move(&chosen.Pod, to)
	}
	p.vacated.Insert(w.Node)
	trip := state.Trip{Namespace: w.Namespace, Name: w.Name, From: w.Node, To: to, Method: method}
	return Move{Trip: trip, Purpose: state.ForHome, Workload: w, Footprint: chosen.footprint(), ByRequest: chosen.byRequest, Steered: chosen.steered, WaitsFor: cmp.Or(waitsFor, p.onProbation(chosen.candidate))}, nil
}

func first(w *home.Workload, checks ...func(*home.Workload) *obstacle) *obstacle {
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
	run.Skipped, run.Skips = len(p.Skips), p.FirstSkips()
	for _, move := range p.Moves {
		run.Add(state.Outcome{Trip: move.Trip, Result: state.Planned})
	}
}

// FirstSkips returns the skips that a run's record has room for.
func (p Plan) FirstSkips() (skips []state.Skip) {
	for _, skip := range p.Skips[:min(len(p.Skips), state.MostNamed)] {
		skips = append(skips, state.Skip{Namespace: skip.Namespace, Name: skip.Name, Reason: string(skip.Reason)})
	}
	return skips
}

// Logs returns the plan's one line, and a verbose one for each skip.
func (p Plan) Logs() []action.Action {
	logs := []action.Action{action.Info("Planned", "moves", len(p.Moves), "skips", len(p.Skips), "reasons", Summary(p.Skips))}
	for _, skip := range p.Skips {
		values := []any{"vm", skip.Namespace + "/" + skip.Name, "reason", skip.Reason, "message", skip.Message}
		logs = append(logs, action.Log{Verbosity: 2, Message: "Skipping", Values: values})
	}
	return logs
}
