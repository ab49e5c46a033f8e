package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

const leaveToTheDrain = "Or leave it to `kubectl drain`: `failback plan --drain %s` says what that would do."

// evacuation plans the moves that empty a cordoned node. Like a drain, it heeds no cooldown and no window.
func evacuation(s *snapshot.Snapshot, now time.Time, options Options) Plan {
	plan, node := Plan{Moves: []Move{}, Skips: []Skip{}}, options.Request.Evacuate
	guests := slices.DeleteFunc(home.On(s, node), options.leavesOut)
	sortByPriority(guests)
	p := newPlanner(s, now, options)
	leave := func(w *home.Workload, why *obstacle) {
		plan.Skips = append(plan.Skips, forAnEvacuation(why, w).skip(w))
	}
	var evacuees []*candidate
	for _, w := range guests {
		if next, why := p.evacuee(w); why == nil || why.passing {
			evacuees = append(evacuees, next)
		} else {
			leave(w, why)
		}
	}
	slices.SortFunc(evacuees, largestFirst)
	view := p.final()
	targets := pack(newTrial(view.cluster, evacuees, func(next *candidate, n *fit.Node) bool { return view.refusesAnEvacuee(next, n) == nil }), evacuees, view.targetsOf)
	// The scheduler places a restarted VM, and might give it the room of one that has yet to migrate.
	slices.SortStableFunc(evacuees, func(a, b *candidate) int { return cmp.Compare(a.method, b.method) })
	var unplaced []*candidate
	for _, next := range evacuees {
		if targets[next] == nil {
			unplaced = append(unplaced, next)
		} else if move, why := p.evacuate(next, targets[next].Name); why != nil {
			leave(next.w, why)
		} else {
			plan.Moves = append(plan.Moves, move)
		}
	}
	for _, next := range unplaced {
		leave(next.w, view.whyNoneTakes(next))
	}
	return plan
}

// evacuee says how a VM would leave, or why it must stay. With an obstacle that passes it returns both.
func (p *planner) evacuee(w *home.Workload) (*candidate, *obstacle) {
	switch node := p.s.Nodes[w.Node]; {
	case node == nil || !node.Spec.Unschedulable:
		return nil, stays(CannotEvacuate, "node "+w.Node+" is not cordoned").until("Run `kubectl cordon " + w.Node + "`.")
	case !p.s.InScope(w.Namespace):
		return nil, stays(CannotEvacuate, "failback does not look after its namespace").until("Bring the namespace into scope. " + fmt.Sprintf(leaveToTheDrain, w.Node))
	}
	if why := first(w, p.optedOut, p.notRunning, p.migrating, p.notStamped, busy, p.sourceHandlerDown); why != nil {
		return nil, why
	}
	next, why := p.evacuationMethod(w)
	if why != nil && !why.passing {
		return nil, why
	}
	_, overQuota := p.quotaFor(next)
	return next, cmp.Or(p.volumeNotHealthy(next.Claims), overQuota, why)
}

func (p *planner) evacuationMethod(w *home.Workload) (*candidate, *obstacle) {
	switch where := forbidsRestart(w); {
	case canMigrate(w):
		return p.candidate(w)
	case !p.restartAllowed():
		return nil, p.askForConsent(w, stays(NeedsRestart, whyItCannotMigrate(w)+", and an evacuation restarts only with --allow-restart"))
	case where != "":
		return nil, stays(NeedsRestart, whyItCannotMigrate(w)+", and method migrate, annotated on "+where+", allows no restart").until("Remove that annotation.")
	}
	next, why := p.restart(w)
	if why != nil {
		return nil, why
	}
	return next, p.mightLandBadly(next)
}

// mightLandBadly guards a restart that may land on any node.
func (p *planner) mightLandBadly(next *candidate) *obstacle {
	for _, name := range slices.Sorted(maps.Keys(p.s.Nodes)) {
		n := p.final().cluster.Node(name)
		if !p.final().feasible(next, n) {
			continue
		}
		if why := cmp.Or(p.notReadyFor(next, n), p.wouldNotRun(next, n)); why != "" {
			return stays(MightLandElsewhere, "it needs a restart, and the scheduler might pick "+name+", where "+why).until("Wait, mend that, or cordon " + name + " meanwhile.")
		}
	}
	return nil
}

// forAnEvacuation mends the remedies that would send a VM home, and not off its node.
func forAnEvacuation(why *obstacle, w *home.Workload) *obstacle {
	orDrain := " " + fmt.Sprintf(leaveToTheDrain, w.Node)
	switch {
	case why.reason == OptedOut:
		return why.until("Remove the annotation, and evacuate again." + orDrain)
	case why.consent != "":
		return why.until("Allow that for every VM there with `failback evacuate " + w.Node + " " + why.consent + "`." + orDrain)
	}
	return why
}

func (p *planner) refusesAnEvacuee(next *candidate, n *fit.Node) *obstacle {
	if why := cmp.Or(p.notReadyFor(next, n), cpuBarsMigration(next, n), p.unsuitable(next, n), p.wouldNotRun(next, n), fit.Shortage(&next.Pod, n)); why != "" {
		return stays(CannotEvacuate, n.Name+": "+why)
	}
	return nil
}

// targetsOf returns the nodes that an evacuee may go to: the homes that it is away from, and then the emptiest.
func (p *planner) targetsOf(next *candidate) (homes, others []*fit.Node) {
	wanted := func(name string) bool {
		return name != next.w.Node && !p.options.Avoid.Has(name) && (p.options.To == "" || p.options.To == name)
	}
	for _, choice := range next.w.Ranking.Better(next.w.Node) {
		if wanted(choice.Node.Name) {
			homes = append(homes, p.cluster.Node(choice.Node.Name))
		}
	}
	for _, name := range p.refuges() {
		if n := p.cluster.Node(name); wanted(name) && !slices.Contains(homes, n) {
			others = append(others, n)
		}
	}
	return homes, others
}

// evacuate counts the move as made. It was placed with every departing pod gone, and may have to wait for that.
func (p *planner) evacuate(next *candidate, to string) (Move, *obstacle) {
	target := p.cluster.Node(to)
	why := p.refusesAnEvacuee(next, target)
	if next.method == state.Migrate {
		why = cmp.Or(p.secondLauncher(next.w), why)
	}
	p.countAsMade(next, to)
	if why != nil {
		return Move{}, why.passes()
	}
	move := p.moveOf(choice{candidate: next, target: target}, state.ForEvacuation)
	move.Footprint.Alone = move.Footprint.Alone || next.method == state.Restart
	return move, nil
}

func (p *planner) whyNoneTakes(next *candidate) *obstacle {
	homes, others := p.targetsOf(next)
	var refusals []string
	for _, n := range slices.Concat(homes, others) {
		if why := p.refusesAnEvacuee(next, n); why != nil {
			refusals = append(refusals, why.message)
		}
	}
	return stays(CannotEvacuate, "no other node can take it beside the rest"+text.Because(text.SomeOf(refusals)))
}
