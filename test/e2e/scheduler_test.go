package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// fitCase is a guest on b that prefers a, and its neighbours.
type fitCase struct {
	guest      *fixture.Guest
	ports      []corev1.ContainerPort
	neighbours []*corev1.Pod
}

// rivalsWeigh gives home the weight 100, and b and c the given one.
func rivalsWeigh(weight int32) func(*virtv1.VirtualMachineInstanceSpec) {
	if weight == 0 {
		return fixture.Weights(fixture.Weigh("a", 100))
	}
	return fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("b", weight), fixture.Weigh("c", weight))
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
	if !sometimes() {
		c.guest.Restartable()
	}
	c.guest.With(rivalsWeigh(rapid.SampledFrom([]int32{0, 0, 50, 50, 90}).Draw(t, "")))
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
	}
	s.must(s.Taint(s.ctx, "a", repair))
	var migrations, restartsWithAChoice, refusedAndUnschedulable, refusedAndElsewhere int
	s.must(s.Frozen(s.ctx, func() error {
		for seed := 0; seed < 200; seed += stride() {
			j := s.judge(fitCases.Example(seed))
			if j.refusal == nil {
				assert.Equal(t, "a", j.landed, "seed %d: a %s was planned; the scheduler says %q", seed, j.method, j.objection)
			} else if j.refusal.Reason != plan.MightLandElsewhere { // That one claims only a risk.
				assert.NotEqual(t, "a", j.landed, "seed %d: the planner says %q", seed, j.refusal.Message)
			}
			switch {
			case j.refusal == nil && j.method == state.Migrate:
				migrations++
			case j.refusal == nil && j.hadAChoice:
				restartsWithAChoice++
			case j.refusal != nil && j.landed == "":
				refusedAndUnschedulable++
			case j.refusal != nil && j.landed != "a":
				refusedAndElsewhere++
			}
		}
		return nil
	}))
	enough := max(1, 15/(stride()*stride())) // A sample may be uneven.
	assert.GreaterOrEqual(t, migrations, enough, "planned migrations")
	assert.GreaterOrEqual(t, restartsWithAChoice, 2*enough, "planned restarts that another node could have taken")
	assert.GreaterOrEqual(t, refusedAndUnschedulable, enough, "refused moves that would have found no node")
	assert.GreaterOrEqual(t, refusedAndElsewhere, enough, "refused restarts that would have landed elsewhere")
}

// In each case home has room, so it is the scheduler's scores that decide.
func TestARestartIsRefusedWhereTheSchedulerPicksAnotherNode(t *testing.T) {
	s := newSite(t)
	busyHome := func() []*corev1.Pod { return []*corev1.Pod{fixture.Pod("other", "a", "48Gi")} }
	guest := func(rivals int32) *fixture.Guest { return restartable("vm").Stamped().With(rivalsWeigh(rivals)) }
	shy := guest(50).With(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
			{Weight: 1, PodAffinityTerm: fixture.Near("other", corev1.LabelHostname)},
		}}
	})
	refused := func(name string, g *fixture.Guest, reason plan.Reason) {
		j := s.judge(fitCase{guest: g, neighbours: busyHome()})
		require.NotNil(t, j.refusal, name)
		assert.Equal(t, reason, j.refusal.Reason, name)
		assert.Contains(t, []string{"b", "c"}, j.landed, name)
	}
	s.must(s.Frozen(s.ctx, func() error {
		j := s.judge(fitCase{guest: guest(50), neighbours: busyHome()})
		assert.Equal(t, judgement{method: state.Restart, landed: "a", hadAChoice: true}, j, "each refusal below differs from this in one thing")

		refused("rivals of nearly home's weight", guest(90), plan.MightLandElsewhere)
		refused("a soft anti-affinity to a pod at home", shy, plan.MightLandElsewhere)
		s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: repair.Key, Effect: corev1.TaintEffectPreferNoSchedule}))
		s.untilTheSchedulerAvoids("a")
		refused("a soft taint at home", guest(50), plan.HomeUnsuitable)
		return nil
	}))
}

// untilTheSchedulerAvoids waits for a change of the node to reach the scheduler's cache.
func (s *site) untilTheSchedulerAvoids(node string) {
	s.until("the scheduler avoids "+node, func() bool {
		probe := fixture.Pod("probe", "", "1Mi")
		probe.Spec.Affinity = fixture.Prefer(node)
		landed, _ := s.schedule(probe)
		return landed != node
	})
}

// judgement is what the planner and the scheduler each made of a case.
type judgement struct {
	method state.Method
	// refusal is nil if the move was planned.
	refusal *plan.Skip
	// landed is the scheduler's node for the next pod. If that is "", objection says why.
	landed, objection string
	// hadAChoice says that a pod which landed at home after a restart would have fitted another node too.
	hadAChoice bool
}

// judge plans the case. Whatever the plan says, it then has the scheduler place the pod that KubeVirt would make.
func (s *site) judge(c fitCase) (j judgement) {
	vm := c.guest.Object()
	s.create(vm)
	vmi := fixture.Instance(vm)
	s.create(vmi)
	fixture.MarkRunning(vmi, "b", true, metav1.Now().Time)
	vmi.Finalizers = nil // No controller is there to remove them.
	s.must(s.Sim.AsKubeVirt().Update(s.ctx, vmi))
	launcher := func() *corev1.Pod {
		pod := fixture.Launcher(vmi)
		pod.Spec.Containers[0].Ports = c.ports
		return pod
	}
	source := launcher()
	source.Spec.NodeName = "b"
	s.create(source)
	for _, pod := range c.neighbours {
		s.create(pod)
	}
	cluster, err := gather.Narrow(s.ctx, s.Failback)
	s.must(err)
	planned := plan.Make(cluster, cluster.TakenAt, plan.Options{AssumeReady: []string{"a"}})
	if len(planned.Moves) == 0 {
		require.Len(s.t, planned.Skips, 1)
		j.refusal = &planned.Skips[0]
	}

	if vmi.IsMigratable() {
		migration := fixture.Migration("m", vmi.Name)
		migration.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "a"}
		target := fixture.MigrationTarget(vmi, migration, source, cluster.Nodes["b"])
		target.Spec.Containers[0].Ports = c.ports
		j.method = state.Migrate
		j.landed, j.objection = s.schedule(target)
	} else {
		s.must(s.Client.Delete(s.ctx, source, client.GracePeriodSeconds(0)))
		j.method = state.Restart
		j.landed, j.objection = s.schedule(launcher())
		j.hadAChoice = j.landed == "a" && s.fitsAwayFromHome(launcher())
	}
	for _, kind := range []client.Object{&corev1.Pod{}, &virtv1.VirtualMachineInstance{}, &virtv1.VirtualMachine{}} {
		s.must(s.Client.DeleteAllOf(s.ctx, kind, client.InNamespace(fixture.Namespace), client.GracePeriodSeconds(0)))
	}
	return j
}

// fitsAwayFromHome turns only the pod's preference round, so the same nodes are feasible.
func (s *site) fitsAwayFromHome(pod *corev1.Pod) bool {
	pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{
		fixture.Weigh("b", 100), fixture.Weigh("c", 100),
	}
	landed, _ := s.schedule(pod)
	return landed == "b" || landed == "c"
}

// schedule returns the scheduler's node for a pod, or its objection. It leaves no pod behind.
func (s *site) schedule(pod *corev1.Pod) (node, objection string) {
	s.create(pod)
	s.until("the scheduler has answered", func() bool {
		s.must(s.Client.Get(s.ctx, snapshot.NameOf(pod), pod))
		return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
			objection = condition.Message
			return condition.Type == corev1.PodScheduled
		})
	})
	s.must(s.Client.Delete(s.ctx, pod, client.GracePeriodSeconds(0)))
	return pod.Spec.NodeName, objection
}
