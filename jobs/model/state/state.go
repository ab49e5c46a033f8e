// Package state is what failback remembers between runs, kept in ConfigMap failback-state.
package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
)

// State is the stored record. Its JSON is a format that later releases must read: see docs/architecture.md.
type State struct {
	Version int `json:"version"`
	// ObservedAt is when boot-watch last looked at the nodes. It is zero before the baseline.
	ObservedAt time.Time `json:"observedAt,omitzero"`
	// SucceededAt is when a boot-watch last got through its work without an error.
	SucceededAt time.Time        `json:"succeededAt,omitzero"`
	Nodes       map[string]*Node `json:"nodes,omitempty"`
	// Scope is the last good namespaces setting, which stamping uses while the settings are bad.
	Scope    *config.Scope `json:"scope,omitempty"`
	Backfill Backfill      `json:"backfill,omitzero"`
	InFlight []Move        `json:"inFlight,omitempty"`
	// CancelledJob is the Job that `failback cancel` last ended.
	CancelledJob types.UID `json:"cancelledJob,omitempty"`
	// Runs holds the recent runs, oldest first.
	Runs   []Run  `json:"runs,omitempty"`
	Counts Counts `json:"counts,omitzero"`

	// VMs is stored apart and compressed, because it grows with the cluster.
	VMs    VMs `json:"-"`
	Brakes `json:"-"`
	// Origin is the ConfigMap that the state was read from, without the state. A write must match its version.
	Origin  *corev1.ConfigMap `json:"-"`
	Unknown Unknown           `json:",embed"`
}

// New returns the state of a fresh install.
func New() *State {
	return &State{Version: version, Nodes: map[string]*Node{}, VMs: VMs{History: map[Key]History{}}}
}

// Node is what is known of one node.
type Node struct {
	// UID tells a Node that was deleted and made again from the old one. Release 1 drops it.
	UID        types.UID `json:"uid,omitempty"`
	BootID     string    `json:"bootID"`
	ReadySince time.Time `json:"readySince,omitzero"`
	Cordoned   bool      `json:"cordoned,omitempty"`
	// CordonedAt is when the cordon was first seen, and UncordonedAt when the latest was seen to have ended.
	CordonedAt   time.Time `json:"cordonedAt,omitzero"`
	UncordonedAt time.Time `json:"uncordonedAt,omitzero"`
	// DrainedAt is the latest drain in the record of homes that has been accounted for.
	DrainedAt time.Time `json:"drainedAt,omitzero"`
	// Opened says that its gates have been open since it last came back.
	Opened bool `json:"opened,omitempty"`
	// Booting is set from a new boot ID until the node is Ready, so that one reboot is one return.
	Booting bool `json:"booting,omitempty"`
	// BootedAfter is the last time that the previous boot ID was seen. Older pod status is stale.
	BootedAfter time.Time `json:"bootedAfter,omitzero"`
	ReturnedAt  time.Time `json:"returnedAt,omitzero"`
	// StaleHeartbeat is virt-handler's, as it was when the node was seen to be back.
	StaleHeartbeat string `json:"staleHeartbeat,omitempty"`
	// Recent holds the latest returns, for flap protection.
	Recent        []time.Time `json:"recent,omitempty"`
	FlappingUntil time.Time   `json:"flappingUntil,omitzero"`
	// RestartFailedAt is when a VM that was restarted for this node last failed to arrive.
	RestartFailedAt time.Time `json:"restartFailedAt,omitzero"`
	Pending         *Return   `json:"owed,omitempty"`
	Unknown         Unknown   `json:",embed"`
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

// Return is a return that is pending: some VM may still have to come home for it.
type Return struct {
	Events []config.Event `json:"events"`
	Since  time.Time      `json:"since"`
	// Spent is how much of retryFor is used up, and Counting whether that clock was running at ObservedAt.
	Spent    time.Duration `json:"spent,omitempty"`
	Counting bool          `json:"counting,omitempty"`
	// PolicyRan says that an operator's own policy has run to its end for this return.
	PolicyRan bool `json:"policyRan,omitempty"`
	// Announced is a digest of the last verdict that was announced, so that it is announced once.
	Announced Key     `json:"told,omitempty"`
	Unknown   Unknown `json:",embed"`
}

// Backfill says when the next backfill is due.
type Backfill struct {
	DueAt time.Time `json:"dueAt,omitzero"`
	// RanAt is when the last one ended.
	RanAt time.Time `json:"ranAt,omitzero"`
	// Scope is a digest of the namespaces that the last one covered.
	Scope Key `json:"scope,omitempty"`
	// Refused quotes why some objects could not be stamped, by a digest of their kind, namespace and name.
	Refused map[Key]string `json:"refused,omitempty"`
	Unknown Unknown        `json:",embed"`
}

// ReturnPending reports whether a triggered run may send VMs to the node.
func (s *State) ReturnPending(node string, settings config.Settings) bool {
	return settings.On(config.Periodic) || s.Nodes[node] != nil && s.Nodes[node].Pending != nil
}

// Clone returns a copy that can be changed. It shares only what is never changed in place.
func (s *State) Clone() *State {
	clone := *s
	clone.Nodes = make(map[string]*Node, len(s.Nodes))
	for name, record := range s.Nodes {
		node := *record
		node.Recent = slices.Clone(record.Recent)
		if record.Pending != nil {
			node.Pending = new(*record.Pending)
		}
		clone.Nodes[name] = &node
	}
	clone.InFlight, clone.Down, clone.Runs = slices.Clone(s.InFlight), slices.Clone(s.Down), slices.Clone(s.Runs)
	for i := range clone.Runs {
		clone.Runs[i].Outcomes = slices.Clip(clone.Runs[i].Outcomes)
	}
	clone.Counts = s.Counts.clone()
	clone.VMs.History, clone.VMs.Announced = maps.Clone(s.VMs.History), maps.Clone(s.VMs.Announced)
	return &clone
}

// Stamp returns a time as the state stores it.
func Stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

// PendingReturns counts the nodes whose return is pending.
func (s *State) PendingReturns() (n int) {
	for _, node := range s.Nodes {
		if node.Pending != nil {
			n++
		}
	}
	return n
}
