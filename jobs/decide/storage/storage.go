// Package storage says whether a storage system is ready for a move.
package storage

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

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
	// HoldsDrain says why the system would not let go of a pod that its budget guards. It returns false if it cannot tell.
	HoldsDrain(pod *corev1.Pod) (why string, known bool)
	needs(claims []snapshot.Name, need func(kind *snapshot.Kind, why string))
}

// Needs calls need for each kind that the storage of a snapshot, and of the claims of its VMs that are away, points to.
func Needs(s *snapshot.Snapshot, claims []snapshot.Name, need func(kind *snapshot.Kind, why string)) {
	for _, name := range claims {
		need(snapshot.KindOf[corev1.PersistentVolumeClaim](), hasAVolume)
		if claim := s.Claims[name]; claim != nil && claim.Spec.VolumeName != "" {
			need(snapshot.KindOf[corev1.PersistentVolume](), hasAVolume)
		}
		if volume := s.VolumeOf(name); volume != nil && volume.Spec.CSI != nil {
			need(snapshot.KindOf[storagev1.CSINode](), hasAVolume)
		}
	}
	for _, system := range Systems(s) {
		system.needs(claims, need)
	}
}

const hasAVolume = "a VM that is away has a volume"
