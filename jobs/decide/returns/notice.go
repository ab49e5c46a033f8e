package returns

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Notice is a return that has just become pending.
type Notice struct {
	Node  *corev1.Node
	Event config.Event
}

// Observe returns the snapshot's state brought up to date with its nodes, which must have been read after it, and the new
// returns. The first call only records a baseline. While the settings are bad, every return is kept and no time is
// counted, until good settings say which were wanted.
func Observe(s *snapshot.Snapshot, now time.Time) (*state.State, []Notice) {
	st := s.State.Clone()
	o := observer{s: s, last: st.ObservedAt, now: state.Stamp(now)}
	maps.DeleteFunc(st.Nodes, func(name string, _ *state.Node) bool { return s.Nodes[name] == nil })
	var notices []Notice
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		node := s.Nodes[name]
		st.Nodes[name] = cmp.Or(st.Nodes[name], o.newRecord())
		record := st.Nodes[name]
		o.chargeRetryFor(record, node)
		for _, event := range o.noticeReturns(record, node) {
			notices = append(notices, Notice{node, event})
		}
		o.noticeAbsences(record, node)
		if record.Pending != nil && !slices.ContainsFunc(record.Pending.Events, o.wanted) {
			record.Pending, record.GateClosed = nil, false
		}
		if record.Pending != nil {
			record.Pending.Counting = o.retryForCounts(record, node)
		}
	}
	st.ObservedAt = o.now
	return st, notices
}

// CaughtUp returns a view of the snapshot with the returns that boot-watch has yet to record. Without those, a node
// that has just rebooted would pass for long settled.
func CaughtUp(s *snapshot.Snapshot) *snapshot.Snapshot {
	view := *s
	if hasABaseline := !s.State.ObservedAt.IsZero(); hasABaseline { // That is boot-watch's to take.
		view.State, _ = Observe(s, cmp.Or(s.TakenAt, s.State.ObservedAt))
		for name, record := range view.State.Nodes {
			record.Unrecorded = record.ReturnedAt.Equal(view.State.ObservedAt) && !record.ReturnedAt.Equal(s.State.Node(name).ReturnedAt)
		}
	}
	return &view
}

// observer is one look at the nodes. last is the time of the one before.
type observer struct {
	s         *snapshot.Snapshot
	last, now time.Time
}

func (o observer) wanted(event config.Event) bool {
	return o.s.SettingsErr != nil || event == state.NewHome || o.s.Settings.On(event)
}

// newRecord takes a node that has joined since the baseline to have booted.
func (o observer) newRecord() *state.Node {
	record := &state.Node{}
	if !o.last.IsZero() {
		record.Troubles = []health.Period{{Cause: health.Rebooted, From: o.last}}
	}
	return record
}

// eventOf says which event covers the end of a trouble, and an absence that it has caused.
func eventOf(cause health.Cause) config.Event {
	switch cause {
	case health.Rebooted, health.Deleted:
		return config.Boot
	case health.Down, health.Fenced:
		return config.Ready
	case homes.Rehomed:
		return state.NewHome
	default:
		return config.Uncordon
	}
}

// noticeReturns makes a return pending for each wanted event, and returns those.
func (o observer) noticeReturns(record *state.Node, node *corev1.Node) (events []config.Event) {
	ended := o.troublesEnded(record, node)
	if outage := cmp.Or(ended[health.Rebooted], ended[health.Down]); outage.Cause != "" {
		events = append(events, eventOf(outage.Cause))
		o.cameBack(record, node, o.endOf(outage, record.Account, node))
	}
	if drain := cmp.Or(ended[health.Drained], ended[health.Tainted]); drain.Cause != "" {
		events = append(events, config.Uncordon)
		// Unless it has rebooted under its cordon, its reboot may be about to come.
		rebootedUnderIt, uncordonedAt := !record.Latest(health.Rebooted).From.Before(drain.From), o.endOf(drain, record.Account, node)
		if o.wanted(config.Uncordon) && !rebootedUnderIt && uncordonedAt.After(record.ReturnedAt) {
			record.ReturnedAt = uncordonedAt
		}
	}
	events = slices.DeleteFunc(events, func(event config.Event) bool { return !o.wanted(event) })
	for _, event := range events {
		record.Owe(event, o.now)
		record.GateClosed = true
	}
	return events
}

// endOf dates the end of a trouble by the webhook's watch, if that saw it before this look did.
func (o observer) endOf(trouble health.Period, own health.Account, node *corev1.Node) time.Time {
	remembered := o.s.RememberedHomes()
	if remembered == nil {
		return trouble.Until
	}
	watched := remembered.Nodes[node.Name].Account
	seen := watched.Latest(trouble.Cause)
	isUpToDate := watched.UID == own.UID && watched.BootID == own.BootID && watched.ReadySince.Equal(own.ReadySince) && !seen.Heard
	if isUpToDate && seen.Until.After(o.last) && seen.Until.Before(trouble.Until) {
		return seen.Until
	}
	return trouble.Until
}

// troublesEnded updates the node's account. The webhook's adds a drain that began and ended between two ticks.
func (o observer) troublesEnded(record *state.Node, node *corev1.Node) map[health.Cause]health.Period {
	before := record.Account
	var seen, missed []health.Period
	record.Account, seen = before.Observe(health.Sighting{Node: node, DrainTaint: o.s.DrainTaint(), Previous: o.last, Now: o.now})
	if remembered := o.s.RememberedHomes(); remembered != nil {
		record.Account, missed = record.Merge(remembered.Nodes[node.Name].Account, o.now)
	}
	ended := map[health.Cause]health.Period{}
	for _, p := range slices.Concat(missed, seen) {
		if !p.Heard || p.Cause.IsDrain() && !o.last.IsZero() {
			ended[p.Cause] = p
		}
	}
	if before.BootID != "" && record.BootID != before.BootID {
		record.BootedAfter = o.last
	}
	// A node that was seen down has had its pods marked unready, so its own clock may date the boot, however wrong.
	if ended[health.Down].Cause != "" && record.ReadySince.Before(record.BootedAfter) {
		record.BootedAfter = record.ReadySince.Add(-time.Minute)
	}
	if objects.InTheFuture(record.ReturnedAt, o.now) { // The boot-watch that stored it ran on a node with a wrong clock.
		record.ReturnedAt, record.BootedAfter = o.now, time.Time{}
	}
	return ended
}

func (o observer) cameBack(record *state.Node, node *corev1.Node, at time.Time) {
	record.ReturnedAt, record.RestartFailedAt, record.StaleHeartbeat = at, time.Time{}, node.Annotations[virtv1.VirtHandlerHeartbeat]
	limit, window := o.s.Settings.FlapLimit, o.s.Settings.FlapWindow
	planned := slices.ContainsFunc(record.During(o.now, o.now), func(p health.Period) bool { return p.Cause.IsDrain() })
	if planned || limit == 0 {
		return
	}
	record.Recent = append(slices.DeleteFunc(record.Recent, func(t time.Time) bool { return o.now.Sub(t) >= window }), o.now)
	if len(record.Recent) >= limit {
		record.Recent, record.FlappingUntil = record.Recent[len(record.Recent)-limit:], o.now.Add(window)
	}
}

// noticeAbsences makes an absence its own trigger, as soon as home is well. Home need not settle again for that.
func (o observer) noticeAbsences(record *state.Node, node *corev1.Node) {
	remembered := o.s.RememberedHomes()
	if remembered == nil {
		record.Departures = 0 // They all count again when the record is back.
		return
	}
	if remembered.Nodes[node.Name].Departures == record.Departures || health.Trouble(node, o.s.DrainTaint()) != "" {
		return
	}
	events := sets.New[config.Event]()
	for _, vm := range remembered.VMs {
		if stay := vm.Current(); stay.Home == node.Name && stay.Away != nil {
			events.Insert(eventOf(stay.Away.Cause))
		}
	}
	wanted := slices.DeleteFunc(sets.List(events), func(event config.Event) bool { return !o.wanted(event) })
	if len(wanted) > 0 || len(events) == 0 {
		record.Departures = remembered.Nodes[node.Name].Departures
	}
	switch {
	case len(wanted) == 0:
	case record.Pending == nil:
		record.Owe(wanted[0], o.now)
	default:
		record.Pending.Spent, record.Pending.Parked = 0, false
	}
}

func unavailable(s *snapshot.Snapshot, record *state.Node, node *corev1.Node, now time.Time) bool {
	return gates.OfNode(node, *record, s.Settings, s.DrainTaint(), now).Unavailable()
}

func (o observer) retryForCounts(record *state.Node, node *corev1.Node) bool {
	return o.s.SettingsErr == nil && o.s.Settings.Mode != config.Paused && o.s.Settings.InWindow(o.now) && !unavailable(o.s, record, node, o.now)
}

// chargeRetryFor charges nothing for ticks that never ran, so an outage cannot expire a return.
func (o observer) chargeRetryFor(record *state.Node, node *corev1.Node) {
	const lateness = time.Minute
	if record.Pending != nil && record.Pending.Counting && o.retryForCounts(record, node) {
		record.Pending.Spent += max(0, min(o.now.Sub(o.last), o.s.Settings.NextTick(o.last).Sub(o.last)+lateness))
	}
}
