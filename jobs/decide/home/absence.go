package home

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
)

// noticedWithin is how soon after it has killed a guest a node shows that it is going down.
const noticedWithin = 90 * time.Second

func (s *situation) noteThatItHasNoNode() {
	stoppedInGoodTimes := s.vmi.Instance == "" && s.outageAround(s.now).Cause == ""
	if stoppedInGoodTimes {
		s.Instance = ""
	}
	s.Starting = cmp.Or(s.Starting, s.vmi.Instance)
}

// followItsNode begins and ends absences. It changes no home.
func (s *situation) followItsNode() {
	trail, restarted := s.trail(), s.vmi.Instance != s.Instance
	hop := trail.lastOff(s.Home)
	hasBeenHome := s.Away != nil && hop.isNews(s.Away, s.Change)
	switch {
	case s.Away != nil && s.vmi.Node == s.Home && len(trail.Hops) == 0 && restarted:
		s.endAbsence(homes.ByRestart, s.placedAt(trail).Sub(s.vmi.created()))
	case s.Away != nil && (s.vmi.Node == s.Home || hasBeenHome):
		s.endAbsence(homes.ByMigration, 0)
	case s.vmi.Node == s.Home && restarted:
		s.noteARestartAtHome()
	}
	s.followItsStandIn(trail)
	s.Stay = s.followed(s.Stay, trail)
	s.Instance, s.Starting = s.vmi.Instance, ""
}

// followItsStandIn gives a VM whose home is gone the node where it runs, and treats that as it would a home.
func (s *situation) followItsStandIn(trail Trail) {
	switch {
	case s.view.Nodes[s.Home] != nil:
		s.StandIn = nil
	case s.StandIn == nil || s.view.Nodes[s.StandIn.Home] == nil:
		if s.view.Nodes[s.vmi.Node] != nil {
			s.StandIn = &homes.Stay{Home: s.vmi.Node}
		}
	default:
		stay := *s.StandIn
		if meant := s.meantFrom(stay); meant != "" {
			stay = homes.Stay{Home: meant}
		}
		if stay = s.followed(stay, trail); stay != *s.StandIn {
			s.StandIn = &stay
		}
	}
}

func (s *situation) followed(stay homes.Stay, trail Trail) homes.Stay {
	if s.vmi.Node == stay.Home {
		return homes.Stay{Home: stay.Home}
	}
	away := ptr.Deref(stay.Away, homes.Absence{})
	switch lateNews := s.outageAround(away.Since); {
	case stay.Away == nil:
		away = s.departure(stay.Home, trail)
	case away.Cause == homes.Restarted && stay.Home == s.Home && lateNews.Cause != "":
		away.Cause = lateNews.Cause
	}
	// Boot-watch stops trying for a VM that it cannot see, so one that is in sight again counts again.
	backInSight := s.record.Off || !s.OutOfScopeAt.IsZero() || s.vmi.Instance != s.Instance
	if backInSight || away.Cause != ptr.Deref(stay.Away, homes.Absence{}).Cause {
		s.departedFrom = append(s.departedFrom, stay.Home)
	}
	away.Node = s.vmi.Node
	if trail.Node != "" {
		away.Generation = s.vmi.Generation
	}
	if stay.Away == nil || away != *stay.Away {
		stay.Away = &away
	}
	return stay
}

// departure says when the VM left a home, and why.
func (s *situation) departure(home string, trail Trail) homes.Absence {
	away, hop := homes.Absence{Since: s.now, Cause: homes.Moved}, trail.lastOff(home)
	restarted := hop.From == "" && s.vmi.Instance != s.Instance
	switch {
	case hop.From != "":
		away.Since = hop.At
	case restarted:
		away.Since, away.Cause = s.vmi.created(), homes.Restarted
	}
	account := s.nodes[home]
	// The trouble of that very moment comes first: a drain is the cause, and not the reboot that follows it.
	troubles := slices.Concat(account.During(away.Since, away.Since.Add(watchLag)), account.During(away.Since.Add(-aftermath), s.now))
	if len(troubles) > 0 && hop.By != KubeVirt {
		away.Cause = troubles[0].Cause
	}
	if outage := s.outageAround(away.Since); restarted && s.Instance != "" && away.Cause.IsOutage() && outage.Cause != "" && outage.From.Before(away.Since) {
		away.Since = outage.From
	}
	if restarted {
		away.DownFor = seconds(s.placedAt(trail).Sub(away.Since))
	}
	return away
}

// outageAround returns the gravest outage of its home that can have ended a guest which was replaced at the given time.
// It begins with the first of them.
func (s *situation) outageAround(t time.Time) (outage health.Period) {
	for _, p := range s.nodes[s.Home].During(t.Add(-aftermath), t.Add(noticedWithin)) {
		overBeforeItCameBack := !p.Lasts() && p.Until.Unix() <= s.Back
		if p.Cause.IsOutage() && !overBeforeItCameBack && (outage.Cause == "" || p.From.Before(outage.From)) {
			outage.Cause, outage.From = cmp.Or(outage.Cause, p.Cause), p.From
		}
	}
	return outage
}

// noteARestartAtHome puts a guest that went down with its home, and came up there again, on record too.
func (s *situation) noteARestartAtHome() {
	if outage := s.outageAround(s.vmi.created()); s.Instance != "" && outage.Cause != "" && outage.From.Before(s.now) {
		s.Away = &homes.Absence{Since: outage.From, Cause: outage.Cause}
		s.endAbsence(homes.ByRestart, s.now.Sub(outage.From))
	}
}

func (s *situation) placedAt(trail Trail) time.Time { return cmp.Or(trail.PlacedAt, s.now) }

func (s *situation) endAbsence(how homes.Way, downAgainFor time.Duration) {
	s.log(s.Stay, how, downAgainFor)
	s.Away = nil
	s.Back = s.now.Unix()
}

func (s *situation) log(stay homes.Stay, how homes.Way, downAgainFor time.Duration) {
	s.ended = append(s.ended, homes.Entry{
		Namespace: s.owner.Name.Namespace, Name: s.owner.Name.Name, Home: stay.Home, Cause: stay.Away.Cause, Left: stay.Away.Since,
		Back: s.now, How: how, DownSeconds: stay.Away.DownFor + seconds(downAgainFor),
	})
}

func seconds(d time.Duration) int64 { return int64(max(0, d) / time.Second) }
