// Package plan decides which VMs go home, and why the others do not. It is a pure function of a
// snapshot and a time, and boot-watch, the Job and the CLI all call it.
package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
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

// Plan puts every away VM in scope in exactly one of its lists. One that steps aside has a move for each leg.
type Plan struct {
	Moves []Move `json:"moves"`
	Skips []Skip `json:"skips"`
	// Drain is set only if that was asked for.
	Drain []Drained `json:"drain,omitzero"`
	// Warnings says what else may keep that drain from ending, or make it untimely.
	Warnings []string `json:"warnings,omitempty"`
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
	// MakesRoomFor is set on a detour, and names the VM that it lets go home.
	MakesRoomFor string `json:"makesRoomFor,omitempty"`
	// Step counts the moves of a route from 1. They hold only in that order.
	Step int `json:"-"`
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
	// Passing says that only another move, or a pod that is leaving, is in the way.
	Passing bool `json:"-"`
}

// Options narrow or bend a plan. The zero value plans every VM, for every node, as things are.
type Options struct {
	// Triggers, if set, says which nodes' VMs may move.
	Triggers func(node string) bool
	// To, if set, is the one node that VMs may be sent to.
	To string
	// Only, if set, is the one workload to plan for.
	Only *home.Workload
	// Avoid holds nodes that an evacuation sends no VM to.
	Avoid sets.Set[string]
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
	// candidates holds how each workload would have moved, and planned what takes its move back.
	candidates map[*home.Workload]*candidate
	planned    map[*home.Workload]*undoing
	departing  sets.Set[*corev1.Pod]
	refuges    func() []string
	// later sees the cluster without its departing pods, or is nil if there are none. A move must hold in both views.
	later *planner
}

// Make plans the moves. It does not change the snapshot.
func Make(s *snapshot.Snapshot, now time.Time, options Options) Plan {
	if options.Request.Evacuate != "" {
		return evacuation(s, now, options)
	}
	plan := Plan{Moves: []Move{}, Skips: []Skip{}}
	away := slices.DeleteFunc(home.Away(s), options.leavesOut)
	if len(away) == 0 {
		return plan
	}
	sortByPriority(away)
	options.To = cmp.Or(options.To, options.Request.Node)
	p := newPlanner(overridden(s, options.Request), now, options)
	for _, w := range away {
		if move, why := p.decide(w); why != nil {
			plan.Skips = append(plan.Skips, why.skip(w))
		} else {
			plan.Moves = append(plan.Moves, move)
		}
	}
	p.noteFreedRoom(plan.Skips)
	p.untangle(&plan, away)
	p.explainPassing(plan.Skips)
	p.warnOfEarlyRuns(plan.Skips)
	return plan
}

func (o Options) leavesOut(w *home.Workload) bool {
	isAnother := o.Only != nil && (snapshot.NameOf(w) != snapshot.NameOf(o.Only) || w.UID != o.Only.UID)
	return isAnother || !Covers(o.Request, w)
}

func sortByPriority(all []*home.Workload) {
	annotated := make(map[*home.Workload]int, len(all))
	for _, w := range all {
		annotated[w] = annotatedPriority(w)
	}
	slices.SortFunc(all, func(a, b *home.Workload) int {
		return cmp.Or(cmp.Compare(annotated[b], annotated[a]), cmp.Compare(priority(b), priority(a)),
			snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)), strings.Compare(a.Kind(), b.Kind()))
	})
}

func newPlanner(s *snapshot.Snapshot, now time.Time, options Options) *planner {
	p := &planner{s: s, now: now, options: options, gates: gates.New(s, now), storage: storage.Systems(s)}
	p.candidates, p.planned = map[*home.Workload]*candidate{}, map[*home.Workload]*undoing{}
	p.departing, p.refuges = s.Departing(), sync.OnceValue(s.Refuges)
	p.budgets = map[string][]*policyv1.PodDisruptionBudget{}
	for _, budget := range s.Budgets {
		p.budgets[budget.Namespace] = append(p.budgets[budget.Namespace], budget)
	}
	for _, node := range options.AssumeReady {
		p.gates.AssumeOpen(node)
	}
	p.cluster = p.clusterWithout(nil)
	if len(p.departing) > 0 {
		later := *p
		later.cluster = p.clusterWithout(p.departing)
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
	if why == nil || why.passing {
		p.candidates[w] = next
	}
	if why != nil {
		return Move{}, why
	}
	chosen, why := p.chooseHome(next)
	if why == nil {
		why = p.mustWait(chosen.candidate, chosen.target.Name)
	}
	if why != nil {
		return Move{}, why
	}
	p.candidates[w] = chosen.candidate
	p.countAsMade(chosen.candidate, chosen.target.Name)
	return p.moveOf(chosen, state.ForHome), nil
}

// mustWait says why a VM may not move now, although it has a way and a place.
func (p *planner) mustWait(next *candidate, to string) *obstacle {
	_, overQuota := p.quotaFor(next)
	return cmp.Or(p.volumeNotHealthy(next.Claims), p.coolingDown(next.w), p.targetResting(to, next.method), p.outsideWindow(), overQuota, p.refusedLately(next.w, next.method))
}

func (p *planner) countAsMade(next *candidate, to string) {
	p.planned[next.w] = &undoing{}
	for view := p; view != nil; view = view.later {
		p.planned[next.w].add(view.cluster.Move(&next.Pod, to))
	}
}

func (p *planner) moveOf(chosen choice, purpose state.Purpose) Move {
	w := chosen.w
	quota, _ := p.quotaFor(chosen.candidate)
	return Move{
		Trip:    state.Trip{Namespace: w.Namespace, Name: w.Name, From: w.Node, To: chosen.target.Name, Method: chosen.method},
		Purpose: purpose, Workload: w, Footprint: chosen.footprint(), ByRequest: chosen.byRequest, Steered: chosen.steered,
		WaitsFor: cmp.Or(quota, p.onProbation(chosen.candidate)),
	}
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
