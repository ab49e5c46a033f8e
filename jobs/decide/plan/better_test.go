package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestABetterHomeIsWaitedFor(t *testing.T) {
	lately, longAgo := fixture.Noon.Add(-10*time.Minute), fixture.Noon.Add(-61*time.Minute)
	down := func(since time.Time) func(scene) {
		return func(s scene) {
			s.a.Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(since)}
		}
	}
	cordoned := func(since time.Time) func(scene) {
		return func(s scene) { s.a.Spec.Unschedulable, s.State.Nodes["a"] = true, cordonedFor(since, time.Time{}) }
	}
	stillNotReady := func(s scene) {
		s.a.Status.Conditions = append(s.a.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
		s.State.Nodes["a"] = &state.Node{ReturnedAt: longAgo, Pending: &state.Return{Spent: time.Hour}}
	}
	guest := func() *fixture.Guest { return vm().Home("a", "c") }
	skips{
		"down":                           {guest(), down(lately), plan.BetterHomeExpected, "until 2030-01-15T12:50:00Z"},
		"cordoned":                       {guest(), cordoned(lately), plan.BetterHomeExpected, "until 2030-01-15T12:50:00Z"},
		"down, and cordoned long before": {guest(), both(cordoned(longAgo), down(lately)), plan.BetterHomeExpected, "until 2030-01-15T12:50:00Z"},
		"settling":                       {guest(), func(s scene) { s.State.Nodes["a"] = &state.Node{ReturnedAt: fixture.Noon} }, plan.BetterHomeExpected, "Settling"},
		"its network agent has yet to start": {guest(), both(down(lately), func(s scene) {
			s.a.Spec.Taints = []corev1.Taint{{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}}
		}), plan.BetterHomeExpected, "until"},
		"its return is pending": {guest(), stillNotReady, plan.BetterHomeExpected, "until 2030-01-16T11:00:00Z"},
	}.run(t)
	for name, given := range map[string]func(scene){
		"down for too long":          down(longAgo),
		"cordoned for too long":      cordoned(longAgo),
		"it would not fit anyway":    both(down(lately), func(s scene) { s.a.Labels[corev1.LabelArchStable] = "arm64" }),
		"it is ready, but it's full": func(s scene) { s.Add(fixture.Pod("big", "a", "64Gi")) },
	} {
		s := newScene(guest())
		given(s)
		assert.Equal(t, []string{"x to c"}, lines(s.Snapshot, plan.Options{}), name)
	}
}

func TestALesserHomesReturnSendsAVMToTheBestThatIsOpen(t *testing.T) {
	s := siteWith(vm().Home("a", "c"))
	assert.Equal(t, []string{"x to a"}, lines(s, plan.Options{Triggers: func(node string) bool { return node == "c" }}))
}

func TestEqualHomesShareTheLoad(t *testing.T) {
	equal := fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("c", 100))
	s := siteWith(fixture.Several(4, "vm", func(name string) *fixture.Guest { return fixture.VM(name).With(equal) })...)
	assert.Equal(t, []string{"vm0 to a", "vm1 to c", "vm2 to a", "vm3 to c"}, lines(s, plan.Options{}))

	s = siteWith(vm().With(equal).With(func(s *spec) {
		s.Affinity.PodAffinity = &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
			{Weight: 1, PodAffinityTerm: fixture.Near("friend", hostname)},
		}}
	}))
	s.Add(fixture.Pod("friend", "c", "30Gi"))
	assert.Equal(t, []string{"x to c"}, lines(s, plan.Options{}), "a soft rule counts before the load")
}

func TestAVMWithNoRoomIsToldWhatWouldFreeIt(t *testing.T) {
	messageOf := func(homeOfQ string) string {
		s := siteWith(fixture.VM("p").Memory("40Gi"))
		s.Add(fixture.VM("q").Memory("40Gi").Home(homeOfQ).Away("a").Objects()...)
		return plan.Make(s, fixture.Noon, plan.Options{}).Skips[0].Message
	}
	assert.Contains(t, messageOf("c"), "will clear the way")
	assert.NotContains(t, messageOf("a"), ";")
}

func TestOnlyAReturnTriggersAMove(t *testing.T) {
	assert.Equal(t, []string{"x NoReturnOwed"}, lines(siteWith(vm()), plan.Options{Triggers: func(node string) bool { return node == "c" }}))
}
