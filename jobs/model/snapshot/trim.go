package snapshot

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
)

// Trimming copies the fields that are judged and no others. That bounds memory, and keeps
// cloud-init data, environment values and last-applied annotations out of a snapshot file.

var judgedAnnotations = []string{
	names.Method, names.Hold, names.Evict, names.PreferNoEvict, names.Stamped, names.Brakes,
	virtv1.DomainAnnotation, virtv1.VirtHandlerHeartbeat,
}

func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	trimmed := metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Labels: m.Labels, OwnerReferences: m.OwnerReferences,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
	}
	for _, key := range judgedAnnotations {
		if value, ok := m.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed, key, value)
		}
	}
	return trimmed
}

func trimNode(n *corev1.Node) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: trimMeta(n.ObjectMeta),
		Spec:       corev1.NodeSpec{Unschedulable: n.Spec.Unschedulable, Taints: n.Spec.Taints},
		Status: corev1.NodeStatus{
			Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions,
			NodeInfo: corev1.NodeSystemInfo{BootID: n.Status.NodeInfo.BootID},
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
		TopologySpreadConstraints: s.TopologySpreadConstraints, Priority: s.Priority, Overhead: s.Overhead,
		Resources: s.Resources, ResourceClaims: s.ResourceClaims,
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
	return &appsv1.DaemonSet{
		ObjectMeta: trimMeta(ds.ObjectMeta),
		Spec:       appsv1.DaemonSetSpec{Selector: ds.Spec.Selector, Template: trimPodTemplate(&ds.Spec.Template)},
	}
}

func trimClaim(c *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: trimMeta(c.ObjectMeta),
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: c.Spec.VolumeName},
	}
}

func trimVolume(v *corev1.PersistentVolume) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{ObjectMeta: trimMeta(v.ObjectMeta)}
	volume.Spec.NodeAffinity = v.Spec.NodeAffinity
	if csi := v.Spec.CSI; csi != nil {
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: csi.Driver, VolumeHandle: csi.VolumeHandle}
	}
	return volume
}

func trimVMI(v *virtv1.VirtualMachineInstance) *virtv1.VirtualMachineInstance {
	return &virtv1.VirtualMachineInstance{
		ObjectMeta: trimMeta(v.ObjectMeta),
		Spec:       trimVMISpec(&v.Spec),
		Status: virtv1.VirtualMachineInstanceStatus{
			Phase: v.Status.Phase, NodeName: v.Status.NodeName, Conditions: v.Status.Conditions,
			EvacuationNodeName: v.Status.EvacuationNodeName, MigrationState: trimMigrationState(v.Status.MigrationState),
		},
	}
}

func trimVMISpec(s *virtv1.VirtualMachineInstanceSpec) virtv1.VirtualMachineInstanceSpec {
	spec := virtv1.VirtualMachineInstanceSpec{
		NodeSelector: s.NodeSelector, Affinity: s.Affinity, Tolerations: s.Tolerations,
		TopologySpreadConstraints: s.TopologySpreadConstraints, EvictionStrategy: s.EvictionStrategy, Architecture: s.Architecture,
		Domain: virtv1.DomainSpec{Resources: s.Domain.Resources, CPU: s.Domain.CPU, Memory: s.Domain.Memory},
	}
	devices := &spec.Domain.Devices
	for _, d := range s.Domain.Devices.Disks {
		devices.Disks = append(devices.Disks, virtv1.Disk{Name: d.Name, DiskDevice: d.DiskDevice})
	}
	for _, gpu := range s.Domain.Devices.GPUs {
		devices.GPUs = append(devices.GPUs, virtv1.GPU{Name: gpu.Name, DeviceName: gpu.DeviceName})
	}
	for _, device := range s.Domain.Devices.HostDevices {
		devices.HostDevices = append(devices.HostDevices, virtv1.HostDevice{Name: device.Name, DeviceName: device.DeviceName})
	}
	for _, v := range s.Volumes {
		source := virtv1.VolumeSource{
			PersistentVolumeClaim: v.PersistentVolumeClaim, DataVolume: v.DataVolume, HostDisk: v.HostDisk,
			ContainerDisk: v.ContainerDisk, Ephemeral: v.Ephemeral, EmptyDisk: v.EmptyDisk,
		}
		if source != (virtv1.VolumeSource{}) {
			spec.Volumes = append(spec.Volumes, virtv1.Volume{Name: v.Name, VolumeSource: source})
		}
	}
	return spec
}

func trimVMITemplate(t *virtv1.VirtualMachineInstanceTemplateSpec) *virtv1.VirtualMachineInstanceTemplateSpec {
	if t == nil {
		return nil
	}
	return &virtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: trimMeta(t.ObjectMeta), Spec: trimVMISpec(&t.Spec)}
}

func trimVM(vm *virtv1.VirtualMachine) *virtv1.VirtualMachine {
	return &virtv1.VirtualMachine{
		ObjectMeta: trimMeta(vm.ObjectMeta),
		Spec: virtv1.VirtualMachineSpec{
			Running:     vm.Spec.Running,
			RunStrategy: vm.Spec.RunStrategy, Instancetype: vm.Spec.Instancetype, Template: trimVMITemplate(vm.Spec.Template),
		},
		Status: virtv1.VirtualMachineStatus{
			Conditions: vm.Status.Conditions, StateChangeRequests: vm.Status.StateChangeRequests, StartFailure: vm.Status.StartFailure,
		},
	}
}

// TrimVMIRS returns the copy of a replica set that a snapshot would hold.
func TrimVMIRS(rs *virtv1.VirtualMachineInstanceReplicaSet) *virtv1.VirtualMachineInstanceReplicaSet {
	trimmed := &virtv1.VirtualMachineInstanceReplicaSet{ObjectMeta: trimMeta(rs.ObjectMeta), Spec: rs.Spec}
	trimmed.Status.Conditions = rs.Status.Conditions
	trimmed.Spec.Template = trimVMITemplate(rs.Spec.Template)
	return trimmed
}

func trimMigration(m *virtv1.VirtualMachineInstanceMigration) *virtv1.VirtualMachineInstanceMigration {
	transitions := m.Status.PhaseTransitionTimestamps
	return &virtv1.VirtualMachineInstanceMigration{
		ObjectMeta: trimMeta(m.ObjectMeta),
		Spec:       virtv1.VirtualMachineInstanceMigrationSpec{VMIName: m.Spec.VMIName, AddedNodeSelector: m.Spec.AddedNodeSelector},
		Status: virtv1.VirtualMachineInstanceMigrationStatus{
			Phase: m.Status.Phase, MigrationState: trimMigrationState(m.Status.MigrationState),
			PhaseTransitionTimestamps: transitions[max(0, len(transitions)-1):],
		},
	}
}

func trimMigrationState(s *virtv1.VirtualMachineInstanceMigrationState) *virtv1.VirtualMachineInstanceMigrationState {
	if s == nil {
		return nil
	}
	return &virtv1.VirtualMachineInstanceMigrationState{
		StartTimestamp: s.StartTimestamp, EndTimestamp: s.EndTimestamp, Completed: s.Completed, Failed: s.Failed,
		SourceNode: s.SourceNode, TargetNode: s.TargetNode, MigrationUID: s.MigrationUID, FailureReason: s.FailureReason,
	}
}

func trimKubeVirt(kv *virtv1.KubeVirt) *virtv1.KubeVirt {
	trimmed := &virtv1.KubeVirt{ObjectMeta: trimMeta(kv.ObjectMeta)}
	trimmed.Spec.Configuration.EvictionStrategy = kv.Spec.Configuration.EvictionStrategy
	if developer := kv.Spec.Configuration.DeveloperConfiguration; developer != nil {
		trimmed.Spec.Configuration.DeveloperConfiguration = &virtv1.DeveloperConfiguration{NodeSelectors: developer.NodeSelectors}
	}
	trimmed.Status = virtv1.KubeVirtStatus{
		Conditions:              kv.Status.Conditions,
		ObservedKubeVirtVersion: kv.Status.ObservedKubeVirtVersion, TargetKubeVirtVersion: kv.Status.TargetKubeVirtVersion,
	}
	return trimmed
}
