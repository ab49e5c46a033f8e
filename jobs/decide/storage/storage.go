// Package storage says whether a storage system is ready for a move. Longhorn is the one that failback knows.
package storage

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/daemons"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// System is a storage system as one snapshot shows it. Its methods name a problem, or return "".
type System interface {
	// Name is also the name of the system's gate.
	Name() string
	// NodeProblem says what the system still lacks on a node. Pod status from before bootedAfter is stale.
	NodeProblem(node *corev1.Node, bootedAfter time.Time) string
	// AttachProblem says what a claim's volume needs on a node, beyond that.
	AttachProblem(claim snapshot.Name, node *corev1.Node, bootedAfter time.Time) string
	// VolumeProblem says why a VM with this claim should stay where it is. Another system's volume has none.
	VolumeProblem(claim snapshot.Name) string
}

// Systems returns every system that failback knows, installed or not.
func Systems(s *snapshot.Snapshot) []System {
	return []System{longhorn{s, daemons.Index(s, s.LonghornNamespaces())}}
}
