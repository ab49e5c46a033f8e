package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func avoidingZoneOf(app string) func(*virtv1.VirtualMachineInstanceSpec) {
	return func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Affinity.PodAntiAffinity = fixture.Avoid(app, corev1.LabelTopologyZone)
	}
}

// Only the pods that matter are read, and this one is on neither of the VM's nodes.
func TestADistantVMsAntiAffinityIsSeen(t *testing.T) {
	s := newSite(t)
	s.away(restartable("web"))
	s.kubectl("label", "nodes", "a", "c", corev1.LabelTopologyZone+"=east")
	s.must(s.Create(s.ctx, fixture.VM("rival").Home("c").With(avoidingZoneOf("web"))))
	assert.Contains(t, s.why("web"), "the pod anti-affinity of apps/virt-launcher-rival")
}

// Either VM may go east, but not both. The Job plans again while the first is on its way.
func TestASpreadHoldsAcrossMovesInFlight(t *testing.T) {
	s := newSite(t, lab.Settings{"mode": "paused"})
	s.kubectl("label", "nodes", "a", "c", corev1.LabelTopologyZone+"=east")
	s.kubectl("label", "nodes", "b", corev1.LabelTopologyZone+"=west")
	pair := []*fixture.Guest{restartable("p"), restartable("q").Home("c")}
	for _, guest := range pair {
		guest.Template.ObjectMeta.Labels["tier"] = "db"
	}
	s.away(pair...)
	for _, guest := range pair {
		s.must(s.Merge(s.ctx, guest.Object(), `{"spec":{"template":{"spec":{"topologySpreadConstraints":[
			{"maxSkew":1,"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"DoNotSchedule","labelSelector":{"matchLabels":{"tier":"db"}}}]}}}}`))
	}
	s.reboot("a", "c")
	s.tick()
	s.untilWhy("q", "topology spread")
	s.cli("resume")
	s.serve()
	assert.Equal(t, []string{"p"}, s.disturbed())
	assert.Equal(t, lab.Places{"p": "a", "q": "b"}, s.places())
}

// The rival appears during the first move, on neither of the second VM's nodes.
func TestAVMThatMovesAloneIsPlannedAfresh(t *testing.T) {
	s := newSite(t)
	s.away(restartable("first"), restartable("web").With(avoidingZoneOf("rival")))
	s.kubectl("label", "nodes", "a", "c", corev1.LabelTopologyZone+"=east")
	s.onceBefore("/eviction", func() { assert.NoError(t, s.Client.Create(s.ctx, fixture.Pod("rival", "c", "1Mi"))) })
	s.cli("run", "--wait")
	assert.Contains(t, s.ended(s.job()).Log, "moves=2")
	assert.Equal(t, []string{"first"}, s.disturbed())
}

// Once p has left for a, q may have b. But p lands on c, which shares b's zone.
func TestAFailedMoveVoidsTheRestOfThePlan(t *testing.T) {
	s := newSite(t, lab.Settings{"moveTimeout": "30s"})
	s.away(restartable("p").Home("a", "c").With(avoidingZoneOf("q")))
	s.onlyOn("a", func() { s.must(s.Create(s.ctx, restartable("q").Home("b"))) })
	s.kubectl("label", "nodes", "b", "c", corev1.LabelTopologyZone+"=east")
	s.onceBefore("/eviction", func() { assert.NoError(t, s.Cordon(s.ctx, "a", true)) })
	assert.Equal(t, 1, s.exec("failback", "run", "--wait").code)
	assert.Contains(t, s.ended(s.job()).Log, "moves=2")
	assert.Equal(t, []string{"p"}, s.disturbed())
	assert.Equal(t, lab.Places{"p": "c", "q": "a"}, s.places())
}

// A plan does not keep the VMI of big, which is at home, and does not read its target pod.
func TestAMigrationsSourceDoesNotHideARival(t *testing.T) {
	s := newSite(t)
	s.away(restartable("web").Memory("20Gi").With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("c", 90))))
	s.must(s.Create(s.ctx, fixture.VM("big").Home("c").Memory("30Gi")))
	s.create(fixture.Pod("filler", "c", "20Gi"))
	require.Contains(t, s.cli("plan", "-o", "json"), `"method": "restart"`)

	s.must(s.Stall(s.ctx, "b", sim.Migration))
	migration := fixture.Migration("by-hand", "big")
	migration.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "b"}
	s.create(migration)
	s.untilMigrating("big")
	s.untilSamePlan("might pick c", func() string { return s.cli("snapshot") })
}
