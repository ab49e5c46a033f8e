// Package homes is the record of where each VM ran until something drove it away, kept in ConfigMap failback-homes.
package homes

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Record is the stored record. Its JSON is a format that later releases must read: see docs/architecture.md.
type Record struct {
	Nodes map[string]Node `json:"nodes"`
	// VMs is keyed by KeyOf, so that a new VMI keeps its entry and a new VM of the same name does not.
	VMs     map[state.Key]VM `json:"vms"`
	Unknown state.Unknown    `json:",embed"`
}

// New returns an empty record.
func New() *Record { return &Record{Nodes: map[string]Node{}, VMs: map[state.Key]VM{}} }

// Node is what the record knows of a node.
type Node struct {
	// BootID and ReadySince are as last seen. If either differs, the node has been down since.
	BootID     string    `json:"bootID,omitempty"`
	ReadySince time.Time `json:"readySince,omitzero"`
	// DrainedAt is when a VM last left it because of a cordon. Boot-watch may have missed the cordon itself.
	DrainedAt time.Time     `json:"drainedAt,omitzero"`
	DeletedAt time.Time     `json:"deletedAt,omitzero"`
	Unknown   state.Unknown `json:",embed"`
}

// VM is one VM's home.
type VM struct {
	Home string `json:"home"`
	// Instance is a digest of the VMI that was last seen on a node. It is empty for a VM that was stopped at home.
	Instance state.Key `json:"vmi,omitempty"`
	// Away is set while the VM is away, or down with its home.
	Away *Absence `json:"away,omitempty"`
	// Former is the home that it has just restarted off. That node may yet turn out to have been going down.
	Former  string        `json:"former,omitempty"`
	Unknown state.Unknown `json:",embed"`
}

// Absence says since when a VM has been away, and why.
type Absence struct {
	Since time.Time `json:"since"`
	Cause Cause     `json:"cause"`
	// Node is where it was last seen.
	Node string `json:"node"`
	// Ended says that its VMI died with that node, and lingers until someone starts the VM.
	Ended bool `json:"ended,omitempty"`
}

// Cause is what happened to a home.
type Cause string

// The causes.
const (
	Drained  Cause = "drained"
	Down     Cause = "down"
	Fenced   Cause = "fenced"
	Rebooted Cause = "rebooted"
	Deleted  Cause = "deleted"
)

// Of words the cause, as in "node a was drained".
func (c Cause) Of(node string) string {
	switch c {
	case Down:
		return "node " + node + " went down"
	case Rebooted:
		return "node " + node + " rebooted"
	default:
		return "node " + node + " was " + string(c)
	}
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

// Outage says whether a node is down, or has been since it was recorded. A nil node has been deleted.
func (n Node) Outage(node *corev1.Node) Cause {
	ready, since := objects.NodeReady(node)
	switch {
	case node == nil:
		return Deleted
	case !ready:
		return Down
	case objects.Fenced(node):
		return Fenced
	case n.BootID != "" && n.BootID != node.Status.NodeInfo.BootID:
		return Rebooted
	case !n.ReadySince.IsZero() && !n.ReadySince.Equal(since):
		return Down
	}
	return ""
}

// Trouble is Outage, or else a cordon.
func (n Node) Trouble(node *corev1.Node) Cause {
	cause := n.Outage(node)
	if cause == "" && node.Spec.Unschedulable {
		return Drained
	}
	return cause
}
