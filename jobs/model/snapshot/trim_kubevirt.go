package snapshot

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	virtv1 "kubevirt.io/api/core/v1"
)

func trimVMI(v *virtv1.VirtualMachineInstance) *virtv1.VirtualMachineInstance {
	var interfaces []virtv1.VirtualMachineInstanceNetworkInterface
	for _, nic := range v.Status.Interfaces {
		interfaces = append(interfaces, virtv1.VirtualMachineInstanceNetworkInterface{Name: nic.Name, MAC: nic.MAC})
	}
	return &virtv1.VirtualMachineInstance{
		ObjectMeta: trimMeta(v.ObjectMeta),
		Spec:       trimVMISpec(v.Spec),
		Status: virtv1.VirtualMachineInstanceStatus{
			Phase: v.Status.Phase, NodeName: v.Status.NodeName, Conditions: v.Status.Conditions, Interfaces: interfaces,
			EvacuationNodeName: v.Status.EvacuationNodeName, MigrationState: trimMigrationState(v.Status.MigrationState),
			Machine: v.Status.Machine, TopologyHints: v.Status.TopologyHints, CurrentCPUTopology: v.Status.CurrentCPUTopology, Memory: v.Status.Memory,
			FSFreezeStatus: v.Status.FSFreezeStatus, MigratedVolumes: v.Status.MigratedVolumes, ChangedBlockTracking: v.Status.ChangedBlockTracking,
		},
	}
}

// trimVMISpec keeps nearly all, since any edit may bar a restart. It leaves out the free text that may hold secrets.
func trimVMISpec(spec virtv1.VirtualMachineInstanceSpec) virtv1.VirtualMachineInstanceSpec {
	spec.LivenessProbe, spec.ReadinessProbe = trimProbe(spec.LivenessProbe), trimProbe(spec.ReadinessProbe)
	if firmware := spec.Domain.Firmware; firmware != nil {
		spec.Domain.Firmware = &virtv1.Firmware{Bootloader: firmware.Bootloader, UUID: firmware.UUID}
		if firmware.KernelBoot != nil {
			spec.Domain.Firmware.KernelBoot = &virtv1.KernelBoot{}
			if from := firmware.KernelBoot.Container; from != nil {
				spec.Domain.Firmware.KernelBoot.Container = &virtv1.KernelBootContainer{Image: from.Image}
			}
		}
	}
	spec.Volumes = slices.Clone(spec.Volumes)
	for i, v := range spec.Volumes {
		if data := v.CloudInitNoCloud; data != nil {
			spec.Volumes[i].CloudInitNoCloud = &virtv1.CloudInitNoCloudSource{
				UserDataSecretRef: data.UserDataSecretRef, NetworkDataSecretRef: data.NetworkDataSecretRef,
				UserData: checksum(data.UserData, data.UserDataBase64, data.NetworkData, data.NetworkDataBase64),
			}
		}
		if data := v.CloudInitConfigDrive; data != nil {
			spec.Volumes[i].CloudInitConfigDrive = &virtv1.CloudInitConfigDriveSource{
				UserDataSecretRef: data.UserDataSecretRef, NetworkDataSecretRef: data.NetworkDataSecretRef,
				UserData: checksum(data.UserData, data.UserDataBase64, data.NetworkData, data.NetworkDataBase64),
			}
		}
	}
	return spec
}

func trimProbe(probe *virtv1.Probe) *virtv1.Probe {
	if probe == nil {
		return nil
	}
	trimmed := *probe
	trimmed.Handler = virtv1.Handler{TCPSocket: probe.TCPSocket, GuestAgentPing: probe.GuestAgentPing}
	return &trimmed
}

// checksum is long enough to show an edit, and too short to give the text away.
func checksum(texts ...string) string {
	const prefix = "checksum-"
	joined := strings.Join(texts, "")
	if strings.HasPrefix(joined, prefix) && len(joined) == len(prefix)+4 { // It comes from a snapshot file.
		return joined
	}
	sum := sha256.Sum256([]byte(joined))
	return fmt.Sprintf("%s%x", prefix, sum[:2])
}

func trimVMITemplate(t *virtv1.VirtualMachineInstanceTemplateSpec) *virtv1.VirtualMachineInstanceTemplateSpec {
	if t == nil {
		return nil
	}
	return &virtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: trimMeta(t.ObjectMeta), Spec: trimVMISpec(t.Spec)}
}

func trimVM(vm *virtv1.VirtualMachine) *virtv1.VirtualMachine {
	return &virtv1.VirtualMachine{
		ObjectMeta: trimMeta(vm.ObjectMeta),
		Spec: virtv1.VirtualMachineSpec{
			Running: vm.Spec.Running, RunStrategy: vm.Spec.RunStrategy,
			Instancetype: vm.Spec.Instancetype, Preference: vm.Spec.Preference, Template: trimVMITemplate(vm.Spec.Template),
		},
		Status: virtv1.VirtualMachineStatus{
			Conditions: vm.Status.Conditions, StateChangeRequests: vm.Status.StateChangeRequests, StartFailure: vm.Status.StartFailure,
			SnapshotInProgress: vm.Status.SnapshotInProgress, RestoreInProgress: vm.Status.RestoreInProgress, VolumeRequests: vm.Status.VolumeRequests,
		},
	}
}

// TrimVMIRS returns the copy of a replica set that a snapshot would hold.
func TrimVMIRS(rs *virtv1.VirtualMachineInstanceReplicaSet) *virtv1.VirtualMachineInstanceReplicaSet {
	trimmed := &virtv1.VirtualMachineInstanceReplicaSet{ObjectMeta: trimMeta(rs.ObjectMeta), Spec: rs.Spec}
	trimmed.Spec.Template, trimmed.Status.Conditions = trimVMITemplate(rs.Spec.Template), rs.Status.Conditions
	return trimmed
}

func trimMigration(m *virtv1.VirtualMachineInstanceMigration) *virtv1.VirtualMachineInstanceMigration {
	transitions := m.Status.PhaseTransitionTimestamps
	return &virtv1.VirtualMachineInstanceMigration{
		ObjectMeta: trimMeta(m.ObjectMeta), Spec: m.Spec,
		Status: virtv1.VirtualMachineInstanceMigrationStatus{
			Phase: m.Status.Phase, Conditions: m.Status.Conditions, MigrationState: trimMigrationState(m.Status.MigrationState),
			PhaseTransitionTimestamps: transitions[max(0, len(transitions)-1):],
		},
	}
}

func trimMigrationState(s *virtv1.VirtualMachineInstanceMigrationState) *virtv1.VirtualMachineInstanceMigrationState {
	if s == nil {
		return nil
	}
	trimmed := &virtv1.VirtualMachineInstanceMigrationState{
		StartTimestamp: s.StartTimestamp, EndTimestamp: s.EndTimestamp, Completed: s.Completed, Failed: s.Failed, Mode: s.Mode,
		SourceNode: s.SourceNode, TargetNode: s.TargetNode, MigrationUID: s.MigrationUID, FailureReason: s.FailureReason, AbortRequested: s.AbortRequested,
	}
	if s.SourceState != nil && s.TargetState != nil { // The two addresses tell a decentralized migration.
		trimmed.SourceState, trimmed.TargetState = &virtv1.VirtualMachineInstanceMigrationSourceState{}, &virtv1.VirtualMachineInstanceMigrationTargetState{}
		trimmed.SourceState.SyncAddress, trimmed.TargetState.SyncAddress = s.SourceState.SyncAddress, s.TargetState.SyncAddress
	}
	return trimmed
}

func trimKubeVirt(kv *virtv1.KubeVirt) *virtv1.KubeVirt {
	trimmed := &virtv1.KubeVirt{ObjectMeta: trimMeta(kv.ObjectMeta)}
	from := &kv.Spec.Configuration
	trimmed.Spec.Configuration = virtv1.KubeVirtConfiguration{
		EvictionStrategy: from.EvictionStrategy, VMRolloutStrategy: from.VMRolloutStrategy, CPUModel: from.CPUModel, PermittedHostDevices: from.PermittedHostDevices,
		MigrationConfiguration: from.MigrationConfiguration,
	}
	if developer := kv.Spec.Configuration.DeveloperConfiguration; developer != nil {
		trimmed.Spec.Configuration.DeveloperConfiguration = &virtv1.DeveloperConfiguration{
			NodeSelectors: developer.NodeSelectors, MemoryOvercommit: developer.MemoryOvercommit,
			CPUAllocationRatio: developer.CPUAllocationRatio, MinimumClusterTSCFrequency: developer.MinimumClusterTSCFrequency,
		}
	}
	trimmed.Status = virtv1.KubeVirtStatus{
		Conditions:              kv.Status.Conditions,
		ObservedKubeVirtVersion: kv.Status.ObservedKubeVirtVersion, TargetKubeVirtVersion: kv.Status.TargetKubeVirtVersion,
		ObservedDeploymentID: kv.Status.ObservedDeploymentID, TargetDeploymentID: kv.Status.TargetDeploymentID,
	}
	return trimmed
}
