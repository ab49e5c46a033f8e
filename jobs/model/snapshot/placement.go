package snapshot

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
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
	Owner Owner `json:"owner,omitzero"`
	// Change says how it got a remembered home.
	Change homes.Change `json:"homeChange,omitzero"`
	// Affinity says on which nodes its affinity alone would make it away.
	Affinity interface{ AwayOn(node string) bool } `json:"-"`
	// Undecided says that it has just left its remembered home, and that the record has yet to say what that means.
	Undecided bool `json:"-"`
}

// Owner is what outlives a VM's restart.
type Owner struct {
	Kind    string     `json:"kind"`
	Name    string     `json:"name"`
	UID     types.UID  `json:"-"`
	Labels  labels.Set `json:"-"`
	Created time.Time  `json:"-"`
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

// Pick returns the VMs in scope that some arguments name, or with none all in the namespace. "" is every namespace.
// Its errors are fit for someone who typed them.
func (s *Snapshot) Pick(namespace string, args []string) (picked []Placement, err error) {
	if namespace != "" && s.Namespaces[namespace] == nil && len(s.Namespaces) > 0 {
		return nil, fmt.Errorf("there is no namespace %q; `kubectl get namespaces` lists the names", namespace)
	}
	all := slices.DeleteFunc(slices.Clone(s.Placements), func(p Placement) bool { return namespace != "" && p.Namespace != namespace })
	if len(args) == 0 {
		return all, nil
	}
	for _, arg := range args {
		target, err := state.ParseTarget(arg)
		found := slices.DeleteFunc(slices.Clone(all), func(p Placement) bool { return !p.Is(target) })
		elsewhere := slices.IndexFunc(s.Placements, func(p Placement) bool { return p.Is(target) })
		switch {
		case err != nil:
			return nil, err
		case len(found) > 0:
			picked = append(picked, found...)
		case elsewhere >= 0:
			return nil, fmt.Errorf("there is no VM %q in namespace %s that failback looks after; add `-n %s` for the one there", arg, namespace, s.Placements[elsewhere].Namespace)
		case !s.InScope(namespace):
			return nil, fmt.Errorf("failback does not look after namespace %s; give another with -n, or label it %s=true", namespace, names.Enabled)
		default:
			return nil, fmt.Errorf("there is no VM %q in namespace %s, or it is not running; `failback status --homes` lists them all", arg, namespace)
		}
	}
	return picked, nil
}
