package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// killAtEachWrite serves one return per round. In round n the component is killed once its nth write
// has taken effect, before it hears of that. It returns a number of writes that the component does not exceed.
func (s *site) killAtEachWrite(component string) (spared int) {
	for ; ; spared += stride() {
		s.must(s.RemoveGuests(s.ctx))
		s.away(fixture.VM(fmt.Sprint("db", spared)), restartable(fmt.Sprint("web", spared)))
		var writes atomic.Int32
		var killedAt atomic.Value
		s.Sim.SetTap(&sim.Tap{After: func(c *sim.Container, r *http.Request) {
			if c.Component() == component && r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/events") && int(writes.Add(1)) == spared+1 {
				killedAt.Store(r.Method + " " + r.URL.Path)
				c.Kill()
			}
		}})
		s.reboot("a")
		s.ended(s.startTick())
		s.until("no Job is running", func() bool { return !objects.JobActive(s.job()) })
		s.Sim.SetTap(nil)
		s.serveAll()
		require.Equal(s.t, 2, s.on("a"), "killed at %v", killedAt.Load())
		require.Len(s.t, s.disturbed(), 2, "killed at %v", killedAt.Load())
		if killedAt.Load() == nil {
			return spared
		}
		_, err := store.Update(s.ctx, s.Failback, func(st *state.State) { st.Nodes["a"].Recent = nil }) // So many boots would be flapping.
		s.must(err)
	}
}

func TestBootWatchIsKilledAtEachWrite(t *testing.T) {
	assert.GreaterOrEqual(t, newSite(t).killAtEachWrite("boot-watch"), 8)
}

func TestTheJobIsKilledAtEachWrite(t *testing.T) {
	assert.GreaterOrEqual(t, newSite(t).killAtEachWrite("descheduler"), 7)
}

func TestTheAPIServerRestartsMidRun(t *testing.T) {
	s := emptySite(t, lab.Options{NodeGrace: 2 * time.Minute})
	s.install()
	s.begin()
	s.away(fixture.VM("db"), restartable("web"), fixture.VM("zoo"))
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	s.reboot("a")
	s.tick()
	s.untilMigrating("db")
	job, process := s.job(), s.Sim.Containers("descheduler")[0]

	s.KillAPIServer()
	s.until("the Job has met the outage", func() bool { return strings.Contains(process.Tail(), "Trying again") })
	s.must(s.StartAPIServer(s.ctx))
	s.must(s.Stall(s.ctx, "a"))
	assert.True(t, s.ended(job).Succeeded)
	assert.Equal(t, 3, s.on("a"))
	assert.Len(t, s.disturbed(), 3)
}

// onDoomedNode lets start put one of failback's pods on a new node, which then dies for good.
func (s *site) onDoomedNode(start func()) {
	s.undo("delete", "node", "doomed")
	s.must(s.AddNodes(s.ctx, infraNode("doomed")))
	s.must(s.Cordon(s.ctx, "infra", true))
	start()
	// A tick tolerates the first taint of a dead node, and one that landed there would never end.
	s.must(s.Cordon(s.ctx, "doomed", true))
	s.must(s.PowerOff(s.ctx, "doomed"))
	s.must(s.Cordon(s.ctx, "infra", false))
}

// serveSlowly is serveAll for long waits, in which ticks back to back would only burn processor time.
func (s *site) serveSlowly() {
	pace := time.NewTicker(4 * time.Second)
	defer pace.Stop()
	s.until("no return is pending", func() bool {
		<-pace.C
		s.serve()
		return !s.pending("a") && !s.pending("c")
	})
}

func TestTheNodeUnderBootWatchDies(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("web").Home("c"))
	s.must(s.Stall(s.ctx, "a", sim.Heartbeat))
	s.reboot("a")
	s.onDoomedNode(func() { s.untilLogged(s.startTick(), "no heartbeat since") })
	s.must(s.Stall(s.ctx, "a"))
	s.reboot("c")
	s.serveSlowly()
	assert.Equal(t, lab.Places{"db": "a", "web": "c"}, s.places())
}

func TestTheNodeUnderTheJobDies(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), restartable("mail"), fixture.VM("web").Home("c"))
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	s.reboot("a")
	s.onDoomedNode(func() {
		s.tick()
		s.untilMigrating("db")
	})
	s.must(s.Stall(s.ctx, "a"))
	s.set("readyTimeout", "0") // A tick that waited would do so for as long as the dead Job reads as active.
	s.reboot("c")
	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "mail": "a", "web": "c"}, s.places())
	assert.Len(t, s.disturbed(), 3)
}
