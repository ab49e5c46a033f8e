package snapshot

import (
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/state"
)

// Placement is one VM with its home, whether or not it is away.
type Placement struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Node is empty for a VM that does not run, and Home and Source for one that has no home.
	Node   string     `json:"node"`
	Home   string     `json:"home"`
	Source HomeSource `json:"source"`
	// Owner is its VirtualMachine or replica set, or else the VMI itself.
	Owner Owner `json:"-"`
	// Undecided says that it has just left its remembered home, and that the record has yet to say what that means.
	Undecided bool `json:"-"`
}

// Owner is what outlives a VM's restart.
type Owner struct {
	Kind, Name string
	UID        types.UID
}

// Is reports whether a user means this VM.
func (p Placement) Is(target state.Target) bool {
	return target.Names(p.Name, p.Owner.Kind, p.Owner.Name)
}

// HomeSource says where a home comes from.
type HomeSource string

// The sources.
const (
	FromAffinity HomeSource = "affinity"
	FromMemory   HomeSource = "memory"
)
