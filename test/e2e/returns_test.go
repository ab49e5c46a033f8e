package e2e

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/bootwatch"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func TestTheDemosStory(t *testing.T) {
	s := emptySite(t, lab.Options{})
	s.must(s.Story(s.ctx, io.Discard))
}

func TestOneJobPerBoot(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("cam"))
	s.kubectl("annotate", "-n", fixture.Namespace, "vm", "cam", names.Method+"=never")
	s.reboot("a")
	s.serveAll()
	require.Equal(t, lab.Places{"db": "a", "cam": "b"}, s.places())
	first := s.job().UID

	// cam could move now, but the boot has been served.
	s.kubectl("annotate", "-n", fixture.Namespace, "vm", "cam", names.Method+"-")
	s.serve()
	assert.Equal(t, first, s.job().UID)
	assert.Regexp(t, "NoReturnOwed|NotStamped", s.why("cam"))

	s.reboot("a")
	s.serveAll()
	assert.NotEqual(t, first, s.job().UID)
	assert.Equal(t, "a", s.places()["cam"])
}

func TestEvents(t *testing.T) {
	s := newSite(t, lab.Settings{config.KeyEvents: ""})
	s.away(fixture.VM("db"))
	s.reboot("a")
	s.serve()
	assert.Nil(t, s.job(), "with no events, a boot starts nothing")

	s.set(config.KeyEvents, "uncordon")
	s.must(s.Cordon(s.ctx, "a", true))
	s.serve()
	assert.Nil(t, s.job())
	s.must(s.Cordon(s.ctx, "a", false))
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"])

	s.away(fixture.VM("late").Home("c"))
	s.set(config.KeyEvents, "periodic")
	s.serve()
	assert.Equal(t, "c", s.places()["late"])
}

func TestAnIdleTickReadsNoWorkloadAndWritesOnlyItsLeaseAndTime(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	var mu sync.Mutex
	var requests []string
	s.Sim.SetTap(&sim.Tap{Before: func(_ *sim.Container, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, r.Method+" "+r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:])
	}})
	allowed := []string{
		"GET failback-config", "GET failback-state", "GET nodes", "GET namespaces", "GET failback-boot-watch", "PUT failback-boot-watch", "PUT failback-state",
		"GET failback-descheduler", "GET failback-homes",
	}
	began := time.Now()
	tick := s.startTick()
	require.True(t, s.ended(tick).Succeeded)
	if time.Since(began) >= bootwatch.ExtendAfter { // On a busy machine, even an idle tick may take that long.
		allowed = append(allowed, "PATCH "+tick.Name)
	}
	mu.Lock()
	defer mu.Unlock()
	assert.Subset(t, allowed, requests)
	assert.Contains(t, requests, "GET nodes")
	assert.Nil(t, s.job())
}

func TestAWakeThatFindsNothingNewWritesNothing(t *testing.T) {
	s := newSite(t, lab.Settings{"settleTime": "1h", "pollInterval": "10m"})
	s.away(fixture.VM("db"))
	s.reboot("a")
	var wakes atomic.Int32
	s.Sim.SetTap(&sim.Tap{Before: func(c *sim.Container, r *http.Request) {
		if c.Component() == "boot-watch" && strings.HasSuffix(r.URL.Path, "/namespaces") {
			wakes.Add(1)
		}
	}})
	s.startTick()
	s.until("the wakes of its start are over", func() bool { return wakes.Load() >= 3 })
	before := s.state().ObservedAt
	s.until("the node's heartbeats have woken it", func() bool { return wakes.Load() >= 7 })
	// A waiting tick stores its time every 30 seconds, and a busy machine may take that long.
	later := s.state().ObservedAt.Sub(before)
	assert.True(t, later == 0 || later > 20*time.Second, "it wrote again after %s", later)

	s.reboot("c")
	s.until("a return is stored all the same", func() bool { return !s.state().Nodes["c"].ReturnedAt.Before(before) })
}

func TestDrainRebootUncordon(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1h"})
	s.must(s.Create(s.ctx, fixture.VM("db").Eviction("LiveMigrate")))
	s.kubectl("drain", "a", "--ignore-daemonsets", "--delete-emptydir-data")
	s.reboot("a")
	s.serve()
	s.must(s.Cordon(s.ctx, "a", false))
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"], "a drain starts no cooldown")

	s.kubectl("drain", "a", "--ignore-daemonsets", "--delete-emptydir-data")
	assert.Contains(t, []string{"b", "c"}, s.places()["db"], "a VM that failback moved can be drained off its home")
}

func TestASecondNodeReturnsWhileAJobRuns(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("web").Home("c"))
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	s.reboot("a")
	s.tick()
	s.untilMigrating("db")
	running := s.job().UID

	s.reboot("c")
	tick := s.startTick()
	s.untilLogged(tick, "A node has returned")
	assert.Equal(t, running, s.job().UID)
	s.must(s.Stall(s.ctx, "a"))
	s.ended(tick)
	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "web": "c"}, s.places())
}

func TestOneNodesClosedGateDelaysNoOther(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("web").Home("c"))
	s.must(s.Stall(s.ctx, "a", sim.Heartbeat))
	s.reboot("a", "c")
	waiting := s.startTick()
	s.until("web is home", func() bool { return s.places()["web"] == "c" })
	assert.Contains(t, s.tick(), "Another boot-watch is at work")

	s.kubectl("delete", "pod", "-n", names.DefaultNamespace, "-l", "job-name="+waiting.Name, "--wait=false")
	s.must(s.Stall(s.ctx, "a"))
	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "web": "c"}, s.places())
}

func TestThreeDarkDays(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("web").Home("c"), restartable("cam"), fixture.VM("stays").Home("b"))
	// All nodes boot together, b first: every guest restarts there.
	s.must(s.Taint(s.ctx, "a", repair))
	s.must(s.Taint(s.ctx, "c", repair))
	before := s.vmi("db").UID
	s.reboot("b", "a", "c")
	s.until("the guests run again", func() bool { return s.on("b") == 4 && s.vmi("db").UID != before })
	s.kubectl("taint", "nodes", "a", "c", repair.Key+"-")
	_, err := store.Update(s.ctx, s.Failback, func(st *state.State) {
		const dark = 72 * time.Hour
		st.ObservedAt, st.SucceededAt, st.Backfill.DueAt = st.ObservedAt.Add(-dark), st.SucceededAt.Add(-dark), st.Backfill.DueAt.Add(-dark)
	})
	require.NoError(t, err)
	s.set("settleTime", "3s")

	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "web": "c", "cam": "a", "stays": "b"}, s.places())
	assert.ElementsMatch(t, []string{"db", "web", "cam"}, s.disturbed())
	assert.Len(t, s.state().Runs, 1)
}

func TestPausedAndReportMoveNothingAndKeepTheReturn(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	s.cli("pause")
	s.reboot("a")
	s.serve()
	assert.Contains(t, s.exec("failback", "run").errOut, "failback resume")

	s.set(config.KeyMode, "report")
	s.serve()
	s.cli("run", "--wait")
	assert.Contains(t, s.cli("history"), "would have moved 1")
	assert.Empty(t, s.disturbed())

	s.set(config.KeyMode, "active")
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"])
}

func TestAnUnusableStateMovesNothingAndIsKept(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	s.reboot("a")
	for text, cause := range map[string]string{`{"version":99}`: "a newer failback", `{"vers`: "corrupt"} {
		cm, err := store.Fetch(s.ctx, s.Failback)
		require.NoError(t, err)
		cm.Data["state.json"] = text
		s.must(s.Client.Update(s.ctx, cm))

		tick := s.ended(s.startTick())
		assert.False(t, tick.Succeeded)
		assert.Contains(t, tick.Log, cause)
		assert.Equal(t, 3, s.exec("failback", "run").code)
		assert.Contains(t, s.exec("failback", "status").out, cause)
		after, err := store.Fetch(s.ctx, s.Failback)
		require.NoError(t, err)
		assert.Equal(t, cm.ResourceVersion, after.ResourceVersion)
	}
	assert.Empty(t, s.disturbed())

	s.kubectl("delete", "configmap", "-n", names.DefaultNamespace, names.State)
	s.cli("run", "--wait")
	assert.Equal(t, "a", s.places()["db"])
}
