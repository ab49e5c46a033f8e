package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func editTemplate(change func(*spec)) func(scene) {
	return func(s scene) { change(&s.work.Template().Spec) }
}

func restartRequired(s scene) {
	s.work.VM.Status.Conditions = []virtv1.VirtualMachineCondition{{Type: virtv1.VirtualMachineRestartRequired, Status: corev1.ConditionTrue, Message: "a non-live-updatable field was changed"}}
}

func both(steps ...func(scene)) func(scene) {
	return func(s scene) {
		for _, step := range steps {
			step(s)
		}
	}
}

func claimWith(mode corev1.PersistentVolumeAccessMode) func(scene) {
	return func(s scene) {
		claim, pv := fixture.Volume("disk", "other.csi", mode)
		s.Add(claim, pv, fixture.CSINode("a", "other.csi"))
	}
}

// quota adds one of which 5 GiB are used.
func quota(hard string, scopes ...corev1.ResourceQuotaScope) func(scene) {
	return both(quotaOf(corev1.ResourceRequestsMemory, hard, "5Gi"), func(s scene) {
		s.Quotas[snapshot.Name{Namespace: fixture.Namespace, Name: "team"}].Spec.Scopes = scopes
	})
}

func quotaForClass(class string) func(scene) {
	return both(quota("4Gi"), func(s scene) {
		s.Quotas[snapshot.Name{Namespace: fixture.Namespace, Name: "team"}].Spec.ScopeSelector = &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{class}},
		}}
	})
}

func priorityClass(name string) func(scene) {
	return func(s scene) { s.Add(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}}) }
}

func manyNodes(s scene) {
	for i := range 100 {
		s.Add(fixture.Node(fmt.Sprint("n", i), fixture.Yesterday))
	}
}

func newHome(s scene) { s.vmi.Spec.Affinity = fixture.Prefer("b") }

func quotaOf(counted corev1.ResourceName, hard, used string) func(scene) {
	return func(s scene) {
		s.Add(&corev1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "team"},
			Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{counted: resource.MustParse(hard)}},
			Status:     corev1.ResourceQuotaStatus{Used: corev1.ResourceList{counted: resource.MustParse(used)}},
		})
	}
}

func ofClassGold(s *spec) { s.PriorityClassName = "gold" }

func TestARestartAppliesNoEdit(t *testing.T) {
	stale := func(change func(*spec)) func(scene) { return func(s scene) { change(&s.vmi.Spec) } }
	pending := func(given func(scene), says string) outcome[plan.Reason] {
		return outcome[plan.Reason]{restartable(), given, plan.PendingChanges, says}
	}
	skips{
		"KubeVirt says so": pending(restartRequired, "RestartRequired: a non-live"),
		"another claim": {restartable().Claim("disk"),
			editTemplate(func(s *spec) {
				s.Volumes[1].PersistentVolumeClaim = fixture.VM("").Claim("blank").Template.Spec.Volumes[1].PersistentVolumeClaim
			}),
			plan.PendingChanges, "claim blank in the template"},
		"a replica set, which has no condition": {fixture.VMIRS("x").Restartable(), editTemplate(func(s *spec) { s.Hostname = "new" }), plan.PendingChanges, "hostname"},
		"more memory": pending(editTemplate(func(s *spec) {
			s.Domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("2Gi")}
		}), "domain.resources.requests"),
		"a CPU model":                 pending(editTemplate(func(s *spec) { s.Domain.CPU.Model = "EPYC" }), "domain.cpu.model"),
		"a device that the VMI lacks": pending(editTemplate(func(s *spec) { s.Domain.Devices.Watchdog = &virtv1.Watchdog{Name: "dog"} }), "domain.devices.watchdog"),
		"another preference beside a new home": pending(both(restartRequired, newHome, func(s scene) {
			s.work.VM.Spec.Preference = &virtv1.PreferenceMatcher{Name: "windows"}
		}), "now windows, not none"),
		"a removed volume": pending(editTemplate(func(s *spec) { s.Volumes = nil }), "no longer has volume init"),
		"a removed TPM":    pending(stale(func(s *spec) { s.Domain.Devices.TPM = &virtv1.TPMDevice{} }), "lost its TPM"),
		"a TPM that no longer keeps its state": pending(both(
			stale(func(s *spec) { s.Domain.Devices.TPM = &virtv1.TPMDevice{Persistent: new(true)} }),
			editTemplate(func(s *spec) { s.Domain.Devices.TPM = &virtv1.TPMDevice{} })), "lost its TPM state"),
		"a removed CPU count": pending(both(stale(func(s *spec) { s.Domain.CPU.Cores = 4 }), editTemplate(func(s *spec) { s.Domain.CPU = nil })), "CPU count"),
		"another boot disk":   {restartable().Claim("disk"), editTemplate(func(s *spec) { slices.Reverse(s.Domain.Devices.Disks) }), plan.PendingChanges, "another order"},
		"a new home that would have been applied live": pending(both(restartRequired, newHome, configure(func(c *virtv1.KubeVirtConfiguration) {
			c.VMRolloutStrategy = new(virtv1.VMRolloutStrategyLiveUpdate)
		})), "RestartRequired"),
		"a new home, and a message that names a field": pending(both(restartRequired, newHome, func(s scene) {
			s.work.VM.Status.Conditions[0].Message = "memory updated in template spec"
		}), "memory updated"),
		"other cloud-init data": pending(func(s scene) {
			edited := restartable().Away("b").Owner.(*virtv1.VirtualMachine)
			edited.Spec.Template.Spec.Volumes[0].CloudInitNoCloud.UserData = "#cloud-config"
			s.Add(edited)
		}, "volumes[0]"),
		"an edit beside a new home": pending(both(restartRequired, editTemplate(func(s *spec) { s.Affinity, s.Hostname = fixture.Prefer("c"), "new" })), "hostname"),
		"another instance type beside a new home": pending(both(restartRequired, func(s scene) {
			s.work.VM.Spec.Instancetype, s.vmi.Annotations[virtv1.ClusterInstancetypeAnnotation] = &virtv1.InstancetypeMatcher{Name: "large"}, "small"
			s.work.Template().Spec.Affinity = fixture.Prefer("c")
		}), "now large, not small"),
	}.run(t)
}

func TestARestartedGuestMustComeBack(t *testing.T) {
	skips{
		"it would start paused": {restartable().With(func(s *spec) { s.StartStrategy = new(virtv1.StartStrategyPaused) }), nil, plan.WouldNotReturn, "paused"},
		"it would wait for attestation": {restartable().With(func(s *spec) {
			s.Domain.LaunchSecurity = &virtv1.LaunchSecurity{SEV: &virtv1.SEV{Attestation: &virtv1.SEVAttestation{}}}
		}), nil, plan.WouldNotReturn, "paused"},
		"KubeVirt would halt it": {restartable(), func(s scene) {
			m := fixture.Migrated("m", "x", fixture.Yesterday)
			m.Spec.Receive = &virtv1.VirtualMachineInstanceMigrationTarget{MigrationID: "id"}
			s.Add(m)
		}, plan.WouldNotReturn, "decentralized"},
		"the same, by its VMI alone": {restartable(), func(s scene) {
			migration := &virtv1.VirtualMachineInstanceMigrationState{Completed: true, SourceState: &virtv1.VirtualMachineInstanceMigrationSourceState{}, TargetState: &virtv1.VirtualMachineInstanceMigrationTargetState{}}
			migration.TargetState.SyncAddress, s.vmi.Status.MigrationState = new("other-cluster"), migration
		}, plan.WouldNotReturn, "decentralized"},
		"its CPU bars a migration, and it would start paused": {
			vm().Annotate(names.Method, "migrate-or-restart").With(func(s *spec) { s.StartStrategy = new(virtv1.StartStrategyPaused) }), newerCPUOnB, plan.WouldNotReturn, "paused"},
		"its CPU bars a migration, and it might land elsewhere": {vm().Annotate(names.Method, "migrate-or-restart"), both(newerCPUOnB, manyNodes), plan.MightLandElsewhere, "of the 103 nodes"},
		"the quota is for its class":                            {restartable().With(ofClassGold), both(priorityClass("gold"), quotaForClass("gold")), plan.WouldNotReturn, "ResourceQuota team"},
		"the quota is for all that run for good":                {restartable(), quota("4Gi", corev1.ResourceQuotaScopeNotTerminating), plan.WouldNotReturn, "ResourceQuota team"},
		"its own limit is over the quota": {restartable(), both(quotaOf(corev1.ResourceLimitsMemory, "2Gi", "3Gi"), func(s scene) {
			s.pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("2Gi")}
		}), plan.WouldNotReturn, "limits.memory"},
		"its owner has no template": {restartable(), func(s scene) { s.work.VM.Spec.Template, s.Settings.Method = nil, "migrate-or-restart" }, plan.WouldNotReturn, "no template"},
		"it needs a manual recovery": {restartable(), func(s scene) {
			s.work.VM.Status.Conditions = []virtv1.VirtualMachineCondition{{Type: virtv1.VirtualMachineManualRecoveryRequired, Status: corev1.ConditionTrue}}
		}, plan.WouldNotReturn, "ManualRecoveryRequired"},
		"only its VMI has a disk": {restartable(), func(s scene) {
			s.vmi.Spec.Volumes = append(s.vmi.Spec.Volumes, virtv1.Volume{Name: "extra", VolumeSource: virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: "extra", Hotpluggable: true}}})
		}, plan.WouldLoseData, "volume extra"},
		"two guests would share a disk":     {fixture.VMIRS("x").Restartable().Claim("disk"), claimWith(corev1.ReadWriteMany), plan.WouldLoseData, "shared claim disk"},
		"its quota has been lowered":        {restartable(), quota("4Gi"), plan.WouldNotReturn, "ResourceQuota team allows 4Gi of requests.memory"},
		"too many VMIs":                     {restartable(), quotaOf("count/virtualmachineinstances.kubevirt.io", "1", "2"), plan.WouldNotReturn, "count/virtualmachineinstances"},
		"KubeVirt would add a limit":        {restartable(), quotaOf(corev1.ResourceLimitsMemory, "2Gi", "120M"), plan.WouldNotReturn, "limits.memory"},
		"admission picks another scheduler": {restartable(), func(s scene) { s.pod.Spec.SchedulerName = "stork" }, plan.WouldNotReturn, "scheduler stork"},
		"its device is no longer permitted": {restartable().With(func(s *spec) { s.Domain.Devices.GPUs = []virtv1.GPU{{DeviceName: "example.com/gpu"}} }),
			configure(func(c *virtv1.KubeVirtConfiguration) { c.PermittedHostDevices = &virtv1.PermittedHostDevices{} }), plan.WouldNotReturn, "example.com/gpu"},
		"its PriorityClass is gone":    {restartable().With(ofClassGold), priorityClass("silver"), plan.WouldNotReturn, "no PriorityClass gold"},
		"the quotas cannot be read":    {restartable(), func(s scene) { s.Parts.Quotas = snapshot.Failed("forbidden") }, plan.Busy, "forbidden"},
		"another scheduler":            {restartable().With(func(s *spec) { s.SchedulerName = "stork" }), nil, plan.WouldNotReturn, "scheduler stork"},
		"the scheduler takes a sample": {restartable(), manyNodes, plan.MightLandElsewhere, "of the 103 nodes"},
	}.run(t)
}

func TestRestartsThatAreSafe(t *testing.T) {
	moving{
		"set-home has raised RestartRequired": {guest: restartable(), want: state.Restart,
			given: both(restartRequired, newHome)},
		"a new topology spread has raised it": {guest: restartable(), want: state.Restart, given: both(restartRequired, editTemplate(func(s *spec) {
			s.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: zone, WhenUnsatisfiable: corev1.ScheduleAnyway}}
		}))},
		"its template has learnt its address": {guest: restartable(), want: state.Restart, given: func(s scene) {
			s.work.Template().Spec.Domain.Devices.Interfaces[0].MacAddress, s.vmi.Status.Interfaces[0].MAC = "02:00:00:00:00:01", "02:00:00:00:00:01"
		}},
		"a memory dump has finished": {guest: restartable(), want: state.Restart, given: editTemplate(func(s *spec) {
			s.Volumes = append(s.Volumes, virtv1.Volume{Name: "dump", VolumeSource: virtv1.VolumeSource{MemoryDump: &virtv1.MemoryDumpVolumeSource{}}})
		})},
		"memory has been plugged in": {guest: restartable(), want: state.Restart, given: func(s scene) {
			grown := &virtv1.Memory{Guest: new(resource.MustParse("2Gi"))}
			s.work.Template().Spec.Domain.Memory, s.vmi.Spec.Domain.Memory = grown, grown
			s.vmi.Spec.Domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: *grown.Guest}
		}},
		"the VMI has defaults that its template lacks": {guest: restartable(), want: state.Restart,
			given: editTemplate(func(s *spec) { s.Domain.CPU, s.Domain.Machine, s.Domain.Features, s.Architecture = nil, nil, nil, "" })},
		"a replica whose disk only one node can attach": {guest: fixture.VMIRS("x").Restartable().Claim("disk"), given: claimWith(corev1.ReadWriteOnce), want: state.Restart},
		"a replica that only reads its shared disk": {given: claimWith(corev1.ReadWriteMany), want: state.Restart,
			guest: fixture.VMIRS("x").Restartable().Claim("disk").With(func(s *spec) { s.Domain.Devices.Disks[1].Disk.ReadOnly = true })},
		"the same, as a LUN": {given: claimWith(corev1.ReadWriteMany), want: state.Restart,
			guest: fixture.VMIRS("x").Restartable().Claim("disk").With(func(s *spec) {
				s.Domain.Devices.Disks[1].DiskDevice = virtv1.DiskDevice{LUN: &virtv1.LunTarget{ReadOnly: true}}
			})},
		"a VM on a shared disk": {guest: restartable().Claim("disk"), given: claimWith(corev1.ReadWriteMany), want: state.Restart},
		"the budget is for other pods": {guest: restartable(), want: state.Restart, given: func(s scene) {
			other := budget("keep", 0)
			other.Spec.Selector = fixture.Near("other", "").LabelSelector
			s.Add(other)
		}},
		"its quota is just full":          {guest: restartable(), given: quota("5Gi"), want: state.Restart},
		"the quota is for other pods":     {guest: restartable(), given: quota("4Gi", corev1.ResourceQuotaScopeTerminating), want: state.Restart},
		"the quota is for another class":  {guest: restartable(), given: quotaForClass("gold"), want: state.Restart},
		"its PriorityClass is there":      {guest: restartable().With(ofClassGold), given: priorityClass("gold"), want: state.Restart},
		"the scheduler scores every node": {guest: restartable(), given: both(manyNodes, func(s scene) { s.Settings.SchedulerScoresAllNodes = true }), want: state.Restart},
		"a migration is not sampled":      {guest: vm(), given: manyNodes, want: state.Migrate},
	}.run(t)
}

func TestABusyVMStays(t *testing.T) {
	migratable := func(status corev1.ConditionStatus, message string) func(scene) {
		return func(s scene) { s.vmi.Status.Conditions[1].Status, s.vmi.Status.Conditions[1].Message = status, message }
	}
	busy := func(given func(scene), says string) outcome[plan.Reason] {
		return outcome[plan.Reason]{vm().Annotate(names.Method, "migrate-or-restart"), given, plan.Busy, says}
	}
	skips{
		"a snapshot": busy(func(s scene) { s.work.VM.Status.SnapshotInProgress = new("nightly") }, "snapshot nightly"),
		"a restore":  busy(func(s scene) { s.work.VM.Status.RestoreInProgress = new("undo") }, "restore undo"),
		"frozen":     busy(func(s scene) { s.vmi.Status.FSFreezeStatus = "frozen" }, "frozen"),
		"a backup": busy(func(s scene) {
			s.vmi.Status.ChangedBlockTracking = &virtv1.ChangedBlockTrackingStatus{BackupStatus: &virtv1.VirtualMachineInstanceBackupStatus{BackupName: "full"}}
		}, "backup full"),
		"a storage migration": busy(func(s scene) { s.vmi.Status.MigratedVolumes = []virtv1.StorageMigratedVolumeInfo{{VolumeName: "disk"}} }, "storage migration"),
		"one that only the VM reports": busy(func(s scene) {
			s.work.VM.Status.Conditions = []virtv1.VirtualMachineCondition{{Type: "VolumesChange", Status: corev1.ConditionTrue}}
		}, "storage migration"),
		"one that the VMI has just been told of": busy(func(s scene) {
			s.vmi.Status.Conditions = append(s.vmi.Status.Conditions, virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstanceVolumesChange, Status: corev1.ConditionTrue})
		}, "storage migration"),
		"a hotplug":        busy(func(s scene) { s.work.VM.Status.VolumeRequests = []virtv1.VirtualMachineVolumeRequest{{}} }, "plugged in or out"),
		"a utility volume": busy(func(s scene) { s.vmi.Spec.UtilityVolumes = []virtv1.UtilityVolume{{Name: "scratch"}} }, "utility volume scratch"),
		"a memory dump": busy(func(s scene) {
			s.vmi.Spec.Volumes = append(s.vmi.Spec.Volumes, virtv1.Volume{Name: "dump", VolumeSource: virtv1.VolumeSource{MemoryDump: &virtv1.MemoryDumpVolumeSource{}}})
		}, "being dumped"),
		"asked to stop": busy(func(s scene) {
			s.work.VM.Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StopRequest}}
		}, "asked to stop"),
		"migratability is not known":  busy(func(s scene) { s.vmi.Status.Conditions = s.vmi.Status.Conditions[:1] }, "not said yet"),
		"a claim's status is missing": busy(migratable(corev1.ConditionFalse, "cannot migrate VMI: Unable to determine if PVC disk is shared"), "cannot tell yet"),
	}.run(t)
}

func TestARestartByRequest(t *testing.T) {
	consenting := func(g *fixture.Guest) *fixture.Guest { return g.Annotate(names.Method, "migrate-or-restart") }
	for name, tc := range map[string]struct {
		guest  func() *fixture.Guest
		reason plan.Reason
	}{
		"RerunOnFailure": {func() *fixture.Guest { return vm().Bridged().RunStrategy(virtv1.RunStrategyRerunOnFailure) }, plan.WouldNotReturn},
		"Manual":         {func() *fixture.Guest { return vm().Bridged().RunStrategy(virtv1.RunStrategyManual) }, plan.WouldNotReturn},
		"LiveMigrate":    {func() *fixture.Guest { return vm().Bridged().Eviction(virtv1.EvictionStrategyLiveMigrate) }, plan.EvictionRefused},
	} {
		t.Run(name, func(t *testing.T) {
			p := outcome[state.Method]{guest: consenting(tc.guest())}.plan()
			require.Len(t, p.Moves, 1)
			assert.True(t, p.Moves[0].ByRequest)
			skips{
				"the setting is no consent": {tc.guest(), allowRestarts, tc.reason, name},
				"a spent budget":            {consenting(tc.guest()), func(s scene) { s.Add(budget("keep", 0)) }, plan.EvictionRefused, "keep"},
				"a budget that a request in flight will spend": {consenting(tc.guest()), func(s scene) {
					s.Add(budget("keep", 1))
					s.State.InFlight = []state.Move{{Trip: state.Trip{Namespace: fixture.Namespace, Name: "other", To: "c"}, ByRequest: true}}
				}, plan.EvictionRefused, "keep"},
				"prefer-no-eviction": {consenting(tc.guest()).Annotate(names.PreferNoEvict, ""), nil, plan.OptedOut, "prefer-no-eviction"},
			}.run(t)
		})
	}
	assert.False(t, outcome[state.Method]{guest: restartable()}.plan().Moves[0].ByRequest, "an eviction is used where it works")
}
