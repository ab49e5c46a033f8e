package home_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestWhichPodsAreSteered(t *testing.T) {
	type given struct {
		*home.Steering
		home    *corev1.Node
		vmi     *home.VMI
		heading *home.Heading
		pod     *corev1.Pod
	}
	restart := func(steered bool) []state.Move {
		return []state.Move{{Trip: state.Trip{To: "b"}, Subject: corev1.ObjectReference{UID: "vm"}, Steered: steered}}
	}
	for name, tc := range map[string]struct {
		edit func(given)
		want string
	}{
		"its gates have opened":  {func(given) {}, "a"},
		"it prefers home's zone": {func(g given) { g.pod.Spec.Affinity = fixture.Prefer("a", "b") }, "a"},
		"prefer-no-eviction":     {func(g given) { g.pod.Annotations = map[string]string{names.PreferNoEvict: ""} }, "a"},
		"failback restarts it":   {func(g given) { g.State.Restarts, g.State.Nodes = restart(true), nil }, "b"},
		"it restarts another VM": {func(g given) {
			g.State.Restarts = restart(true)
			g.State.Restarts[0].Subject.UID = "other"
		}, "a"},
		"a restart that is unaided":  {func(g given) { g.State.Restarts = restart(false) }, ""},
		"its gates have not opened":  {func(g given) { g.State.Nodes["a"].GateClosed = true }, ""},
		"home has rebooted since":    {func(g given) { g.home.Status.NodeInfo.BootID = "new" }, ""},
		"home is cordoned":           {func(g given) { g.home.Spec.Unschedulable = true }, ""},
		"an uncordon is not noticed": {func(g given) { g.State.Nodes["a"].Troubles = []health.Period{{Cause: health.Drained}} }, ""},
		"home is held":               {func(g given) { g.home.Annotations = map[string]string{names.Hold: ""} }, ""},
		"its affinity wins":          {func(g given) { g.pod.Spec.Affinity = fixture.Prefer("b", "a") }, ""},
		"its affinity is not judged": {func(g given) {
			g.pod.Spec.Affinity = fixture.Prefer("true")
			home.Terms(g.pod.Spec.Affinity)[0].Preference.MatchExpressions[0].Key = virtv1.CPUFeatureLabel + "avx"
		}, ""},
		"home is settling":          {func(g given) { g.State.Nodes["a"].ReturnedAt = fixture.Noon }, ""},
		"home has the drain taint":  {func(g given) { g.home.Spec.Taints = []corev1.Taint{{Key: "kubevirt.io/drain"}} }, ""},
		"the plan has refused home": {func(g given) { g.State.Unfit = sets.New(key) }, ""},
		"its previous start hung":   {func(g given) { g.heading.Starting = "old" }, ""},
		"this very start is noted":  {func(g given) { g.heading.Starting = "new" }, "a"},
		"it is migrating off home":  {func(g given) { g.vmi.Node = "a" }, ""},
		"never":                     {func(g given) { g.pod.Annotations = map[string]string{names.Method: "never"} }, ""},
		"paused":                    {func(g given) { g.Settings.Mode = config.Paused }, ""},
	} {
		a := fixture.Node("a", fixture.Yesterday)
		g := given{&home.Steering{
			Settings: config.Defaults(), Nodes: map[string]*corev1.Node{"a": a, "b": fixture.Node("b", fixture.Yesterday)}, Now: fixture.Noon,
			State: &state.Summary{Nodes: map[string]*state.Node{"a": {Account: health.Account{BootID: a.Status.NodeInfo.BootID, ReadySince: fixture.Yesterday}}}},
		}, a, &home.VMI{Owner: "vm", Instance: "new"}, &home.Heading{Home: "a"}, &corev1.Pod{}}
		tc.edit(g)
		assert.Equal(t, tc.want, g.Target(g.pod, *g.vmi, *g.heading), name)
	}
}

func TestAMigrationAfterAFailedOneIsNotSteered(t *testing.T) {
	failed, pending := fixture.Migration("1", "x"), fixture.Migration("3", "x")
	failed.Status.Phase = virtv1.MigrationFailed
	w := &snapshot.Workload{VMI: &virtv1.VirtualMachineInstance{}, Migrations: []*virtv1.VirtualMachineInstanceMigration{failed, pending}}
	assert.True(t, home.FollowsAFailure(w))
	w.Migrations = slices.Insert(w.Migrations, 1, fixture.Migrated("2", "x", fixture.Noon))
	assert.False(t, home.FollowsAFailure(w))
}
