package home

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// View is the cluster as the webhook's watches show it. Any part may lag behind the others.
type View struct {
	Nodes      map[string]*corev1.Node
	DrainTaint string
	// BootWatch holds boot-watch's accounts of the nodes.
	BootWatch map[string]*state.Node
	// Owners holds every VirtualMachine, replica set and bare VMI, and VMIs the newest VMI of each, by homes.KeyOf.
	Owners map[state.Key]Owner
	VMIs   map[state.Key]VMI
	// WatchedSince is since when the nodes have been judged without a gap. It is zero for a leader's first pass.
	WatchedSince time.Time
	// NodesChangedAt is when the watch first showed a change that no pass has seen.
	NodesChangedAt time.Time
	// Trails and Reread answer the doubts of an earlier verdict. Reread holds the nodes that the watch had wrong.
	Trails map[state.Key]Trail
	Reread sets.Set[string]
}

// Owner is what a home belongs to.
type Owner struct {
	Kind string
	Name snapshot.Name
	UID  types.UID
	// OutOfScope also holds for a replica set of several, which has no one home.
	OutOfScope bool
}

func (o Owner) ref() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: virtv1.GroupVersion.String(), Kind: o.Kind, Namespace: o.Name.Namespace, Name: o.Name.Name, UID: o.UID}
}

// VMI is what a VMI's metadata says.
type VMI struct {
	Name snapshot.Name
	// Owner is its own UID if it is Bare.
	Owner    types.UID
	Instance state.Key
	// Node is empty until its pod runs.
	Node                string
	Created, Generation int64
	Bare, Deleting      bool
}

// VMIOf reads a VMI's metadata.
func VMIOf(vmi metav1.Object) VMI {
	const instanceDigest = 4 // It only has to differ from the owner's previous VMI.
	return VMI{
		Name: snapshot.NameOf(vmi), Owner: homes.OwnerOf(vmi), Instance: state.KeyOf(string(vmi.GetUID()))[:instanceDigest],
		Node: vmi.GetLabels()[virtv1.NodeNameLabel], Created: vmi.GetCreationTimestamp().Unix(), Generation: vmi.GetGeneration(),
		Bare: homes.OwnerOf(vmi) == vmi.GetUID(), Deleting: vmi.GetDeletionTimestamp() != nil,
	}
}

func (v VMI) created() time.Time { return time.Unix(v.Created, 0).UTC() }

// Offer adds a VMI, unless its owner has a newer one. A replica set's old and new VMI overlap.
func (v *View) Offer(vmi VMI) {
	key := homes.KeyOf(vmi.Owner)
	other, known := v.VMIs[key]
	if !known || vmi.supersedes(other) {
		v.VMIs[key] = vmi
	}
}

func (v VMI) supersedes(other VMI) bool {
	switch {
	case v.Created != other.Created:
		return v.Created > other.Created
	case v.Deleting != other.Deleting:
		return other.Deleting
	}
	return v.Instance > other.Instance // Any order will do, if it is always the same.
}
