package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"vmfailback.io/failback/jobs/decide/fit"
)

// The bounds of the search for a route. docs/patching.md states them.
const (
	mostContenders = 64
	mostDetours    = 3
	// triesForARoute bounds each of the searches in findRoute.
	triesForARoute = 50_000
	// mostDetoursOfAVM keeps a cluster that changes under a route from sending one VM round and round.
	mostDetoursOfAVM = 2
	// routeLasts is how long after its detour a VM counts as being on its way.
	routeLasts = 6 * time.Hour
)

// contender is a VM that could go home now, if it were not for other VMs.
type contender struct {
	// legs holds the candidate for each of its moves, of which made have been.
	legs []*candidate
	made int
	// homes are equally good, and at is where the search has it.
	homes []*fit.Node
	at    *fit.Node
	// aside says that it has stepped aside, and so must end at home.
	aside       bool
	detoursLeft int
}

func (c *contender) next() *candidate {
	if c.made == len(c.legs) {
		c.legs = append(c.legs, c.legs[c.made-1].afterwards())
	}
	return c.legs[c.made]
}

func (c *contender) isHome() bool { return slices.Contains(c.homes, c.at) }

// step is one move of a route.
type step struct {
	*contender
	from, to *fit.Node
}

func (s step) isDetour() bool { return !slices.Contains(s.homes, s.to) }

// router searches for an order of moves that brings some VMs home. It leaves its view as it found it.
type router struct {
	*trial
	// group is in order of priority, and smallestFirst holds the same.
	group, smallestFirst []*contender
	thirds               []*fit.Node
	// goal is how many must end at home. With anyOrder, one that could go home may wait for others.
	goal     int
	anyOrder bool
	route    []step
	// failed holds for each arrangement the most detours with which it has led nowhere.
	failed map[string]int
	// gaveUp says that some search has met its bound.
	gaveUp bool
}

func newRouter(t *trial, group []*contender, thirds []*fit.Node) *router {
	bySize := slices.Clone(group)
	slices.SortStableFunc(bySize, func(a, b *contender) int { return cmp.Compare(a.legs[0].memory(), b.legs[0].memory()) })
	return &router{trial: t, group: group, smallestFirst: bySize, thirds: thirds}
}

// findRoute returns the route with the fewest detours that brings all home, or else one that brings more home than
// would get there anyway. What is left of a route is found again after each move, so nothing of it needs storing.
func (r *router) findRoute(homeAnyway int) []step {
	for detours := range mostDetours + 1 {
		if r.search(len(r.group), detours, false) || detours < mostDetours && r.search(len(r.group), detours, true) {
			return r.route
		}
	}
	goal := homeAnyway + 1
	if slices.ContainsFunc(r.group, func(c *contender) bool { return c.aside }) {
		goal = 1
	}
	for detours := range mostDetours {
		if r.search(goal, detours, false) {
			return r.route
		}
	}
	return nil
}

func (r *router) search(goal, detours int, anyOrder bool) bool {
	r.goal, r.anyOrder, r.triesLeft, r.failed, r.route = goal, anyOrder, triesForARoute, map[string]int{}, nil
	found := r.extend(detours)
	r.gaveUp = r.gaveUp || r.spent()
	return found
}

func (r *router) extend(detours int) bool {
	if r.reached() {
		return true
	}
	arrangement := r.arrangement()
	if most, seen := r.failed[arrangement]; r.spent() || seen && most >= detours {
		return false
	}
	r.failed[arrangement] = detours
	for _, c := range r.group {
		home := r.homeWithRoom(c)
		if home == nil {
			continue
		}
		found := r.try(c, home, detours)
		if found || !r.anyOrder {
			return found
		}
	}
	return detours > 0 && r.stepAside(detours-1)
}

func (r *router) homeWithRoom(c *contender) *fit.Node {
	for _, home := range c.homes {
		if !c.isHome() && r.fits(c.next(), home) {
			return home
		}
	}
	return nil
}

func (r *router) stepAside(detours int) bool {
	for _, c := range r.smallestFirst {
		if c.isHome() || c.made >= c.detoursLeft {
			continue
		}
		for _, third := range r.thirds {
			isThird := third != c.at && !slices.Contains(c.homes, third)
			if isThird && r.fits(c.next(), third) && r.try(c, third, detours) {
				return true
			}
		}
	}
	return false
}

// try reports whether the route can be completed after one more move.
func (r *router) try(c *contender, to *fit.Node, detours int) bool {
	r.route = append(r.route, step{c, c.at, to})
	undo := r.move(c, to)
	defer undo()
	found := r.extend(detours)
	if !found {
		r.route = r.route[:len(r.route)-1]
	}
	return found
}

func (r *router) move(c *contender, to *fit.Node) (undo func()) {
	from, moveBack := c.at, r.cluster.Move(&c.next().Pod, to.Name)
	c.at, c.made = to, c.made+1
	return func() {
		moveBack()
		c.at, c.made = from, c.made-1
	}
}

func (r *router) reached() bool {
	atHome := 0
	for _, c := range r.group {
		switch {
		case c.isHome():
			atHome++
		case c.aside || c.made > 0:
			return false
		}
	}
	return atHome >= r.goal
}

func (r *router) arrangement() string {
	var places strings.Builder
	for _, c := range r.group {
		places.WriteString(c.at.Name)
		places.WriteByte(' ')
	}
	return places.String()
}

// homeAnyway returns those that get home with no detour, if each goes as soon as it can.
func (r *router) homeAnyway() (arriving []*contender) {
	var moves undoing
	defer moves.run()
	for progress := true; progress; {
		progress = false
		for _, c := range r.group {
			if home := r.homeWithRoom(c); home != nil {
				moves.add(r.move(c, home))
				arriving, progress = append(arriving, c), true
				break
			}
		}
	}
	return arriving
}
