package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// A tangle is a set of VMs that are away, and that keep each other from their homes by room or by anti-affinity.
// This file finds tangles, and route.go the moves that end one.

// final returns the view in which every departing pod has gone.
func (p *planner) final() *planner { return cmp.Or(p.later, p) }

func isBlocked(skip Skip) bool { return skip.Reason == NoRoomAtHome || skip.Reason == HomeUnsuitable }

// untangle runs once each VM has had its turn. It adds the route for at most one tangle, since routes may share a third node.
func (p *planner) untangle(plan *Plan, away []*home.Workload) {
	if !slices.ContainsFunc(plan.Skips, func(skip Skip) bool { return isBlocked(skip) || skip.Passing }) || !home.MayBlockEachOther(away) {
		return
	}
	skips, routed := map[*home.Workload]*Skip{}, false
	for i := range plan.Skips {
		skips[plan.Skips[i].Workload] = &plan.Skips[i]
	}
	var route []step
	for _, group := range groupsOf(p.contenders(plan, away, skips)) {
		found, verdict := p.judgeGroup(group, plan.Skips, skips, routed)
		if found != nil {
			route, routed = found, true
		}
		for _, c := range verdict.about {
			if skip := skips[c.legs[0].w]; skip != nil && !skip.Passing {
				skip.Message, skip.Passing = joined(skip.Message, verdict.words), verdict.passing
			}
		}
	}
	if routed {
		p.addRoute(plan, route)
	}
}

// contenders returns the VMs that move, and those that only other VMs may be keeping from it, in order of priority.
func (p *planner) contenders(plan *Plan, away []*home.Workload, skips map[*home.Workload]*Skip) (all []*contender) {
	view, targets := p.final().cluster, map[*home.Workload]string{}
	for _, move := range plan.Moves {
		targets[move.Workload] = move.To
	}
	for _, w := range away {
		next, skip := p.candidates[w], skips[w]
		if next == nil || skip != nil && !p.onlyOthersBar(next, *skip) {
			continue
		}
		c := &contender{legs: []*candidate{next}, at: view.Node(w.Node)}
		if to, moves := targets[w]; moves {
			c.homes = []*fit.Node{view.Node(to)}
		} else if inReach := p.homesInReach(w); len(inReach) > 0 {
			for _, choice := range inReach.Best() {
				c.homes = append(c.homes, view.Node(choice.Node.Name))
			}
		}
		detours := p.s.HistoryOf(w).Detours
		if p.now.Sub(time.Unix(detours.Ended, 0)).Abs() > routeLasts {
			detours.Open = 0
		}
		c.aside = detours.Open > 0
		if next.method == state.Migrate && p.s.Settings.MakeRoom {
			c.detoursLeft = mostDetoursOfAVM - detours.Open
		}
		all = append(all, c)
	}
	return all
}

func (p *planner) onlyOthersBar(next *candidate, skip Skip) bool {
	return (isBlocked(skip) || skip.Passing) && p.mustWait(next, skip.Home) == nil
}

// groupsOf joins the contenders that share a node, or a namespace with rules between pods. A route under way comes first.
func groupsOf(all []*contender) (groups [][]*contender) {
	// A few are cheap to search as one, and ending one tangle may take the room that another needs.
	const few = 16
	if len(all) <= few {
		return [][]*contender{all}
	}
	ruled, leader := sets.New[string](), map[string]string{}
	var leaderOf func(string) string
	leaderOf = func(key string) string {
		if up, joined := leader[key]; joined && up != key {
			leader[key] = leaderOf(up)
			return leader[key]
		}
		return key
	}
	for _, c := range all {
		if snapshot.ReachesPastItsNode(c.legs[0].Spec.Affinity) {
			ruled.Insert(c.legs[0].Namespace)
		}
	}
	for _, c := range all {
		for _, home := range c.homes {
			leader[leaderOf(home.Name)] = leaderOf(c.at.Name)
		}
		if namespace := c.legs[0].Namespace; ruled.Has(namespace) {
			leader[leaderOf("namespace/"+namespace)] = leaderOf(c.at.Name)
		}
	}
	index := map[string]int{}
	for _, c := range all {
		key := leaderOf(c.at.Name)
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], c)
	}
	slices.SortStableFunc(groups, func(a, b []*contender) int { return len(asideOf(b)) - len(asideOf(a)) })
	return groups
}

func asideOf(group []*contender) []*contender {
	return slices.DeleteFunc(slices.Clone(group), func(c *contender) bool { return !c.aside })
}

// remark is added to the messages of some VMs that stay.
type remark struct {
	about   []*contender
	words   string
	passing bool
}

// judgeGroup returns a route, with the group's planned moves taken back. Or it changes nothing, and may have a remark.
func (p *planner) judgeGroup(group []*contender, all []Skip, skips map[*home.Workload]*Skip, anotherHasARoute bool) ([]step, remark) {
	staying := slices.DeleteFunc(slices.Clone(group), func(c *contender) bool { return skips[c.legs[0].w] == nil })
	switch {
	case len(staying) == 0, len(group) == 1, len(group) > mostContenders && len(staying) < len(group):
		return nil, remark{}
	case len(group) > mostContenders:
		return nil, remark{about: staying, words: fmt.Sprintf("it is one of %d VMs that compete for the same nodes, and failback looks for detours only among %d", len(group), mostContenders)}
	}
	redo := p.takeBack(group)
	route, verdict := p.routeFor(group, all)
	switch {
	case route == nil:
	case anotherHasARoute:
		verdict = remark{about: staying, passing: true}
	default:
		return route, remark{}
	}
	redo()
	return nil, verdict
}

// takeBack undoes the planned moves of a group, until the returned function is called.
func (p *planner) takeBack(group []*contender) (redo func()) {
	var taken []*contender
	for _, c := range group {
		if planned := p.planned[c.legs[0].w]; planned != nil {
			planned.run()
			taken = append(taken, c)
		}
	}
	return func() {
		for _, c := range taken {
			p.countAsMade(c.legs[0], c.homes[0].Name)
		}
	}
}

func (p *planner) routeFor(group []*contender, skips []Skip) ([]step, remark) {
	view := p.final()
	var vms []*candidate
	for _, c := range group {
		vms = append(vms, c.legs[0])
	}
	t := newTrial(view.cluster, vms, func(next *candidate, n *fit.Node) bool {
		return cpuBarsMigration(next, n) == "" && view.refusal(next, n) == nil
	})
	group = hopeful(t, group)
	anyway := newRouter(t, group, nil).homeAnyway()
	if len(anyway) == len(group) && len(asideOf(group)) == 0 {
		return nil, remark{about: anyway, passing: true}
	}
	saved := p.savedByWaiting(newRouter(t, group, nil), skips)
	group = slices.DeleteFunc(group, func(c *contender) bool { return slices.Contains(saved, c) && !slices.Contains(anyway, c) })
	r := newRouter(t, hopeful(t, group), p.thirds())
	route := r.findRoute(len(anyway))
	if slices.ContainsFunc(route, func(s step) bool { return s.aside || s.isDetour() }) || len(route) > len(anyway) {
		return route, remark{}
	}
	tangled := slices.DeleteFunc(slices.Clone(r.group), func(c *contender) bool { return slices.Contains(anyway, c) })
	return nil, p.whyNoRoute(tangled, r.gaveUp)
}

// hopeful leaves out those that would not fit at home even if all the others had left.
func hopeful(t *trial, group []*contender) []*contender {
	for {
		var lifted undoing
		for _, c := range group {
			lifted.add(t.cluster.Lift(c.legs[0].Replaces))
		}
		r := newRouter(t, group, nil)
		kept := slices.DeleteFunc(slices.Clone(group), func(c *contender) bool { return r.homeWithRoom(c) == nil })
		lifted.run()
		if len(kept) == len(group) {
			return kept
		}
		group = kept
	}
}

// savedByWaiting returns those that get home with no detour once the VMs that will leave by themselves have.
func (p *planner) savedByWaiting(r *router, skips []Skip) []*contender {
	var lifted undoing
	defer lifted.run()
	for _, skip := range skips {
		contends := slices.ContainsFunc(r.group, func(c *contender) bool { return c.legs[0].w == skip.Workload })
		if !contends && p.leavesByItself(skip) {
			lifted.add(r.cluster.Lift(skip.Workload.Pod))
		}
	}
	return r.homeAnyway()
}

func (p *planner) leavesByItself(skip Skip) bool {
	if skip.Reason == HomeNotReady {
		return p.now.Before(p.waitedForUntil(p.s.Nodes[skip.Home]))
	}
	return slices.Contains([]Reason{Migrating, NotStamped, Busy, BetterHomeExpected, VolumeNotHealthy, CoolingDown}, skip.Reason)
}

// thirds returns the nodes that a VM may step aside to, the emptiest first.
func (p *planner) thirds() (nodes []*fit.Node) {
	if !p.s.Settings.MakeRoom {
		return nil
	}
	for _, name := range sets.List(sets.New(p.refuges()...).Insert(p.options.AssumeReady...)) {
		nodes = append(nodes, p.final().cluster.Node(name))
	}
	slices.SortStableFunc(nodes, func(a, b *fit.Node) int {
		free := b.Free(corev1.ResourceMemory)
		return free.Cmp(a.Free(corev1.ResourceMemory))
	})
	return nodes
}

func (p *planner) whyNoRoute(tangled []*contender, gaveUp bool) remark {
	var vms []*home.Workload
	var names []snapshot.Name
	for _, c := range tangled {
		vms, names = append(vms, c.legs[0].w), append(names, snapshot.NameOf(c.legs[0].w))
	}
	cause := fmt.Sprintf("no %d detours to other nodes would end that", mostDetours)
	switch {
	case !home.MayBlockEachOther(vms): // They only want the same room.
		return remark{}
	case !p.s.Settings.MakeRoom:
		cause = "makeRoom is off"
	case gaveUp:
		cause = "the search for detours has met its bound"
	}
	return remark{about: tangled, words: text.Some(names) + " are in each other's way, and " + cause}
}

// addRoute replaces the rows of a route's VMs. While a pod that is leaving bars its first step, they all wait.
func (p *planner) addRoute(plan *Plan, route []step) {
	inRoute := sets.New[*home.Workload]()
	for _, s := range route {
		inRoute.Insert(s.legs[0].w)
	}
	first := route[0].legs[0]
	waits := cmp.Or(p.secondLauncher(first.w), p.refusal(first, p.cluster.Node(route[0].to.Name)))
	var held []Skip
	plan.Moves = slices.DeleteFunc(plan.Moves, func(move Move) bool {
		takenBack := len(*p.planned[move.Workload]) == 0
		if takenBack && (waits != nil || !inRoute.Has(move.Workload)) {
			held = append(held, stays(Busy, "it waits for its turn while failback makes room").skip(move.Workload))
			held[len(held)-1].Passing = true
		}
		return takenBack
	})
	plan.Skips = append(plan.Skips, held...)
	if waits != nil {
		for i, skip := range plan.Skips {
			plan.Skips[i].Passing = skip.Passing || inRoute.Has(skip.Workload)
		}
		return
	}
	plan.Skips = slices.DeleteFunc(plan.Skips, func(skip Skip) bool { return inRoute.Has(skip.Workload) })
	for i, s := range route {
		next := s.legs[0]
		move := p.moveOf(choice{next, s.to, next.needsSteering(s.to)}, state.ForHome)
		move.From, move.Step, move.Footprint.Alone = s.from.Name, i+1, true
		if i > 0 {
			move.WaitsFor = "the moves before it"
		}
		if s.isDetour() {
			move.Purpose, move.MakesRoomFor = state.ForRoom, beneficiary(s, route[i+1:])
		}
		plan.Moves = append(plan.Moves, move)
	}
}

// beneficiary names the VM that takes the place of one that has stepped aside, or else the next to go home.
func beneficiary(detour step, later []step) string {
	others := slices.DeleteFunc(slices.Clone(later), func(s step) bool { return s.contender == detour.contender || s.isDetour() })
	others = append(others, detour)
	next := others[max(0, slices.IndexFunc(others, func(s step) bool { return s.to == detour.from }))]
	return snapshot.NameOf(next.legs[0].w).String()
}
