package snapshot

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

// Trimming copies the fields that are judged and no others. That bounds memory, and keeps
// cloud-init data, environment values and last-applied annotations out of a snapshot file.

// NodeSelectorAnnotations are those by which a namespace gives all its pods a node selector.
var NodeSelectorAnnotations = []string{"scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector"}

// DefaultTolerations is the annotation by which a namespace gives all its pods tolerations.
const DefaultTolerations = "scheduler.alpha.kubernetes.io/defaultTolerations"

// LimitRanger is the annotation that says which of a pod's resources are the defaults of a LimitRange.
const LimitRanger = "kubernetes.io/limit-ranger"

var judgedAnnotations = append([]string{
	names.Evict, names.Brakes, names.Pause,
	virtv1.DomainAnnotation, virtv1.VirtHandlerHeartbeat, DefaultTolerations, virtv1.EvacuationMigrationAnnotation, virtv1.WorkloadUpdateMigrationAnnotation,
	virtv1.MemoryOverheadAnnotationBytes, LimitRanger,
	virtv1.InstancetypeAnnotation, virtv1.ClusterInstancetypeAnnotation, virtv1.PreferenceAnnotation, virtv1.ClusterPreferenceAnnotation,
}, NodeSelectorAnnotations...)

func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	trimmed := metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Labels: m.Labels, OwnerReferences: m.OwnerReferences,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp, Generation: m.Generation,
	}
	for key, value := range m.Annotations {
		if slices.Contains(judgedAnnotations, key) {
			metav1.SetMetaDataAnnotation(&trimmed, key, value)
		} else if names.Meant(key) != "" { // Users type these, and may mistype them.
			metav1.SetMetaDataAnnotation(&trimmed, key, text.Plain(strings.TrimSpace(value)))
		}
	}
	return trimmed
}

// allButMeta trims only the metadata.
func allButMeta[T any, P pointerTo[T]](object P) P {
	trimmed := *object
	*metaOf(P(&trimmed)) = trimMeta(*metaOf(object))
	return &trimmed
}

// onlyMeta keeps only that.
func onlyMeta[T any, P pointerTo[T]](object P) P {
	trimmed := P(new(T))
	*metaOf(trimmed) = trimMeta(*metaOf(object))
	return trimmed
}

func metaOf(object Object) *metav1.ObjectMeta {
	return object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
}

func trimConfigMap(cm *corev1.ConfigMap) *corev1.ConfigMap {
	if cm.Name != names.Config && cm.Name != names.State && cm.Name != names.Homes {
		return nil
	}
	return allButMeta(cm)
}

func trimPriorityClass(c *schedulingv1.PriorityClass) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{ObjectMeta: trimMeta(c.ObjectMeta), Value: c.Value}
}

func trimNode(n *corev1.Node) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: trimMeta(n.ObjectMeta),
		Spec:       corev1.NodeSpec{Unschedulable: n.Spec.Unschedulable, Taints: n.Spec.Taints},
		Status: corev1.NodeStatus{
			Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions,
			NodeInfo: corev1.NodeSystemInfo{BootID: n.Status.NodeInfo.BootID, SystemUUID: n.Status.NodeInfo.SystemUUID},
		},
	}
}

func trimPod(p *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: trimMeta(p.ObjectMeta), Spec: trimPodSpec(&p.Spec, IsLauncher(p))}
	pod.Status.Phase = p.Status.Phase
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			pod.Status.Conditions = []corev1.PodCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			pod.Status.Message = c.Message
		}
	}
	for _, c := range p.Status.ContainerStatuses {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Ready: c.Ready, State: corev1.ContainerState{Running: c.State.Running},
		})
	}
	return pod
}

func trimPodSpec(s *corev1.PodSpec, launcher bool) corev1.PodSpec {
	spec := corev1.PodSpec{
		NodeName: s.NodeName, NodeSelector: s.NodeSelector, Affinity: s.Affinity, Tolerations: s.Tolerations,
		TopologySpreadConstraints: s.TopologySpreadConstraints, Priority: s.Priority, PreemptionPolicy: s.PreemptionPolicy, Overhead: s.Overhead,
		Resources: s.Resources, ResourceClaims: s.ResourceClaims, PriorityClassName: s.PriorityClassName, SchedulerName: s.SchedulerName,
		Containers: trimContainers(s.Containers), InitContainers: trimContainers(s.InitContainers),
	}
	for _, v := range s.Volumes {
		source := corev1.VolumeSource{PersistentVolumeClaim: v.PersistentVolumeClaim}
		if !launcher { // A launcher's scratch space says nothing about the guest's data.
			source.EmptyDir, source.HostPath = v.EmptyDir, v.HostPath
			if v.Ephemeral != nil {
				source.Ephemeral = &corev1.EphemeralVolumeSource{}
			}
		}
		if source != (corev1.VolumeSource{}) {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: v.Name, VolumeSource: source})
		}
	}
	return spec
}

func trimContainers(containers []corev1.Container) []corev1.Container {
	trimmed := make([]corev1.Container, len(containers))
	for i, c := range containers {
		trimmed[i] = corev1.Container{Name: c.Name, Ports: c.Ports, RestartPolicy: c.RestartPolicy, Resources: c.Resources}
	}
	return trimmed
}

func trimPodTemplate(t *corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: trimMeta(t.ObjectMeta), Spec: trimPodSpec(&t.Spec, false)}
}

func trimReplicaSet(rs *appsv1.ReplicaSet) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: trimMeta(rs.ObjectMeta),
		Spec:       appsv1.ReplicaSetSpec{Replicas: rs.Spec.Replicas, Selector: rs.Spec.Selector, Template: trimPodTemplate(&rs.Spec.Template)},
		Status:     appsv1.ReplicaSetStatus{Conditions: rs.Status.Conditions},
	}
}

func trimDaemonSet(ds *appsv1.DaemonSet) *appsv1.DaemonSet {
	template := trimPodTemplate(&ds.Spec.Template)
	for i, container := range ds.Spec.Template.Spec.Containers {
		template.Spec.Containers[i].Image = container.Image // It tells a storage system's engine images apart.
	}
	return &appsv1.DaemonSet{ObjectMeta: trimMeta(ds.ObjectMeta), Spec: appsv1.DaemonSetSpec{Selector: ds.Spec.Selector, Template: template}}
}

func trimClaim(c *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: trimMeta(c.ObjectMeta),
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: c.Spec.VolumeName, AccessModes: c.Spec.AccessModes},
	}
}

func trimVolume(v *corev1.PersistentVolume) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{ObjectMeta: trimMeta(v.ObjectMeta)}
	volume.Spec.NodeAffinity, volume.Spec.HostPath, volume.Spec.Local = v.Spec.NodeAffinity, v.Spec.HostPath, v.Spec.Local
	if csi := v.Spec.CSI; csi != nil {
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: csi.Driver, VolumeHandle: csi.VolumeHandle}
	}
	return volume
}
