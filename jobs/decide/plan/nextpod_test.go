package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/test/fixture"
)

const (
	tscSchedulable = "scheduling.node.kubevirt.io/tsc-frequency-"
	tscFrequency   = virtv1.CPUTimerLabel + "tsc-frequency"
)

func onlyTheOldPodWantsTheWest(s scene) { s.pod.Spec.NodeSelector[zone] = "west" }

func configure(edit func(*virtv1.KubeVirtConfiguration)) func(scene) {
	return func(s scene) {
		kv := &virtv1.KubeVirt{Status: virtv1.KubeVirtStatus{Conditions: []virtv1.KubeVirtCondition{{Type: virtv1.KubeVirtConditionAvailable, Status: corev1.ConditionTrue}}}}
		edit(&kv.Spec.Configuration)
		s.Add(kv)
		s.a.Annotations = map[string]string{virtv1.VirtHandlerHeartbeat: text.Time(fixture.Noon)}
	}
}

func clusterSelects(value string) func(scene) {
	return configure(func(c *virtv1.KubeVirtConfiguration) {
		c.DeveloperConfiguration = &virtv1.DeveloperConfiguration{NodeSelectors: map[string]string{zone: value}}
	})
}

// localClaim adds a claim that only b can reach.
func localClaim(s scene) {
	claim, pv := fixture.Volume("local", "", corev1.ReadWriteOnce)
	pv.Spec.CSI = nil
	pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{fixture.Weigh("b", 1).Preference}}}
	s.Add(claim, pv)
}

func localTPMState(s scene) {
	localClaim(s)
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "local"}}
	s.pod.Spec.Volumes = append(s.pod.Spec.Volumes, corev1.Volume{Name: "vm-state", VolumeSource: source})
}

// clocks makes the guest run at b's 3 GHz, which a, at 2 GHz, cannot give it.
func clocks(ofC string) func(scene) {
	return func(s scene) {
		s.vmi.Status.TopologyHints = &virtv1.TopologyHints{TSCFrequency: new(int64(3_000_000_000))}
		s.pod.Spec.NodeSelector[tscSchedulable+"3000000000"] = "true"
		s.a.Labels[tscFrequency], s.Nodes["b"].Labels[tscFrequency], s.Nodes["c"].Labels[tscFrequency] = "2000000000", "3000000000", ofC
	}
}

func exactMachine(s scene) { s.vmi.Status.Machine = &virtv1.Machine{Type: "pc-q35-rhel9.8.0"} }

func newerCPUOnB(s scene) { fixture.SetCPU(s.Nodes["b"], "Icelake", "Skylake") }

func roomForTheOldPodOnly(s scene) {
	s.a.Status.Allocatable[corev1.ResourceMemory] = fit.RequestsOf(s.pod)[corev1.ResourceMemory]
}

func TestWhatDoesNotBindTheNextPod(t *testing.T) {
	moving{
		"a selector that only the old pod has":     {guest: vm(), given: onlyTheOldPodWantsTheWest, want: state.Migrate},
		"the same, for a restart":                  {guest: restartable(), given: onlyTheOldPodWantsTheWest, want: state.Restart},
		"the template's selector, for a migration": {guest: vm(), given: editTemplate(func(s *spec) { s.NodeSelector = map[string]string{zone: "west"} }), want: state.Migrate},
		"the template's claims, for a migration": {guest: vm(), want: state.Migrate,
			given: both(localClaim, editTemplate(func(s *spec) { s.Volumes = vm().Claim("local").Template.Spec.Volumes }))},
		"a local TPM state, for a migration": {guest: vm(), given: localTPMState, want: state.Migrate},
		"the cluster's selector, where the VM has its own": {
			guest: vm().With(func(s *spec) { s.NodeSelector = map[string]string{zone: "east"} }), given: clusterSelects("west"), want: state.Migrate},
		"a taint that its namespace tolerates": {guest: vm(), want: state.Migrate, given: both(taint(corev1.TaintEffectNoSchedule), func(s scene) {
			s.Namespaces[fixture.Namespace].Annotations = map[string]string{snapshot.DefaultTolerations: `[{"key":"repair"}]`}
			s.pod.Spec.Tolerations = []corev1.Toleration{{Key: "repair", Operator: corev1.TolerationOpExists}}
		})},
		"this run's clock rate, for a restart": {guest: restartable(), given: clocks("3000000000"), want: state.Restart},
		"the nodes' clocks, if it needs no fixed rate": {guest: restartable(), want: state.Restart, given: func(s scene) {
			s.a.Labels[tscFrequency], s.Nodes["c"].Labels[tscFrequency] = "2000000000", "1000000000"
		}},
		"more memory than it has now":            {guest: vm(), given: roomForTheOldPodOnly, want: state.Migrate},
		"this run's machine type, for a restart": {guest: restartable(), given: exactMachine, want: state.Restart},
		"this run's CPU, with its own consent":   {guest: vm().Annotate(names.Method, "migrate-or-restart"), given: newerCPUOnB, want: state.Restart},
	}.run(t)
}

func TestWhatBindsTheNextPod(t *testing.T) {
	passthrough := func(s *spec) { s.Domain.CPU.Model = virtv1.CPUModeHostPassthrough }
	skips{
		"a toleration that only the old pod has": {vm(), both(taint(corev1.TaintEffectNoSchedule), func(s scene) {
			s.pod.Spec.Tolerations = []corev1.Toleration{{Key: "repair", Operator: corev1.TolerationOpExists}}
		}), plan.HomeUnsuitable, "repair"},
		"the cluster's selector": {vm(), clusterSelects("west"), plan.HomeUnsuitable, "west"},
		"the namespace's selector": {vm(), func(s scene) {
			s.Namespaces[fixture.Namespace].Annotations = map[string]string{"openshift.io/node-selector": zone + "=west"}
		}, plan.HomeUnsuitable, "west"},
		"a local TPM state, for a restart": {restartable(), localTPMState, plan.HomeUnsuitable, "cannot be reached"},
		"its clock rate, for a migration":  {vm(), clocks("3000000000"), plan.HomeUnsuitable, "tsc-frequency-3000000000"},
		"the lowest clock, for a restart":  {restartable(), clocks("1000000000"), plan.HomeUnsuitable, "cannot be scaled"},
		"a clock rate that only the VMI has": {vm(), both(clocks("3000000000"), func(s scene) {
			delete(s.pod.Spec.NodeSelector, tscSchedulable+"3000000000")
		}), plan.HomeUnsuitable, "tsc-frequency-3000000000"},
		"the cluster's least clock rate": {restartable(), both(clocks("3000000000"), configure(func(c *virtv1.KubeVirtConfiguration) {
			c.DeveloperConfiguration = &virtv1.DeveloperConfiguration{MinimumClusterTSCFrequency: new(int64(2_500_000_000))}
		})), plan.HomeUnsuitable, "2500000000 Hz"},
		"the CPU's vendor, with enlightened VMCS": {restartable().With(func(s *spec) {
			s.Domain.Features = &virtv1.Features{Hyperv: &virtv1.FeatureHyperv{EVMCS: &virtv1.FeatureState{}}}
		}), func(s scene) { s.pod.Spec.NodeSelector[virtv1.CPUModelVendorLabel+"Other"] = "true" }, plan.HomeUnsuitable, "Other"},
		"the host's model, beside a feature that it asked for": {vm(), both(newerCPUOnB, func(s scene) {
			s.pod.Spec.NodeSelector[virtv1.CPUFeatureLabel+"avx"], s.a.Labels[virtv1.CPUFeatureLabel+"avx"] = "true", "true"
		}), plan.HomeUnsuitable, "Icelake"},
		"the exact machine type": {vm(), exactMachine, plan.HomeUnsuitable, "pc-q35-rhel9.8.0"},
		"the same, for a pod from an older KubeVirt": {vm(), both(exactMachine, func(s scene) {
			delete(s.pod.Spec.NodeSelector, virtv1.SupportedMachineTypeLabel+"q35")
			s.Nodes["b"].Labels[virtv1.SupportedMachineTypeLabel+"pc-q35-rhel9.8.0"] = "true"
		}), plan.HomeUnsuitable, "pc-q35-rhel9.8.0"},
		"the cluster's CPU model": {restartable(), both(editTemplate(func(s *spec) { s.Domain.CPU = nil }),
			configure(func(c *virtv1.KubeVirtConfiguration) { c.CPUModel = "EPYC" })), plan.HomeUnsuitable, "EPYC"},
		"the cluster's CPU ratio": {restartable().With(func(s *spec) { s.Domain.CPU.Cores = 40 }), configure(func(c *virtv1.KubeVirtConfiguration) {
			c.DeveloperConfiguration = &virtv1.DeveloperConfiguration{CPUAllocationRatio: 1}
		}), plan.NoRoomAtHome, "cpu"},
		"its CPU, with only the setting": {vm(), both(newerCPUOnB, allowRestarts), plan.HomeUnsuitable, "own annotation"},
		"a passed-through CPU's features": {vm().With(passthrough), func(s scene) { s.Nodes["b"].Labels[virtv1.CPUFeatureLabel+"avx512f"] = "true" },
			plan.HomeUnsuitable, "avx512f"},
		"a pending memory hotplug": {vm(), func(s scene) {
			grown := resource.MustParse("64Gi")
			s.vmi.Spec.Domain.Memory, s.vmi.Spec.Domain.Resources.Requests = &virtv1.Memory{Guest: &grown}, nil
		}, plan.NoRoomAtHome, "memory"},
		"a pending CPU hotplug": {vm(), func(s scene) { s.vmi.Spec.Domain.CPU.Sockets = 400 }, plan.NoRoomAtHome, "cpu"},
		"the memory that plugged-in CPUs cost": {vm(), func(s scene) {
			s.vmi.Spec.Domain.CPU.Sockets, s.vmi.Status.CurrentCPUTopology = 20, &virtv1.CPUTopology{Sockets: 1}
			roomForTheOldPodOnly(s)
		}, plan.NoRoomAtHome, "memory"},
		"an architecture that the old pod does not show": {restartable(), both(editTemplate(func(s *spec) { s.Architecture = "arm64" }), func(s scene) { s.vmi.Spec.Architecture = "arm64" }), plan.HomeUnsuitable, "arm64"},
		"a feature that the host's model requires":       {vm(), func(s scene) { s.Nodes["b"].Labels[virtv1.HostModelRequiredFeaturesLabel+"amx"] = "true" }, plan.HomeUnsuitable, "amx"},
		"huge pages": {vm(), func(s scene) {
			s.vmi.Spec.Domain.Memory = &virtv1.Memory{Guest: new(resource.MustParse("1Gi")), Hugepages: &virtv1.Hugepages{PageSize: "2Mi"}}
		}, plan.NoRoomAtHome, "hugepages-2Mi"},
		"a GPU": {restartable().With(func(s *spec) { s.Domain.Devices.GPUs = []virtv1.GPU{{DeviceName: "example.com/gpu"}} }),
			func(s scene) { s.a.Status.Allocatable["example.com/gpu"] = resource.MustParse("0") }, plan.NoRoomAtHome, "example.com/gpu"},
		"a CPU model":    {restartable().With(func(s *spec) { s.Domain.CPU.Model = "EPYC" }), nil, plan.HomeUnsuitable, "EPYC"},
		"a CPU feature":  {restartable().With(func(s *spec) { s.Domain.CPU.Features = []virtv1.CPUFeature{{Name: "avx"}} }), nil, plan.HomeUnsuitable, "avx"},
		"dedicated CPUs": {restartable().With(func(s *spec) { s.Domain.CPU.DedicatedCPUPlacement = true }), nil, plan.HomeUnsuitable, "cpumanager"},
		"a forbidden feature": {restartable().With(func(s *spec) { s.Domain.CPU.Features = []virtv1.CPUFeature{{Name: "avx", Policy: "forbid"}} }),
			func(s scene) { s.a.Labels[virtv1.CPUFeatureLabel+"avx"] = "true" }, plan.HomeUnsuitable, "avx"},
		"an instance type's selector": {restartable(), func(s scene) {
			s.work.VM.Spec.Instancetype, s.vmi.Spec.NodeSelector = &virtv1.InstancetypeMatcher{Name: "big"}, map[string]string{zone: "west"}
		}, plan.HomeUnsuitable, "west"},
	}.run(t)
}

func TestAVMsOwnLonghornVolumesMustBeServedAtHome(t *testing.T) {
	served := func(spoil func(scene, *snapshot.LonghornVolume)) func(scene) {
		return func(s scene) {
			longhorn("healthy", fixture.LonghornOn("a", fixture.Noon.Add(-time.Hour))...)(s)
			volume := s.LonghornVolumes["handle-disk"]
			volume.Spec.AccessMode, volume.Spec.Migratable, volume.Spec.Image = "rwx", true, fixture.EngineImage
			spoil(s, volume)
		}
	}
	without := func(pod string) func(scene, *snapshot.LonghornVolume) {
		return func(s scene, _ *snapshot.LonghornVolume) {
			delete(s.Pods, snapshot.Name{Namespace: snapshot.LonghornNamespace, Name: pod})
		}
	}
	guest := func() *fixture.Guest { return vm().Claim("disk") }
	skips{
		"no instance manager":   {guest(), served(without("instance-manager-a")), plan.HomeNotReady, "instance-manager for data engine v1"},
		"one of another engine": {guest(), served(func(_ scene, v *snapshot.LonghornVolume) { v.Spec.DataEngine = "v2" }), plan.HomeNotReady, "data engine v2"},
		"another engine image":  {guest(), served(func(_ scene, v *snapshot.LonghornVolume) { v.Spec.Image = "older" }), plan.HomeNotReady, "engine image"},
		"a taint that only the VM tolerates": {
			guest().With(func(s *spec) {
				s.Tolerations = []corev1.Toleration{{Key: "repair", Operator: corev1.TolerationOpExists}}
			}),
			both(taint(corev1.TaintEffectNoSchedule), served(without("engine-image-ei-1-a"))), plan.HomeNotReady, "engine image"},
		"the volume is migrating": {guest(), served(func(s scene, v *snapshot.LonghornVolume) {
			v.Spec.MigrationNodeID, s.Settings.AllowDegradedVolumes = "c", true
		}), plan.VolumeNotHealthy, "migrating, to c"},
	}.run(t)
	moving{
		"all is there": {guest: guest(), given: served(func(scene, *snapshot.LonghornVolume) {}), want: state.Migrate},
		"a volume that is served over NFS": {guest: guest(), want: state.Migrate, given: served(func(s scene, v *snapshot.LonghornVolume) {
			v.Spec.Migratable = false
			without("instance-manager-a")(s, v)
		})},
		"a v2 volume, which needs no engine image": {guest: guest(), want: state.Migrate, given: served(func(s scene, v *snapshot.LonghornVolume) {
			v.Spec.DataEngine, v.Spec.Image = "v2", "instance-manager"
			s.Pods[snapshot.Name{Namespace: snapshot.LonghornNamespace, Name: "instance-manager-a"}].Labels["longhorn.io/data-engine"] = "v2"
		})},
		"a VM with no volume of Longhorn": {guest: vm(), given: served(without("instance-manager-a")), want: state.Migrate},
	}.run(t)
}

func TestNotStampedQuotesTheRefusal(t *testing.T) {
	skips{"refused": {vm(), func(s scene) {
		delete(s.pod.Annotations, names.Evict)
		s.State.Backfill.Refused = map[state.Key]string{state.KeyOf(names.KindVM, fixture.Namespace, "x"): "feature gate is off"}
	}, plan.NotStamped, "refuses to add it: feature gate is off"}}.run(t)
}
