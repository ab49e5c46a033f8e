// Package homes is the record of each VM's remembered home, kept in ConfigMap failback-homes, and the log of past absences.
// Package home decides what goes into them.
package homes

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// Record is the stored record. Its JSON is a format that later releases must read: see docs/architecture.md.
type Record struct {
	Nodes map[string]Node `json:"nodes"`
	// VMs is keyed by KeyOf, so that a new VMI keeps its entry and a new VM of the same name does not.
	VMs map[state.Key]VM `json:"vms"`
	// JudgedAt is when it was last known to be up to date.
	JudgedAt time.Time `json:"judgedAt,omitzero"`
	// DrainTaint is the key that KubeVirt's CR names.
	DrainTaint string `json:"drainTaint,omitempty"`
	// Off says that rememberHomes has been off since, so that it is out of date.
	Off bool `json:"off,omitempty"`
}

// New returns an empty record.
func New() *Record { return &Record{Nodes: map[string]Node{}, VMs: map[state.Key]VM{}} }

// Node is what the record knows of a node.
type Node struct {
	health.Account
	// Machine is its systemUUID. Cloned says that another node has had the same, so that it names no machine.
	Machine string `json:"machine,omitempty"`
	Cloned  bool   `json:"cloned,omitempty"`
	// Departures counts the absences from it. Boot-watch acts on each change.
	Departures int `json:"departures,omitempty"`
}

// NoteDeparture tells boot-watch that a VM is away from the node.
func (r *Record) NoteDeparture(node string) {
	known := r.Nodes[node]
	known.Departures++
	r.Nodes[node] = known
}

// VM is one VM's entry. Its Home is empty from a `forget` of the stopped VM until its next start.
type VM struct {
	Stay
	Change
	// Untold says that the change has yet to get its event.
	Untold bool `json:"untold,omitempty"`
	// Interrupted is the absence that a command has ended, until that is in the log.
	Interrupted *Absence `json:"interrupted,omitempty"`
	// StandIn is set while the home's Node is gone.
	StandIn *Stay `json:"standIn,omitempty"`
	// Instance is a digest of the VMI that was last seen on a node. It is empty for a VM that was stopped in good times.
	Instance state.Key `json:"vmi,omitempty"`
	// Starting is a digest of a later VMI, which has yet to get a node.
	Starting     state.Key `json:"starting,omitempty"`
	OutOfScopeAt time.Time `json:"outOfScopeAt,omitzero"`
	// Back is when its last absence ended, in Unix seconds.
	Back int64 `json:"back,omitempty"`
}

// Stay is a home, and the absence from it if there is one. It is never changed in place.
type Stay struct {
	Home string   `json:"home"`
	Away *Absence `json:"away,omitempty"`
}

// Current returns the stay that the VM is brought back to.
func (vm VM) Current() Stay { return ptr.Deref(vm.StandIn, vm.Stay) }

// Change says how a VM got its home. It is empty for one that release 2 recorded.
type Change struct {
	Since    time.Time `json:"since,omitzero"`
	Previous string    `json:"previous,omitempty"`
	Rule     Rule      `json:"rule,omitempty"`
	// By is who gave the command, if one did it.
	By string `json:"by,omitempty"`
}

// Rule names a way in which a home changes.
type Rule string

// The rules.
const (
	FirstStart Rule = "first-start"
	Migrated   Rule = "migrated"
	ByCommand  Rule = "command"
	Replaced   Rule = "node-replaced"
	LongGone   Rule = "node-gone"
	OutOfScope Rule = "out-of-scope"
	TurnedOn   Rule = "turned-on"
	ByAffinity Rule = "affinity"
)

// Because words the rule, and names who gave the command.
func (c Change) Because() string {
	return map[Rule]string{
		FirstStart: "it first ran there", Migrated: "it was migrated there off a home that was well", ByCommand: cmp.Or(c.By, "someone") + " ran `failback rehome` or `failback forget`",
		Replaced: "that node is the same machine as its old home", LongGone: "its old home had been gone for a week", OutOfScope: "it had been out of scope for a week",
		TurnedOn: "it ran there when rememberHomes was turned on again", ByAffinity: "its affinity prefers that node",
	}[c.Rule]
}

// Absence says since when a VM has been away, and why.
type Absence struct {
	Since time.Time    `json:"since"`
	Cause health.Cause `json:"cause"`
	// Node is where it was last seen, and Generation that of its VMI when its migrations were last read.
	Node       string `json:"node"`
	Generation int64  `json:"generation,omitempty"`
	// DownFor is for how many seconds it had no node when it left.
	DownFor int64 `json:"downFor,omitempty"`
}

// The causes of an absence from a home that had no trouble.
const (
	Restarted health.Cause = "restarted"
	// Moved is a migration that was not meant to change the home.
	Moved   health.Cause = "moved"
	Rehomed health.Cause = "rehomed"
)

// Explain words the cause of an absence.
func Explain(cause health.Cause, home string) string {
	return cmp.Or(map[health.Cause]string{
		Restarted: "it was restarted on another node", Moved: "it was migrated for an update, a hotplug or an unknown end", Rehomed: "its home was changed",
	}[cause], cause.Of(home))
}

// KeyOf returns the key of a VirtualMachine, a replica set or a bare VMI.
func KeyOf(owner types.UID) state.Key { return state.KeyOf(string(owner)) }

// OwnerOf returns the UID of what a VMI's home belongs to: its VirtualMachine or replica set, or else itself.
func OwnerOf(vmi metav1.Object) types.UID {
	if ref := metav1.GetControllerOfNoCopy(vmi); ref != nil && (ref.Kind == names.KindVM || ref.Kind == names.KindVMIRS) {
		return ref.UID
	}
	return vmi.GetUID()
}

// Remembers reports whether a replica set of this size has one home. Several replicas have none to remember.
func Remembers(replicas *int32) bool { return ptr.Deref(replicas, 1) <= 1 }
