package remember_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestWhichPodsAreSteered(t *testing.T) {
	type given struct {
		*remember.Steering
		home *corev1.Node
		pod  *corev1.Pod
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
		"its gates have not opened":  {func(g given) { g.State.Nodes["a"].Opened = false }, ""},
		"home has rebooted since":    {func(g given) { g.home.Status.NodeInfo.BootID = "new" }, ""},
		"home is cordoned":           {func(g given) { g.home.Spec.Unschedulable = true }, ""},
		"an uncordon is not noticed": {func(g given) { g.State.Nodes["a"].Cordoned = true }, ""},
		"home is held":               {func(g given) { g.home.Annotations = map[string]string{names.Hold: ""} }, ""},
		"its affinity wins":          {func(g given) { g.pod.Spec.Affinity = fixture.Prefer("b", "a") }, ""},
		"its affinity is not judged": {func(g given) {
			g.pod.Spec.Affinity = fixture.Prefer("true")
			home.Terms(g.pod.Spec.Affinity)[0].Preference.MatchExpressions[0].Key = virtv1.CPUFeatureLabel + "avx"
		}, ""},
		"never":  {func(g given) { g.pod.Annotations = map[string]string{names.Method: "never"} }, ""},
		"paused": {func(g given) { g.Settings.Mode = config.Paused }, ""},
	} {
		a := fixture.Node("a", fixture.Yesterday)
		g := given{&remember.Steering{
			Settings: config.Defaults(), Nodes: []*corev1.Node{a, fixture.Node("b", fixture.Yesterday)},
			State: &state.Summary{Nodes: map[string]*state.Node{"a": {BootID: a.Status.NodeInfo.BootID, ReadySince: fixture.Yesterday, Opened: true}}},
		}, a, &corev1.Pod{}}
		tc.edit(g)
		assert.Equal(t, tc.want, g.Target(g.pod, key, "a"), name)
	}
}
