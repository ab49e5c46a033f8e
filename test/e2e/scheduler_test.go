package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

// fitCase is a guest on b that prefers a, and its neighbours.
type fitCase struct {
	guest      *fixture.Guest
	ports      []corev1.ContainerPort
	neighbours []*corev1.Pod
}

var fitCases = rapid.Custom(func(t *rapid.T) fitCase {
	sometimes := func() bool { return rapid.SampledFrom([]bool{false, false, false, true}).Draw(t, "") }
	pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "") }
	app := func() string { return pick("red", "vm") }
	key := func() string { return pick(corev1.LabelTopologyZone, corev1.LabelHostname) }
	ports := func() []corev1.ContainerPort {
		if !sometimes() {
			return nil
		}
		return []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80, Protocol: corev1.Protocol(pick("TCP", "UDP"))}}
	}
	c := fitCase{guest: fixture.VM("vm").Stamped().Memory(pick("1Gi", "30Gi")), ports: ports()}
	spec := &c.guest.Template.Spec
	if rapid.Bool().Draw(t, "") {
		c.guest.Restartable()
	}
	if rapid.IntRange(0, 7).Draw(t, "") < 7 {
		spec.Tolerations = []corev1.Toleration{{Key: repair.Key, Operator: corev1.TolerationOpExists}}
	}
	if sometimes() {
		spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: pick("east", "west")}
	}
	if sometimes() {
		spec.Affinity.PodAntiAffinity = fixture.Avoid(app(), key())
	}
	if sometimes() {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{fixture.Near(app(), key())}}
	}
	if rapid.Bool().Draw(t, "") {
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: key(), WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: fixture.Near(app(), "").LabelSelector,
			NodeAffinityPolicy: new(corev1.NodeInclusionPolicy(pick("Honor", "Ignore"))),
		}}
	}
	for i := range rapid.IntRange(1, 3).Draw(t, "") {
		pod := fixture.Pod(fmt.Sprint("neighbour", i), pick("a", "c", "b"), pick("1Gi", "34Gi"))
		pod.Labels["app"], pod.Spec.Containers[0].Ports = app(), ports()
		if sometimes() {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: fixture.Avoid(app(), key())}
		}
		c.neighbours = append(c.neighbours, pod)
	}
	return c
})

func TestThePlannerAgreesWithTheScheduler(t *testing.T) {
	s := newSite(t)
	for node, zone := range map[string]string{"a": "east", "b": "west", "c": "east"} {
		s.kubectl("label", "node", node, corev1.LabelTopologyZone+"="+zone)
		s.must(s.Cordon(s.ctx, node, node != "a")) // So the scheduler has only home to consider.
	}
	s.must(s.Taint(s.ctx, "a", repair))
	answers := map[bool]int{}
	s.must(s.Sim.Frozen(func() error {
		for seed := range 150 {
			planned, scheduled := s.judge(fitCases.Example(seed))
			assert.Equal(t, scheduled == "", len(planned.Moves) == 1, "seed %d: the scheduler says %q, the planner %+v", seed, scheduled, planned.Skips)
			answers[scheduled == ""]++
		}
		return nil
	}))
	assert.Greater(t, min(answers[true], answers[false]), 30, "the cases are too one-sided: %v", answers)
}

// judge plans the case, then creates the pod that KubeVirt would make. It returns the scheduler's objection, or "".
func (s *site) judge(c fitCase) (planned plan.Plan, objection string) {
	vm := c.guest.Object()
	s.create(vm)
	vmi := fixture.Instance(vm)
	fixture.MarkRunning(vmi, "b", true, metav1.Now().Time)
	s.create(vmi)
	source := fixture.Launcher(vmi)
	source.Spec.NodeName, source.Spec.Containers[0].Ports = "b", c.ports
	s.create(source)
	for _, pod := range c.neighbours {
		s.create(pod)
	}
	cluster, err := gather.Narrow(s.ctx, s.Failback)
	s.must(err)
	planned = plan.Make(cluster, cluster.TakenAt, plan.Options{AssumeReady: []string{"a"}})

	next := fixture.Launcher(vmi)
	if vmi.IsMigratable() {
		migration := fixture.Migration("m", vmi.Name)
		migration.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "a"}
		next = fixture.MigrationTarget(vmi, migration, source, cluster.Nodes["b"])
	} else {
		s.must(s.Client.Delete(s.ctx, source, client.GracePeriodSeconds(0)))
	}
	next.Spec.Containers[0].Ports = c.ports
	s.create(next)
	s.until("the scheduler has answered", func() bool {
		s.must(s.Client.Get(s.ctx, snapshot.NameOf(next), next))
		return slices.ContainsFunc(next.Status.Conditions, func(condition corev1.PodCondition) bool {
			objection = condition.Message
			return condition.Type == corev1.PodScheduled
		})
	})
	for _, kind := range []client.Object{&corev1.Pod{}, &virtv1.VirtualMachineInstance{}, &virtv1.VirtualMachine{}} {
		s.must(s.Client.DeleteAllOf(s.ctx, kind, client.InNamespace(fixture.Namespace), client.GracePeriodSeconds(0)))
	}
	return planned, objection
}
