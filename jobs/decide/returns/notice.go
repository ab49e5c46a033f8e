package returns

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Notice is a return that has just become pending.
type Notice struct {
	Node  *corev1.Node
	Event config.Event
}

// Observe brings the snapshot's state up to date with its nodes, which must have been read after it, and returns the
// new returns. The first call only records a baseline. While the settings are bad, every return
// is kept and no time is counted, until good settings say which were wanted.
func Observe(s *snapshot.Snapshot, now time.Time) []Notice {
	st, nodes, settings := s.State, s.Nodes, s.GoodSettings()
	now = state.Stamp(now)
	maps.DeleteFunc(st.Nodes, func(name string, _ *state.Node) bool { return nodes[name] == nil })
	wanted := func(event config.Event) bool { return settings == nil || settings.On(event) }
	var notices []Notice
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node, drainedAt := nodes[name], lastDrain(s, name)
		if st.Nodes[name] == nil {
			_, since := objects.NodeReady(node)
			st.Nodes[name] = &state.Node{BootID: node.Status.NodeInfo.BootID, ReadySince: since, Cordoned: node.Spec.Unschedulable, Booting: !st.ObservedAt.IsZero(), DrainedAt: drainedAt}
		}
		w := watched{st.Nodes[name], node, s.Settings}
		w.noteMissedCordon(drainedAt)
		w.chargeTime(settings, st.ObservedAt, now)
		for _, event := range w.observe(st.ObservedAt, now) {
			if wanted(event) {
				w.addReturn(event, now)
				notices = append(notices, Notice{node, event})
			}
		}
		if w.Pending != nil && !slices.ContainsFunc(w.Pending.Events, wanted) {
			w.Pending = nil
		}
		if w.Pending != nil {
			w.Pending.Counting = w.timeCounts(settings, now)
		}
	}
	st.ObservedAt = now
	return notices
}

// CatchUp gives a snapshot a copy of its state with the returns that boot-watch has yet to record. Without
// that, a node that has just rebooted would pass for long settled.
func CatchUp(s *snapshot.Snapshot, now time.Time) {
	last := s.State.ObservedAt
	if last.IsZero() {
		return // The baseline is boot-watch's to take.
	}
	s.State = s.State.Clone()
	Observe(s, now)
	// A return that shows in the Ready condition is dated by that, or it would be new at every look and never settle.
	for _, record := range s.State.Nodes {
		if record.ReadySince.After(last) && record.ReadySince.Before(record.ReturnedAt) {
			record.ReturnedAt = record.ReadySince
		}
	}
}

// watched is a node's record beside the node as it is now.
type watched struct {
	*state.Node
	now      *corev1.Node
	settings config.Settings
}

// lastDrain returns when the record of homes last saw a VM drained off the node.
func lastDrain(s *snapshot.Snapshot, node string) time.Time {
	if record := s.RememberedHomes(); record != nil {
		return record.Nodes[node].DrainedAt
	}
	return time.Time{}
}

// noteMissedCordon makes up for a drain that began and ended between two ticks.
func (w watched) noteMissedCordon(drainedAt time.Time) {
	if drainedAt.After(w.DrainedAt) {
		w.DrainedAt, w.Cordoned = drainedAt, w.Cordoned || w.Pending == nil || drainedAt.After(w.ReturnedAt)
	}
}

func (w watched) observe(last, now time.Time) []config.Event {
	if id := w.now.Status.NodeInfo.BootID; id != w.BootID && id != "" {
		w.BootID, w.BootedAfter, w.Booting = id, last, true
	}
	madeAgain := w.UID != "" && w.UID != w.now.UID
	w.UID, w.Booting = w.now.UID, w.Booting || madeAgain

	if objects.InTheFuture(w.ReturnedAt, now) { // The boot-watch that stored it ran on a node with a wrong clock.
		w.ReturnedAt, w.BootedAfter = now, time.Time{}
	}
	var events []config.Event
	if ready, since := objects.NodeReady(w.now); ready && (w.Booting || !since.Equal(w.ReadySince)) {
		event := config.Ready
		if w.Booting {
			event = config.Boot
		}
		events = append(events, event)
		// A node that was seen down has had its pods marked unready, so its own clock may date the boot, however wrong.
		if startedAt := since.Add(-time.Minute); !since.Equal(w.ReadySince) && since.Before(w.BootedAfter) {
			w.BootedAfter = startedAt
		}
		w.Booting, w.ReadySince, w.StaleHeartbeat = false, since, w.now.Annotations[virtv1.VirtHandlerHeartbeat]
		w.cameBack(now)
	}
	if w.Cordoned && !w.now.Spec.Unschedulable {
		events, w.UncordonedAt = append(events, config.Uncordon), now
	}
	w.Cordoned, w.CordonedAt = w.now.Spec.Unschedulable, cmp.Or(w.CordonedAt, now)
	if !w.Cordoned {
		w.CordonedAt = time.Time{}
	}
	return events
}

// cameBack dates a return by our own clock: after a quick reboot, nothing on the node says when it was.
func (w watched) cameBack(now time.Time) {
	w.ReturnedAt, w.RestartFailedAt, w.Opened = now, time.Time{}, false
	limit, window := w.settings.FlapLimit, w.settings.FlapWindow
	if planned := w.Cordoned || w.now.Spec.Unschedulable; planned || limit == 0 {
		return
	}
	w.Recent = append(slices.DeleteFunc(w.Recent, func(t time.Time) bool { return now.Sub(t) >= window }), now)
	if len(w.Recent) >= limit {
		w.Recent, w.FlappingUntil = w.Recent[len(w.Recent)-limit:], now.Add(window)
	}
}

func (w watched) addReturn(event config.Event, now time.Time) {
	events := []config.Event{event}
	if w.Pending != nil {
		events = append(events, w.Pending.Events...)
		slices.Sort(events)
	}
	w.ReturnedAt, w.Opened, w.Pending = now, false, &state.Return{Events: slices.Compact(events), Since: now}
}

// Unavailable reports whether a node is down, cordoned, held or flapping. Nobody waits for such a node.
func Unavailable(record *state.Node, node *corev1.Node, settings config.Settings, now time.Time) bool {
	ready, _ := objects.NodeReady(node)
	_, held := node.Annotations[names.Hold]
	return !ready || held || node.Spec.Unschedulable || record.Flapping(settings, now)
}

func (w watched) timeCounts(settings *config.Settings, now time.Time) bool {
	return settings != nil && settings.Mode != config.Paused && settings.InWindow(now) && !Unavailable(w.Node, w.now, w.settings, now)
}

// chargeTime uses up retryFor. Ticks that never ran cost nothing, so an outage cannot expire a return.
func (w watched) chargeTime(settings *config.Settings, last, now time.Time) {
	if w.Pending == nil || !w.Pending.Counting || !w.timeCounts(settings, now) {
		return
	}
	const lateness = time.Minute
	w.Pending.Spent += max(0, min(now.Sub(last), settings.NextTick(last).Sub(last)+lateness))
}
