package snapshot

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/kube"
)

// Departing returns the pods that may be gone by the time that the scheduler places a moved VM:
// those that are terminating, and a migration's source, which runs on for a while after its guest has left.
func (s *Snapshot) Departing() sets.Set[*corev1.Pod] {
	departing, newest := sets.New[*corev1.Pod](), map[Name]*corev1.Pod{}
	for _, pod := range s.Pods {
		switch vmi := vmiOf(pod); {
		case kube.PodEnded(pod):
		case pod.DeletionTimestamp != nil:
			departing.Insert(pod)
		case vmi.Name == "":
		case newest[vmi] == nil:
			newest[vmi] = pod
		case newer(pod, newest[vmi]):
			departing.Insert(newest[vmi])
			newest[vmi] = pod
		default:
			departing.Insert(pod)
		}
	}
	return departing
}
