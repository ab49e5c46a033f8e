package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func TestNothingMovesUnlessHomeCanTakeIt(t *testing.T) {
	s := newSite(t)
	s.away(restartable("p"), fixture.VM("q"), restartable("r"), fixture.VM("s"), fixture.VMIRS("t").Restartable())
	s.reboot("a")
	undisturbed := func(reason string) {
		s.serve()
		assert.Contains(t, s.why("p"), reason)
		assert.Contains(t, s.cli("run", "--wait"), "0 moved, 5 left in place")
		require.Empty(t, s.disturbed(), reason)
	}
	s.must(s.Taint(s.ctx, "a", repair))
	undisturbed("HomeUnsuitable")
	s.must(s.Cordon(s.ctx, "a", true))
	s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: repair.Key}))
	undisturbed("HomeNotReady")
	s.create(fixture.Pod("big", "a", "61Gi"), fixture.Pod("small", "a", "3Gi"))
	s.must(s.Cordon(s.ctx, "a", false))
	undisturbed("NoRoomAtHome")

	s.kubectl("delete", "pod", "-n", fixture.Namespace, "small")
	s.serve()
	s.serve()
	assert.Equal(t, []string{"p", "q"}, s.disturbed())
	assert.Equal(t, 2, s.on("a"))
	assert.True(t, s.pending("a"))
	assert.ElementsMatch(t, []string{"HomeUnsuitable", "NoRoomAtHome"}, without(s.events("r"), "HomeNotReady"), "each reason is told once")
}

func without(all []string, unwanted string) (rest []string) {
	for _, item := range all {
		if item != unwanted {
			rest = append(rest, item)
		}
	}
	return rest
}

func TestVMsThatMustStay(t *testing.T) {
	s := newSite(t, lab.Settings{"method": "migrate-or-restart"})
	s.must(s.Create(s.ctx, fixture.VM("pinned")))
	byHand := fixture.Migration("by-hand", "pinned")
	byHand.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "c"}
	s.create(byHand)
	s.until("it has migrated", func() bool { return s.places()["pinned"] == "c" })
	s.must(s.EditNode(s.ctx, "b", func(b *corev1.Node) { fixture.SetCPU(b, "Icelake", "Skylake") }))
	s.away(fixture.VMI("bare").Bridged(), fixture.VM("manual").Bridged().RunStrategy(virtv1.RunStrategyManual), fixture.VM("newer"), fixture.VM("goes").Bridged())
	s.Sim.ClearJournal()

	s.reboot("a")
	s.serve()
	s.cli("run", "--wait")
	assert.Equal(t, []string{"goes"}, s.disturbed())
	assert.Equal(t, lab.Places{"pinned": "c", "bare": "b", "manual": "b", "newer": "b", "goes": "a"}, s.places())
	for name, reason := range map[string]string{"pinned": "PinnedByHand", "bare": "WouldNotReturn", "manual": "WouldNotReturn", "newer": "Icelake"} {
		assert.Contains(t, s.why(name), reason)
	}
}

func TestAKubeVirtThatCannotAimGetsNoMigration(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	s.undo("apply", "--server-side", "--force-conflicts", "-f", s.KubeVirtCRDs())
	s.kubectl("patch", "crd", "virtualmachineinstancemigrations.kubevirt.io", "--type=json",
		"-p", `[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/addedNodeSelector"}]`)
	s.reboot("a")
	s.serve()
	s.cli("run", "--wait")
	assert.Empty(t, s.disturbed())
	assert.Contains(t, s.why("db"), "upgrade KubeVirt")
}

func TestTwelveVMsGoTwoAtATime(t *testing.T) {
	s := newSite(t, lab.Settings{"maxParallel": "2"})
	s.away(fixture.Several(12, "vm", fixture.VM)...)
	s.reboot("a")
	s.serveAll()
	assert.Equal(t, 12, s.on("a"))
	assert.Len(t, s.disturbed(), 12)
	assert.Equal(t, 2, s.Sim.Journal().MostMigrations)
}

func TestWhatAnEarlierJobLeftInFlightTakesASlot(t *testing.T) {
	s := newSite(t, lab.Settings{"maxParallel": "1"})
	s.away(fixture.VM("db"), fixture.VM("web").Home("c"))
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	s.cli("run")
	s.untilMigrating("db")
	s.Sim.Containers("descheduler")[0].Kill()
	// The record is lost too, so only the migration itself tells of the move.
	_, err := store.Update(s.ctx, s.Failback, func(st *state.State) { st.InFlight = nil })
	require.NoError(t, err)
	s.until("another Job starts", func() bool { return strings.Contains(s.cli("run"), "started") })
	s.untilLogged(s.job(), "Planned")
	s.tick()
	s.must(s.Stall(s.ctx, "a"))
	assert.True(t, s.ended(s.job()).Succeeded)
	assert.Equal(t, lab.Places{"db": "a", "web": "c"}, s.places())
	assert.Equal(t, 1, s.Sim.Journal().MostMigrations)
}

func TestReplicasGoOneAtATime(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1h"})
	s.must(s.Taint(s.ctx, "a", repair))
	s.away(fixture.VMIRS("web").Restartable().Replicas(3).Annotate(sim.BootTime, "2s"))
	ready := func() int {
		conditions, _ := s.Kubectl(s.ctx, "get", "vmi", "-A", "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
		return strings.Count(conditions, "True")
	}
	s.until("all are Ready", func() bool { return ready() == 3 })
	s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: repair.Key}))
	s.Sim.SetTap(&sim.Tap{Before: func(_ *sim.Container, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/eviction") {
			assert.GreaterOrEqual(t, ready(), 3, "a replica is not Ready yet")
			places, _ := s.Places(s.ctx)
			assert.GreaterOrEqual(t, strings.Count(places["web"], "a"), len(s.disturbed()), "the last one is not home yet")
		}
	}})
	s.reboot("a")
	s.serve()
	s.until("all are home", func() bool { return s.places()["web"] == "a,a,a" })
	assert.Len(t, s.disturbed(), 3)
}

func TestHomeDiesDuringTheFirstMove(t *testing.T) {
	s := newSite(t)
	s.away(fixture.Several(3, "vm", fixture.VM)...)
	guest := s.vmi("vm0").UID
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	s.reboot("a")
	s.tick()
	s.untilMigrating("vm0")
	s.must(s.PowerOff(s.ctx, "a"))

	run := s.ended(s.job())
	assert.False(t, run.Succeeded)
	assert.Contains(t, run.Log, "a went down again, so the migration was cancelled")
	assert.Equal(t, []string{"vm0"}, s.disturbed())
	assert.Equal(t, guest, s.vmi("vm0").UID)
	assert.Equal(t, 3, s.on("b"))

	s.must(s.Stall(s.ctx, "a"))
	s.must(s.PowerOn(s.ctx, "a"))
	s.until("the migration is gone", func() bool { return len(s.migrations()) == 0 })
	s.serveAll()
	assert.Equal(t, 3, s.on("a"))
}

func TestAMoveThatTimesOutIsCancelledAndNoOtherFollows(t *testing.T) {
	s := newSite(t, lab.Settings{"moveTimeout": "3s"})
	s.away(fixture.Several(2, "vm", fixture.VM)...)
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	run := s.exec("failback", "run", "--wait")
	assert.Equal(t, 1, run.code)
	assert.Contains(t, run.errOut, "(moveTimeout), so the migration was cancelled")
	assert.Equal(t, []string{"vm0"}, s.disturbed())
	assert.Equal(t, 2, s.on("b"))
}

// onceBefore runs an action when the Job is about to make its first request to a path with the given ending.
func (s *site) onceBefore(pathEnd string, action func()) {
	once := sync.OnceFunc(action)
	s.Sim.SetTap(&sim.Tap{Before: func(c *sim.Container, r *http.Request) {
		if c.Component() == "descheduler" && strings.HasSuffix(r.URL.Path, pathEnd) {
			once()
		}
	}})
}

// holdJobAfter keeps the answer to a POST from the Job until a VM's VMI is as wanted, so that a short moveTimeout cannot come first.
func (s *site) holdJobAfter(pathEnd, vm string, wanted func(*virtv1.VirtualMachineInstance) bool) {
	s.Sim.SetTap(&sim.Tap{After: func(c *sim.Container, r *http.Request) {
		if c.Component() != "descheduler" || r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, pathEnd) {
			return
		}
		assert.NoError(s.t, lab.Until(s.ctx, "the move of "+vm+" has got far enough", func() (bool, error) {
			vmi := &virtv1.VirtualMachineInstance{}
			err := s.Client.Get(s.ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: vm}, vmi)
			return wanted(vmi), err
		}))
	}})
}

func TestARestartThatLandsElsewhereBacksOff(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1h"})
	s.away(fixture.VMIRS("web").Restartable(), restartable("zoo"))
	s.onceBefore("/eviction", func() { assert.NoError(t, s.Cordon(s.ctx, "a", true)) })
	s.reboot("a")
	s.serve()
	assert.False(t, s.ended(s.job()).Succeeded)
	assert.Regexp(t, `restart +failed +it restarted on [bc] instead`, s.cli("history", s.state().Runs[0].Name))
	assert.Contains(t, s.events("web"), "MoveFailed")

	// A new boot ends the node's own rest, but not the replica set's.
	s.must(s.Cordon(s.ctx, "a", false))
	s.reboot("a")
	s.serve()
	assert.Len(t, s.disturbed(), 2)
	assert.Equal(t, "a", s.places()["zoo"])
	assert.Contains(t, s.why("web"), "CoolingDown: its last move failed")
}

func TestEachMoveIsCheckedAgainJustBeforeItStarts(t *testing.T) {
	s := newSite(t, lab.Settings{"maxParallel": "1"})
	s.away(fixture.Several(2, "vm", restartable)...)
	for _, change := range []struct{ do, undo []string }{
		{[]string{"annotate", "node", "a", names.Hold + "=x"}, []string{"annotate", "node", "a", names.Hold + "-"}},
		{[]string{"annotate", "vm", "--all", "-n", fixture.Namespace, names.Method + "=never"}, []string{"annotate", "vm", "--all", "-n", fixture.Namespace, names.Method + "-"}},
		{[]string{"patch", "cm", "-n", names.DefaultNamespace, names.Config, "-p", `{"data":{"mode":"paused"}}`},
			[]string{"patch", "cm", "-n", names.DefaultNamespace, names.Config, "-p", `{"data":{"mode":null}}`}},
	} {
		// The Job reads itself after it has planned, and before each move.
		s.onceBefore("/jobs/"+names.Descheduler, func() {
			_, err := s.Kubectl(s.ctx, change.do...)
			assert.NoError(t, err)
		})
		s.cli("run", "--wait")
		assert.Contains(t, s.ended(s.job()).Log, "moves=2")
		require.Empty(t, s.disturbed(), change.do)
		s.kubectl(change.undo...)
	}

	s.onceBefore("/jobs/"+names.Descheduler, func() {
		_, err := s.Kubectl(s.ctx, "delete", "job", "-n", names.DefaultNamespace, names.Descheduler, "--cascade=orphan")
		assert.NoError(t, err)
	})
	s.cli("run")
	s.until("the run has ended", func() bool { return strings.Contains(s.cli("history"), "the Job has been replaced") })
	assert.Empty(t, s.disturbed())
}
