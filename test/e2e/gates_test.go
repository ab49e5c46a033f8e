package e2e

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// Every other test runs with no Longhorn at all.
func (s *site) addLonghorn() {
	s.undo("delete", "-f", lab.Platform("longhorn"), "--cascade=foreground")
	s.must(s.InstallLonghorn(s.ctx))
}

// The next gate is closed before the last is opened, so each in turn is all that holds the Job back.
func TestEachGateHoldsTheJobBack(t *testing.T) {
	s := newSite(t, lab.Settings{"readyTimeout": "0"})
	s.addLonghorn()
	s.away(fixture.VM("db"))
	s.reboot("a")
	kubectl := func(args ...string) func() { return func() { s.kubectl(args...) } }
	stall := func(node string, parts ...sim.Part) func() { return func() { s.must(s.Stall(s.ctx, node, parts...)) } }
	pressure := func(status corev1.ConditionStatus) func() {
		return kubectl("patch", "node", "a", "--subresource=status", "-p", `{"status":{"conditions":[{"type":"DiskPressure","status":"`+string(status)+`"}]}}`)
	}
	upgrade := func(to string) func() {
		return kubectl("patch", "kv", "kubevirt", "-n", "kubevirt", "--subresource=status", "--type=merge", "-p", `{"status":{"targetKubeVirtVersion":"`+to+`"}}`)
	}
	open := func() {}
	for _, gate := range []struct {
		says        string
		close, open func()
	}{
		{"gate Settling", func() { s.set("settleTime", "1h") }, func() { s.set("settleTime", "1s") }},
		{"gate Cordoned", kubectl("cordon", "a"), kubectl("uncordon", "a")},
		{"converting", kubectl("annotate", "node", "a", names.Hold+"=converting"), kubectl("annotate", "node", "a", names.Hold+"-")},
		{"DiskPressure", pressure(corev1.ConditionTrue), pressure(corev1.ConditionFalse)},
		{"Longhorn Node is not Ready", stall("a", sim.LonghornNode), stall("a")},
		{"KubeVirt is upgrading", upgrade("v1.9.0"), upgrade("v1.8.2")},
		{"on node a is not ready", stall("a", sim.Handler), stall("a")},
		{"on node b is not ready", stall("b", sim.Handler), stall("b")},
		{"gate NodeReady", func() { s.must(s.PowerOff(s.ctx, "a")) }, func() { s.must(s.PowerOn(s.ctx, "a")) }},
	} {
		gate.close()
		open()
		open = gate.open
		s.untilWhy("db", gate.says)
		s.tick()
		require.Nil(t, s.job(), gate.says)
	}
	open()
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"])
}

func TestAQuickRebootWaitsForFreshSigns(t *testing.T) {
	s := newSite(t, lab.Settings{"pollInterval": "10m"})
	s.addLonghorn()
	s.away(fixture.VM("db"))
	daemonsStarted := s.state().ObservedAt
	s.until("the daemons' status is older than the last look", func() bool {
		s.tick()
		return s.state().ObservedAt.Sub(daemonsStarted).Seconds() > 1 && s.state().ObservedAt.After(s.vmi("db").CreationTimestamp.Time)
	})
	s.must(s.Stall(s.ctx, "a", sim.PodStatus, sim.Heartbeat))
	s.reboot("a")

	// With so long a poll, only a watch can wake it.
	tick := s.startTick()
	s.untilLogged(tick, "status is stale")
	s.must(s.Stall(s.ctx, "a", sim.Heartbeat))
	s.untilLogged(tick, "no heartbeat since")
	require.Nil(t, s.job())

	s.Sim.Containers("boot-watch")[0].Signal(syscall.SIGTERM)
	assert.True(t, s.ended(tick).Succeeded)
	assert.True(t, s.pending("a"))

	tick = s.startTick()
	s.untilLogged(tick, "no heartbeat since")
	s.must(s.Stall(s.ctx, "a"))
	s.until("db is home", func() bool { return s.places()["db"] == "a" })
}

func TestStorageHoldsOnlyTheVMThatNeedsIt(t *testing.T) {
	s := newSite(t)
	s.addLonghorn()
	claim, volume := fixture.Volume("disk", snapshot.LonghornDriver, corev1.ReadWriteMany)
	s.create(claim, volume)
	s.must(s.SetVolume(s.ctx, "disk", "degraded"))
	s.away(fixture.VM("db").Claim("disk"), fixture.VM("web"))
	s.must(s.Stall(s.ctx, "a", sim.Driver))
	s.reboot("a")
	s.serve()
	assert.Equal(t, lab.Places{"db": "b", "web": "a"}, s.places())
	assert.Contains(t, s.why("db"), "not registered in its CSINode")

	s.must(s.Stall(s.ctx, "a", sim.InstanceManager))
	s.untilWhy("db", "instance-manager for data engine v1")

	s.must(s.Stall(s.ctx, "a"))
	s.untilWhy("db", "VolumeNotHealthy")
	s.serve()
	assert.Equal(t, []string{"web"}, s.disturbed())

	s.must(s.SetVolume(s.ctx, "disk", "healthy"))
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"])
}

func TestADaemonSetThatIsWaitedForHoldsTheJobBack(t *testing.T) {
	s := newSite(t, lab.Settings{"readyDaemonSets": "kubevirt/missing", "readyTimeout": "0"})
	s.away(fixture.VM("db"))
	s.reboot("a")
	s.tick()
	s.untilWhy("db", "gate DaemonSet is closed: there is no DaemonSet kubevirt/missing")
	s.tick()
	require.Nil(t, s.job())
	s.set("readyDaemonSets", "kubevirt/virt-handler")
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"])
}

func TestAForbiddenLonghornClosesTheGate(t *testing.T) {
	s := newSite(t)
	s.addLonghorn()
	s.away(fixture.VM("db"))
	role := &rbacv1.ClusterRole{}
	s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: names.BootWatch}, role))
	role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return r.APIGroups[0] == "longhorn.io" })
	s.must(s.Client.Update(s.ctx, role))
	s.reboot("a")

	s.untilLogged(s.startTick(), "could not find out whether Longhorn is ready: listing nodes.longhorn.io: nodes.longhorn.io is forbidden")
	require.Nil(t, s.job())
	assert.Contains(t, s.exec("failback", "check").out, "failback-boot-watch may not list nodes")

	s.kubectl("apply", "-k", lab.DefaultOverlay)
	s.until("db is home", func() bool { return s.places()["db"] == "a" })
}

// The read takes as long as a plan counts as fresh, which must not keep the Job planning for ever.
func TestAHangingKubeVirtClosesTheGate(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	s.Sim.SetTap(&sim.Tap{Before: func(_ *sim.Container, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/kubevirts") {
			<-r.Context().Done()
		}
	}})
	assert.Contains(t, s.cli("run", "--wait"), "0 moved, 1 left in place")
}
