package state

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
)

// Node is what boot-watch knows of one node.
type Node struct {
	health.Account
	// BootedAfter is the last time that the previous boot ID was seen. Older pod status is stale.
	BootedAfter time.Time `json:"bootedAfter,omitzero"`
	// ReturnedAt is what settleTime counts from.
	ReturnedAt time.Time `json:"returnedAt,omitzero"`
	// Unrecorded says that ReturnedAt is only the time of this look, which boot-watch has yet to take.
	Unrecorded bool `json:"-"`
	// Awaited says that the last plan found VMs away from it.
	Awaited bool `json:"awaited,omitempty"`
	// Stranded counts the VMs that the last plan found on it while it was down.
	Stranded int `json:"stranded,omitempty"`
	// StaleHeartbeat is virt-handler's, as it was when the node was seen to be back.
	StaleHeartbeat string `json:"staleHeartbeat,omitempty"`
	// GateClosed says that its gates have not been seen open since it came back, or were closed at the last plan.
	GateClosed bool `json:"gateClosed,omitempty"`
	// Recent holds the latest returns, for flap protection.
	Recent        []time.Time `json:"recent,omitempty"`
	FlappingUntil time.Time   `json:"flappingUntil,omitzero"`
	// RestartFailedAt is when a VM that was restarted for this node last failed to arrive.
	RestartFailedAt time.Time `json:"restartFailedAt,omitzero"`
	// Departures is the count in the record of homes that has been acted on.
	Departures int     `json:"departures,omitempty"`
	Pending    *Return `json:"owed,omitempty"`
}

// Flapping reports whether the node has come back too often to be sent VMs.
func (n *Node) Flapping(settings config.Settings, now time.Time) bool {
	return settings.FlapLimit > 0 && settings.FlapWindow > 0 && now.Before(n.FlappingUntil) && !objects.InTheFuture(n.FlappingUntil, now.Add(settings.FlapWindow))
}

// BackAt returns when the node last came back. The node's own word counts only if we have none, and if it is not in the future.
func (n Node) BackAt(node *corev1.Node, now time.Time) time.Time {
	_, readySince := objects.NodeReady(node)
	if back := cmp.Or(n.ReturnedAt, readySince); !objects.InTheFuture(back, now) {
		return back
	}
	return time.Time{}
}

// NewHome is the event of a return that is owed because someone has made the node a VM's home. No setting turns it off.
const NewHome config.Event = "new-home"

// Return is a return that is pending: some VM may still have to come home for it.
type Return struct {
	Events []config.Event `json:"events"`
	Since  time.Time      `json:"since"`
	// Spent is how much of retryFor is used up, and Counting whether that clock was running at ObservedAt.
	Spent    time.Duration `json:"spent,omitempty"`
	Counting bool          `json:"counting,omitempty"`
	// PolicyRan says that an operator's own policy has run to its end for this return.
	PolicyRan bool `json:"policyRan,omitempty"`
	// Parked says that all its VMs wait for someone's decision.
	Parked bool `json:"parked,omitempty"`
	// Announced is a digest of the last verdict that was announced, so that it is announced once.
	Announced Key `json:"told,omitempty"`
}

// Owe makes a return pending, or starts the pending one's retryFor afresh.
func (n *Node) Owe(event config.Event, since time.Time) {
	events := []config.Event{event}
	if n.Pending != nil {
		events = append(events, n.Pending.Events...)
		slices.Sort(events)
	}
	n.Pending = &Return{Events: slices.Compact(events), Since: Stamp(since)}
}

// Parked spares the returns that wait for a decision a plan at every tick.
type Parked struct {
	// Families holds the first of their VMs, and Digest covers those and the settings. A change of it calls for a plan.
	Families []Family `json:"families,omitempty"`
	Digest   Key      `json:"digest"`
	// Until is when they get a plan anyway.
	Until time.Time `json:"until"`
}

// Node returns what is known of a node, which may be nothing.
func (s *State) Node(name string) Node { return ptr.Deref(s.Nodes[name], Node{}) }

// ReturnPending reports whether a triggered run may send VMs to the node.
func (s *State) ReturnPending(node string, settings config.Settings) bool {
	return settings.On(config.Periodic) || s.Node(node).Pending != nil
}

// PendingReturns counts the nodes whose return is pending.
func (s *State) PendingReturns() (n int) {
	for _, node := range s.Nodes {
		if node.Pending != nil {
			n++
		}
	}
	return n
}

// MayWait reports whether boot-watch has a node to wait for.
func (s *State) MayWait() bool {
	for _, node := range s.Nodes {
		if node.Pending != nil || node.Awaited {
			return true
		}
	}
	return false
}
