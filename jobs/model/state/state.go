// Package state is what failback remembers between runs, kept in ConfigMap failback-state.
package state

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/config"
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
	VMs VMs `json:"-"`
	// Unfit holds, by their key in the record of homes, the VMs that the last plan found could not run at home. It is stored apart too.
	Unfit  []Key `json:"-"`
	Brakes `json:"brakes,omitzero"`
	Parked Parked `json:"parked,omitzero"`
	// Origin is the ConfigMap that the state was read from, without the state. A write must match its version.
	Origin *corev1.ConfigMap `json:"-"`
}

// New returns the state of a fresh install.
func New() *State {
	return &State{Version: version, Nodes: map[string]*Node{}, VMs: VMs{History: map[Key]History{}}}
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
