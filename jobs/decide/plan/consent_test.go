package plan_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func folder(terms ...corev1.NodeSelectorTerm) func(scene) {
	return func(s scene) {
		claim, volume := fixture.Volume("disk", "", corev1.ReadWriteOnce)
		volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}}
		if len(terms) > 0 {
			volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
		}
		s.Add(claim, volume)
	}
}

func labelled(key string, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}}
}

func TestAFolderIsALocalDiskUnlessALabelNamesItsNodes(t *testing.T) {
	byField := home.SteeringTerm("b").Preference
	onDisk := func() *fixture.Guest { return restartable().Claim("disk") }
	skips{
		"no affinity":       {onDisk(), folder(), plan.WouldLoseData, "claim disk, a folder"},
		"by a field":        {onDisk(), folder(byField), plan.WouldLoseData, "claim disk, a folder"},
		"also by a field":   {onDisk(), folder(labelled(hostname, "c"), byField), plan.WouldLoseData, "claim disk, a folder"},
		"any Linux node":    {onDisk(), folder(labelled(corev1.LabelOSStable, "linux")), plan.WouldLoseData, "claim disk, a folder"},
		"a migration":       {vm().Claim("disk"), folder(byField), plan.HomeUnsuitable, "is on another node"},
		"only its own node": {onDisk(), folder(labelled(hostname, "b")), plan.HomeUnsuitable, "cannot be reached"},
	}.run(t)
	moving{"home is named": {guest: onDisk(), given: folder(labelled(hostname, "a", "b")), want: state.Restart}}.run(t)
}

func TestNeitherConsentImpliesTheOther(t *testing.T) {
	local := func() *fixture.Guest { return vm().Bridged().Disk("d", hostDisk) }
	once := func(restart, loss bool) state.Request {
		return state.Request{VMs: named("x"), AllowRestart: restart, AllowDataLoss: loss}
	}
	for name, tc := range map[string]struct {
		guest        *fixture.Guest
		request      state.Request
		want, remedy string
	}{
		"none":                  {local(), once(false, false), "x NeedsRestart", "run x -n apps --allow-restart --allow-data-loss`"},
		"a restart, once":       {local(), once(true, false), "x WouldLoseData", "--allow-restart --allow-data-loss`"},
		"a restart, always":     {local().Restartable(), once(false, false), "x WouldLoseData", "run x -n apps --allow-data-loss`"},
		"the loss, once":        {local(), once(false, true), "x NeedsRestart", "--allow-restart"},
		"the loss, always":      {local().Annotate(names.AllowDataLoss, "true"), once(false, false), "x NeedsRestart", "--allow-restart`"},
		"the loss, for no name": {local().Restartable(), state.Request{AllowDataLoss: true}, "x WouldLoseData", "--allow-data-loss"},
		"the loss, mistyped":    {local().Restartable().Annotate(names.AllowDataLoss, "ture"), once(false, false), "x WouldLoseData", "on its template"},
		"both, once":            {local(), once(true, true), "x to a", ""},
		"both, always":          {local().Restartable().Annotate(names.AllowDataLoss, "true"), once(false, false), "x to a", ""},
	} {
		s, options := newScene(tc.guest).Snapshot, plan.Options{Request: tc.request}
		assert.Equal(t, []string{tc.want}, lines(s, options), name)
		for _, skip := range plan.Make(s, fixture.Noon, options).Skips {
			assert.Contains(t, skip.Remedy, tc.remedy, name)
			assert.Contains(t, skip.Message, "hostDisk d", name)
		}
	}
}

func TestNoConsentBootsOtherDisks(t *testing.T) {
	other := fixture.VM("").Claim("blank").Template.Spec
	for name, edit := range map[string]func(*spec){
		"another claim": func(s *spec) { s.Volumes[1].VolumeSource = other.Volumes[1].VolumeSource },
		"no claim":      func(s *spec) { s.Volumes = s.Volumes[:1] },
		"one more":      func(s *spec) { s.Volumes = append(s.Volumes, other.Volumes[1]) },
		"another order": func(s *spec) { slices.Reverse(s.Domain.Devices.Disks) },
		"an ephemeral copy": func(s *spec) {
			s.Volumes[1].VolumeSource = virtv1.VolumeSource{Ephemeral: &virtv1.EphemeralVolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}}
		},
		"no first disk":      func(s *spec) { s.Domain.Devices.Disks = s.Domain.Devices.Disks[1:] },
		"the network":        func(s *spec) { s.Domain.Devices.Interfaces[0].BootOrder = new(uint(1)) },
		"a kernel":           func(s *spec) { s.Domain.Firmware = &virtv1.Firmware{KernelBoot: &virtv1.KernelBoot{}} },
		"another boot order": func(s *spec) { s.Domain.Devices.Disks[1].BootOrder = new(uint(1)) },
	} {
		for _, request := range []state.Request{{}, {VMs: named("x"), AllowRestart: true, AllowDataLoss: true}} {
			s := newScene(vm().Bridged().Claim("disk"))
			both(claimWith(corev1.ReadWriteOnce), editTemplate(edit))(s)
			p := plan.Make(s.Snapshot, fixture.Noon, plan.Options{Request: request})
			require.Len(t, p.Skips, 1, name)
			assert.Contains(t, p.Skips[0].Message, "other disks", name)
			assert.NotContains(t, p.Skips[0].Remedy, "--allow", name)
		}
	}
}

func TestWithdrawnConsentIsNone(t *testing.T) {
	withdraw := func(key string) func(scene) {
		return func(s scene) { delete(s.work.Template().ObjectMeta.Annotations, key) }
	}
	skips{
		"to a restart":                         {restartable(), withdraw(names.Method), plan.NeedsRestart, "no restart"},
		"on a replica set":                     {fixture.VMIRS("x").Restartable(), withdraw(names.Method), plan.NeedsRestart, "no restart"},
		"to a loss":                            {restartable().Disk("d", hostDisk).Annotate(names.AllowDataLoss, "true"), withdraw(names.AllowDataLoss), plan.WouldLoseData, "hostDisk"},
		"but an opt-out counts wherever it is": {vm().Annotate(names.Method, "never"), withdraw(names.Method), plan.OptedOut, "the VMI"},
	}.run(t)
}

func TestARemedyIsNotConsentWhereThatWouldNotHelp(t *testing.T) {
	skip := outcome[plan.Reason]{guest: vm().Bridged().RunStrategy(virtv1.RunStrategyOnce)}.plan().Skips[0]
	assert.Contains(t, skip.Message, "even with consent")
	assert.NotContains(t, skip.Remedy, "--allow-restart")
}

func TestAnotherStrategysEvictionIsHeldToTheSameRules(t *testing.T) {
	for want, guest := range map[string]*fixture.Guest{
		"migrate":                            vm().Eviction(virtv1.EvictionStrategyLiveMigrate),
		"restart":                            restartable(),
		"NeedsRestart":                       vm(),
		"OptedOut":                           vm().Eviction(virtv1.EvictionStrategyLiveMigrate).Annotate(names.Method, "never"),
		"WouldNotReturn":                     restartable().RunStrategy(virtv1.RunStrategyManual),
		"WouldLoseData":                      restartable().Disk("d", hostDisk),
		"WouldNotReturn, for want of a node": restartable().With(func(s *spec) { s.NodeSelector = map[string]string{hostname: "b"} }),
	} {
		s := newScene(guest)
		p, got := plan.Eviction(s.Snapshot, fixture.Noon, snapshot.NameOf(s.vmi)), ""
		for _, move := range p.Moves {
			got += string(move.Method)
		}
		for _, skip := range p.Skips {
			got += string(skip.Reason)
		}
		reason, _, _ := strings.Cut(want, ",")
		assert.Equal(t, reason, got, want)
	}
}
