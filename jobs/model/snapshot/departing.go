package snapshot

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
)

// Departing returns the pods that may be gone by the time that the scheduler places a moved VM: those that
// are terminating or being moved, and a migration's source, which runs on for a while after its guest has left.
func (s *Snapshot) Departing() sets.Set[*corev1.Pod] {
	moving := sets.New[Name]()
	for _, move := range s.State.InFlight {
		moving.Insert(Name{Namespace: move.Namespace, Name: move.Pod})
	}
	departing := sets.New[*corev1.Pod]()
	for name, pod := range s.Pods {
		source, migrated := s.sources[VMIOf(pod)]
		if !objects.PodEnded(pod) && (pod.DeletionTimestamp != nil || moving.Has(name) || migrated && source == pod.Spec.NodeName) {
			departing.Insert(pod)
		}
	}
	return departing
}

// NoteMigration records where a VMI's latest migration began. It is told of the VMIs that a snapshot does not keep, too.
func (s *Snapshot) NoteMigration(vmi Name, source string, failed bool) {
	if source == "" || failed {
		delete(s.sources, vmi)
	} else {
		s.sources[vmi] = source
	}
}

func (s *Snapshot) noteMigrationOf(vmi *virtv1.VirtualMachineInstance) {
	if m := vmi.Status.MigrationState; m != nil {
		s.NoteMigration(NameOf(vmi), m.SourceNode, m.Failed)
	}
}
