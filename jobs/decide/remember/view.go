// Package remember keeps the record of homes true, and says which launcher pods to steer. It judges from the
// record and the present cluster alone, so a new leader needs nothing that the old one knew.
package remember

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// View is the cluster as the watches show it. Any part may lag behind the others.
type View struct {
	Nodes map[string]Node
	// VMIs holds the newest VMI of each owner whose home is remembered, by homes.KeyOf.
	VMIs map[state.Key]VMI
	// Owners holds all of those owners, also the ones with no VMI.
	Owners sets.Set[state.Key]
	// Arrivals answers the doubts of an earlier verdict, from fresh reads.
	Arrivals map[state.Key]Arrival
}

// Node is a node, with what is known of its past.
type Node struct {
	*corev1.Node
	// UncordonedAt is when its latest cordon was seen to have ended.
	UncordonedAt time.Time
}

// Updated returns what is known once the node has been seen again.
func (n Node) Updated(node *corev1.Node, now time.Time) Node {
	if n.Node != nil && n.Spec.Unschedulable && !node.Spec.Unschedulable {
		n.UncordonedAt = now
	}
	n.Node = node
	return n
}

// WithRecord adds what boot-watch has seen, which may be from before this process started.
func (n Node) WithRecord(record *state.Node, now time.Time) Node {
	switch {
	case record == nil:
	case record.Cordoned && n.UncordonedAt.Before(record.CordonedAt):
		n.UncordonedAt = now
	case n.UncordonedAt.IsZero():
		n.UncordonedAt = record.UncordonedAt
	}
	return n
}

// VMI is what a VMI's metadata says.
type VMI struct {
	Name     snapshot.Name
	Owner    state.Key
	Instance state.Key
	// Node is empty until it is scheduled.
	Node     string
	Created  int64
	Deleting bool
}

// VMIOf reads a VMI's metadata.
func VMIOf(vmi metav1.Object) VMI {
	const instanceDigest = 4 // It only has to differ from the owner's previous VMI.
	return VMI{
		Name: snapshot.NameOf(vmi), Owner: homes.KeyOf(homes.OwnerOf(vmi)), Instance: state.KeyOf(string(vmi.GetUID()))[:instanceDigest],
		Node: vmi.GetLabels()[virtv1.NodeNameLabel], Created: vmi.GetCreationTimestamp().Unix(), Deleting: vmi.GetDeletionTimestamp() != nil,
	}
}

// Offer adds a VMI, unless its owner has a newer one. A replica set's old and new VMI overlap.
func (v *View) Offer(vmi VMI) {
	v.Owners.Insert(vmi.Owner)
	other, known := v.VMIs[vmi.Owner]
	newer := vmi.Created > other.Created || vmi.Created == other.Created && (other.Deleting || !vmi.Deleting && vmi.Instance > other.Instance)
	if !known || newer {
		v.VMIs[vmi.Owner] = vmi
	}
}

// Arrival says how a VMI came to its node.
type Arrival struct {
	// Node and Instance are what a fresh read found. If the view says otherwise, the view is stale.
	Node     string
	Instance state.Key
	// At is when its migration there was asked for, or when it was created if there was none.
	At time.Time
	// Migrated says that there was one: Evacuation that KubeVirt asked for it, and Aimed that someone but failback chose the node.
	Migrated, Evacuation, Aimed bool
	// Ended says that the guest no longer runs.
	Ended bool
}

// ArrivalOf judges a VMI with its migrations.
func ArrivalOf(vmi *virtv1.VirtualMachineInstance, migrations []*virtv1.VirtualMachineInstanceMigration) Arrival {
	arrival := Arrival{Node: vmi.Status.NodeName, Instance: VMIOf(vmi).Instance, At: vmi.CreationTimestamp.Time, Ended: vmi.IsFinal()}
	latest := vmi.Status.MigrationState
	for _, m := range snapshot.MigrationsOf(vmi, migrations) {
		// A VMI shows its new node a moment before the migration says that it has succeeded.
		justDone := latest != nil && latest.MigrationUID == m.UID && latest.TargetNode == arrival.Node
		if m.Status.Phase == virtv1.MigrationSucceeded || justDone {
			arrival.At, arrival.Migrated = m.CreationTimestamp.Time, true
			arrival.Evacuation = metav1.HasAnnotation(m.ObjectMeta, virtv1.EvacuationMigrationAnnotation)
			arrival.Aimed = len(m.Spec.AddedNodeSelector) > 0 && !objects.IsOurs(m)
		}
	}
	return arrival
}
