package state

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

// Three returns within flapWindow hold a node for as long again.
const (
	flapReturns = 3
	flapWindow  = time.Hour
)

// Notice is a return that has just become owed.
type Notice struct {
	Node  *corev1.Node
	Event config.Event
}

// Observe brings the record up to date with the nodes, and returns the new debts. The first call
// only records a baseline. With nil settings, which means bad ones, every return is kept and no
// time is counted, until good settings say which were wanted.
func (s *State) Observe(nodes map[string]*corev1.Node, settings *config.Settings, now time.Time) []Notice {
	now = now.UTC().Truncate(time.Second)
	for name := range s.Nodes {
		if nodes[name] == nil {
			delete(s.Nodes, name)
		}
	}
	wanted := func(event config.Event) bool { return settings == nil || settings.On(event) }
	var notices []Notice
	for name, node := range nodes {
		record := s.Nodes[name]
		if record == nil {
			_, since := kube.NodeReady(node)
			record = &Node{BootID: node.Status.NodeInfo.BootID, ReadySince: since, Cordoned: node.Spec.Unschedulable}
			record.Booting = !s.ObservedAt.IsZero()
			s.Nodes[name] = record
		}
		record.chargeTime(node, settings, s.ObservedAt, now)
		for _, event := range record.observe(node, s.ObservedAt, now) {
			if wanted(event) {
				record.owe(event, now)
				notices = append(notices, Notice{node, event})
			}
		}
		if record.Owed != nil && !slices.ContainsFunc(record.Owed.Events, wanted) {
			record.Owed = nil
		}
		if record.Owed != nil {
			record.Owed.Counting = record.counts(node, settings, now)
		}
	}
	s.ObservedAt = now
	return notices
}

// JustReturned reports whether the last Observe saw a node come back.
func (s *State) JustReturned() bool {
	for _, record := range s.Nodes {
		if record.ReturnedAt.Equal(s.ObservedAt) {
			return true
		}
	}
	return false
}

func (n *Node) observe(node *corev1.Node, last, now time.Time) []config.Event {
	if id := node.Status.NodeInfo.BootID; id != n.BootID && id != "" {
		n.BootID, n.BootedAfter, n.Booting = id, last, true
	}
	var events []config.Event
	if ready, since := kube.NodeReady(node); ready && (n.Booting || !since.Equal(n.ReadySince)) {
		event := config.Ready
		if n.Booting {
			event = config.Boot
		}
		events = append(events, event)
		n.Booting, n.ReadySince = false, since
		n.cameBack(now)
	}
	if n.Cordoned && !node.Spec.Unschedulable {
		events = append(events, config.Uncordon)
	}
	n.Cordoned = node.Spec.Unschedulable
	return events
}

// cameBack dates a return by our own clock: after a quick reboot, nothing on the node says when it was.
func (n *Node) cameBack(now time.Time) {
	n.ReturnedAt, n.RestartFailedAt = now, time.Time{}
	n.Recent = append(slices.DeleteFunc(n.Recent, func(t time.Time) bool { return now.Sub(t) >= flapWindow }), now)
	if len(n.Recent) >= flapReturns {
		n.Recent, n.FlappingUntil = n.Recent[len(n.Recent)-flapReturns:], now.Add(flapWindow)
	}
}

func (n *Node) owe(event config.Event, now time.Time) {
	events := []config.Event{event}
	if n.Owed != nil {
		events = append(events, n.Owed.Events...)
		slices.Sort(events)
	}
	n.ReturnedAt, n.Owed = now, &Owed{Events: slices.Compact(events), Since: now}
}

// Parked reports whether a node is down, cordoned, held or flapping. Nobody waits for such a node.
func (n *Node) Parked(node *corev1.Node, now time.Time) bool {
	ready, _ := kube.NodeReady(node)
	_, held := node.Annotations[names.Hold]
	return !ready || held || node.Spec.Unschedulable || now.Before(n.FlappingUntil)
}

func (n *Node) counts(node *corev1.Node, settings *config.Settings, now time.Time) bool {
	return settings != nil && settings.Mode != config.Paused && settings.InWindow(now) && !n.Parked(node, now)
}

// chargeTime uses up retryFor. Ticks that never ran cost nothing, so an outage cannot expire a return.
func (n *Node) chargeTime(node *corev1.Node, settings *config.Settings, last, now time.Time) {
	if n.Owed == nil || !n.Owed.Counting || !n.counts(node, settings, now) {
		return
	}
	const lateness = time.Minute
	n.Owed.Spent += max(0, min(now.Sub(last), settings.NextTick(last).Sub(last)+lateness))
}

// Owes reports whether a triggered run may send VMs to the node.
func (s *State) Owes(node string, settings config.Settings) bool {
	return settings.On(config.Periodic) || s.Nodes[node] != nil && s.Nodes[node].Owed != nil
}

// CatchUp is Observe for all but boot-watch, whose next look may be far off. A return that shows in
// the Ready condition is dated by that, or it would be new at every look and never settle.
func (s *State) CatchUp(nodes map[string]*corev1.Node, settings *config.Settings, now time.Time) {
	last := s.ObservedAt
	if last.IsZero() {
		return // The baseline is boot-watch's to take.
	}
	s.Observe(nodes, settings, now)
	for _, record := range s.Nodes {
		if record.ReadySince.After(last) && record.ReadySince.Before(record.ReturnedAt) {
			record.ReturnedAt = record.ReadySince
		}
	}
}
