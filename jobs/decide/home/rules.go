package home

import (
	"cmp"
	"time"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	aWeek = 7 * 24 * time.Hour
	// aftermath is how long after a trouble an eviction or a restart is still put down to it.
	aftermath = 10 * time.Minute
)

// rules are all the ways in which a remembered home changes, but for Orders. docs/homes.md has the same table.
// Each returns the new home, or "". The first that returns one decides, and if none does the home stays.
var rules = []struct {
	name    homes.Rule
	newHome func(*situation) string
}{
	{homes.FirstStart, (*situation).startsForTheFirstTime},
	{homes.Replaced, (*situation).homeHasASuccessor},
	{homes.LongGone, (*situation).homeIsLongGone},
	{homes.OutOfScope, (*situation).wasLongOutOfScope},
	{homes.TurnedOn, (*situation).wasHomeWhenTurnedOff},
	{homes.Migrated, (*situation).migratedOffAWellHome},
	{homes.ByAffinity, (*situation).reachedItsAffinity},
}

func (s *situation) startsForTheFirstTime() string { return s.whereItRunsIf(s.Home == "") }

func (s *situation) homeHasASuccessor() string { return s.successors[s.Home] }

func (s *situation) homeIsLongGone() string {
	gone := s.nodes[s.Home].Latest(health.Deleted)
	return s.whereItRunsIf(gone.Lasts() && s.now.Sub(gone.From) >= aWeek)
}

func (s *situation) wasLongOutOfScope() string {
	return s.whereItRunsIf(!s.OutOfScopeAt.IsZero() && s.now.Sub(s.OutOfScopeAt) >= aWeek)
}

func (s *situation) wasHomeWhenTurnedOff() string {
	return s.whereItRunsIf(s.record.Off && s.Away == nil)
}

func (s *situation) migratedOffAWellHome() string { return s.meantFrom(s.Stay) }

// reachedItsAffinity changes no home that counts: the affinity had already overruled the old one.
func (s *situation) reachedItsAffinity() string {
	ranking := s.affinity()
	return s.whereItRunsIf(!ranking.AwayOn(s.vmi.Node) && ranking.Weight(s.vmi.Node) > ranking.Weight(s.Home) && s.view.Nodes[s.Home] != nil)
}

// affinity ranks no node if the VM has not moved, or if its terms are about labels that the view lacks.
func (s *situation) affinity() Ranking {
	if hasUnjudgedTerms(s.trail().Affinity) {
		return nil
	}
	return s.ranker().Rank(s.trail().Affinity)
}

func (s *situation) whereItRunsIf(holds bool) string {
	if holds {
		return s.vmi.Node
	}
	return ""
}

// meantFrom follows the migrations that people and balancers have made off a home since the VM was last known to be there.
func (s *situation) meantFrom(stay homes.Stay) (meant string) {
	for _, hop := range s.trail().sinceLastAt(stay.Home) {
		if hop.isNews(stay.Away, s.Change) && hop.From == cmp.Or(meant, stay.Home) && s.wasMeant(hop) {
			meant, s.meantAt = hop.To, hop.At
		}
	}
	return meant
}

// wasMeant tells a balancer's eviction from a drain's only if the node was watched, and has been well ever since.
func (s *situation) wasMeant(hop Hop) bool {
	source := s.nodes[hop.From]
	switch {
	case s.now.Sub(hop.At) > health.KeptFor:
		return false
	case hop.By == Someone:
		return source.WellAt(hop.At)
	case hop.By == AnEviction:
		watched := !s.view.WatchedSince.IsZero() && !hop.At.Before(state.Stamp(s.view.WatchedSince))
		return watched && len(source.During(hop.At.Add(-aftermath), s.now)) == 0
	default:
		return false
	}
}
