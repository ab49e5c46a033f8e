package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

type limits = corev1.LimitRangeItem

func ofMemory(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(amount)}
}

// limitRange also leaves the pod with one container, which requests 2 GiB and has no limit.
func limitRange(each corev1.LimitType, item limits) func(scene) {
	return func(s scene) {
		s.pod.Spec.InitContainers = nil
		s.pod.Spec.Containers = []corev1.Container{{Name: "compute", Resources: corev1.ResourceRequirements{Requests: ofMemory("2Gi")}}}
		item.Type = each
		s.Add(&corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "rules"}, Spec: corev1.LimitRangeSpec{Limits: []limits{item}}})
	}
}

func TestTheNextPodMustBeWithinItsLimitRanges(t *testing.T) {
	container := func(item limits) func(scene) { return limitRange(corev1.LimitTypeContainer, item) }
	pod := func(item limits) func(scene) { return limitRange(corev1.LimitTypePod, item) }
	limited := func(s scene) { s.pod.Spec.Containers[0].Resources.Limits = ofMemory("4Gi") }
	byAnOldDefault := func(s scene) {
		metav1.SetMetaDataAnnotation(&s.pod.ObjectMeta, snapshot.LimitRanger, "LimitRanger plugin set: cpu request for container a; cpu, memory limit for container compute")
		s.Add(s.pod)
	}
	sidecar := func(s scene) {
		small := corev1.ResourceRequirements{Requests: ofMemory("35Mi"), Limits: ofMemory("60Mi")}
		s.pod.Spec.InitContainers = []corev1.Container{{Name: "console", RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Resources: small}}
	}
	lowDefault, atMost4 := container(limits{Default: ofMemory("1Gi")}), limits{Max: ofMemory("4Gi")}
	limitsQuota := quotaOf(corev1.ResourceLimitsMemory, "1Ti", "0")
	grown := func(s scene) {
		s.vmi.Spec.Domain.Resources.Limits = ofMemory("3Gi")
		editTemplate(func(s *spec) { s.Domain.Resources.Limits = ofMemory("4Gi") })(s)
	}
	skips{
		"a default below its request":       {restartable(), lowDefault, plan.WouldNotReturn, "LimitRange rules would give container compute a memory limit of 1Gi"},
		"the same, for a migration":         {vm(), lowDefault, plan.MigrationRefused, "LimitRange rules"},
		"its limit was an older default":    {vm(), both(both(lowDefault, limited), byAnOldDefault), plan.MigrationRefused, "limit of 1Gi"},
		"over a container's most":           {restartable(), both(container(limits{Max: ofMemory("3Gi")}), limited), plan.WouldNotReturn, "at most 3Gi"},
		"a sidecar under the least":         {restartable(), both(container(limits{Min: ofMemory("64Mi")}), sidecar), plan.WouldNotReturn, "console would break"},
		"over the ratio":                    {restartable(), both(container(limits{MaxLimitRequestRatio: ofMemory("1.5")}), limited), plan.WouldNotReturn, "times the request"},
		"a pod's most, and no limit":        {restartable(), pod(atMost4), plan.WouldNotReturn, "the pod would break"},
		"a sidecar takes the pod over":      {restartable(), both(both(pod(atMost4), limited), sidecar), plan.WouldNotReturn, "for each Pod"},
		"KubeVirt's limit is over the most": {restartable(), both(container(limits{Max: ofMemory("3Gi")}), limitsQuota), plan.WouldNotReturn, "at most 3Gi"},
		"they cannot be read":               {restartable(), func(s scene) { s.Parts.LimitRanges = snapshot.Failed("forbidden") }, plan.Busy, "forbidden"},
	}.run(t)
	moving{
		"a default above its request":   {guest: restartable(), given: container(limits{Default: ofMemory("8Gi")}), want: state.Restart},
		"it has a limit of its own":     {guest: restartable(), given: both(lowDefault, limited), want: state.Restart},
		"KubeVirt would give it one":    {guest: restartable(), given: both(lowDefault, limitsQuota), want: state.Restart},
		"exactly at the most and ratio": {guest: vm(), given: both(pod(limits{Max: ofMemory("4Gi"), MaxLimitRequestRatio: ofMemory("2")}), limited), want: state.Migrate},
		"only the template is over":     {guest: vm(), given: both(both(container(atMost4), limited), grown), want: state.Migrate},
		"a rule for claims":             {guest: vm(), given: limitRange(corev1.LimitTypePersistentVolumeClaim, limits{Min: ofMemory("1Ti")}), want: state.Migrate},
	}.run(t)
}

func TestARestartIsJudgedByTheTemplatesLimit(t *testing.T) {
	r := restartable().With(func(s *spec) { s.Domain.Resources.Limits = ofMemory("3Gi") }).Away("b")
	r.Pod.Spec.Containers[0].Resources.Limits = ofMemory("3300Mi")
	s := fixture.Site(append(r.Objects(), &corev1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "rules"},
		Spec:       corev1.LimitRangeSpec{Limits: []limits{{Type: corev1.LimitTypeContainer, Max: ofMemory("4Gi")}}},
	})...)
	w := s.Workloads(func(*snapshot.Workload) bool { return true })[0]
	assert.Empty(t, launcher.OutOfRange(s, w, state.Restart))
	w.Template().Spec.Domain.Resources.Limits = ofMemory("4Gi")
	assert.Contains(t, launcher.OutOfRange(s, w, state.Restart), "at most 4Gi", "KubeVirt adds its overhead")
}
