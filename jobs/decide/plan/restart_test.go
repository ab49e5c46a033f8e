package plan_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/test/fixture"
)

func TestNoRestartAgainstASoftRule(t *testing.T) {
	soft := func(app string) []corev1.WeightedPodAffinityTerm {
		return []corev1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: fixture.Near(app, hostname)}}
	}
	repel := func(app string) *corev1.PodAntiAffinity {
		return &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: soft(app)}
	}
	attract := func(app string) *corev1.PodAffinity {
		return &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: soft(app)}
	}
	other := func(node string, affinity corev1.Affinity) func(scene) {
		return func(s scene) {
			pod := fixture.Pod("other", node, "1Mi")
			pod.Spec.Affinity = &affinity
			s.Add(pod)
		}
	}
	skips{
		"its anti-affinity": {restartable().With(func(s *spec) { s.Affinity.PodAntiAffinity = repel("other") }),
			other("a", corev1.Affinity{}), plan.MightLandElsewhere, "its preferred anti-affinity"},
		"its affinity": {restartable().With(func(s *spec) { s.Affinity.PodAffinity = attract("other") }),
			other("c", corev1.Affinity{}), plan.MightLandElsewhere, "its preferred affinity"},
		"another's anti-affinity": {restartable(), other("a", corev1.Affinity{PodAntiAffinity: repel("x")}), plan.MightLandElsewhere, "anti-affinity of apps/other"},
		"another's affinity":      {restartable(), other("b", corev1.Affinity{PodAffinity: attract("x")}), plan.MightLandElsewhere, "pod affinity of apps/other"},
		"its spread":              {restartable().With(spreadingOthers(corev1.ScheduleAnyway)), other("a", corev1.Affinity{}), plan.MightLandElsewhere, "soft topology spread"},
	}.run(t)
}
