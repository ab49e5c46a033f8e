package simulator

import (
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/state"
)

// fault starts something, and returns what ends it, or nil.
type fault struct {
	name  string
	start func(*simulation) (end func())
}

// Those that displace VMs are listed more than once, since all the others need them.
var faults = []fault{
	{"power cut", (*simulation).powerCut}, {"power cut", (*simulation).powerCut}, {"power cut", (*simulation).powerCut},
	{"drain", (*simulation).drain}, {"drain", (*simulation).drain},
	{"quick reboot", (*simulation).quickReboot},
	{"Node made again", (*simulation).remakeNode},
	{"hold", func(s *simulation) func() { return raise(&s.someNode().held) }},
	{"full node", (*simulation).fillNode},
	{"refused pods", func(s *simulation) func() { return raise(&s.podsRefused) }},
	{"refused evictions", func(s *simulation) func() { return raise(&s.evictionsRefused) }},
	{"hanging migrations", func(s *simulation) func() { return raise(&s.migrationsHang) }},
	{"stalling migrations", func(s *simulation) func() { return raise(&s.migrationsStall) }},
	{"guest that never gets Ready", func(s *simulation) func() { return raise(&pick(s.random, s.guests...).neverReady) }},
	{"guests crash after a restart", func(s *simulation) func() { return raise(&s.guestsCrash) }},
	{"opt-out", func(s *simulation) func() { return raise(&pick(s.random, s.guests...).optedOut) }},
	{"stopped guest", (*simulation).stopGuest},
	{"failing Jobs", (*simulation).breakJobs},
	{"API outage", (*simulation).outage},
	{"edited settings", (*simulation).editSettings},
	{"failback run", (*simulation).runByHand},
	{"racing run", (*simulation).race},
	{"failback resume", (*simulation).resume},
	{"foreign descheduler", (*simulation).descheduleBlindly},
	{"new leader", (*simulation).changeLeader},
	{"lost watch", (*simulation).loseAWatch}, {"lost watch", (*simulation).loseAWatch},
	{"webhook down", (*simulation).stopWebhook},
	{"migration by hand", (*simulation).migrateByHand}, {"migration by hand", (*simulation).migrateByHand},
	{"workload update", (*simulation).updateWorkload},
	{"tangle", (*simulation).tangle}, {"tangle", (*simulation).tangle},
	{"failback evacuate", (*simulation).evacuate},
	{"failback rehome", (*simulation).rehome},
}

func (s *simulation) injectFault() {
	if s.calm {
		return
	}
	s.startFault(pick(s.random, faults...))
	s.after(between(s.random, 10*time.Second, 5*time.Minute), s.injectFault)
}

// ambush starts a fault just as a VM moves, which is when most of them matter.
func (s *simulation) ambush() {
	if s.chance(0.3) {
		s.after(between(s.random, 0, 10*time.Second), func() {
			if !s.calm {
				s.startFault(pick(s.random, faults...))
			}
		})
	}
}

func (s *simulation) startFault(f fault) {
	s.logf("fault: %s", f.name)
	s.tally[f.name]++
	s.changes++
	end := f.start(s)
	if end == nil {
		return
	}
	s.judge.faults++
	s.after(between(s.random, time.Minute, 12*time.Minute), func() {
		s.logf("fault ends: %s", f.name)
		s.judge.faults--
		s.changes++
		end()
	})
}

func (s *simulation) endFaults() { s.calm = true }

func raise(flag *bool) func() {
	*flag = true
	return func() { *flag = false }
}

func (s *simulation) someNode() *node {
	n := pick(s.random, s.nodes[0], pick(s.random, s.nodes...))
	s.logf("on node %s", n.name)
	return n
}

func (s *simulation) powerCut() func() {
	n := s.someNode()
	if !n.up {
		return nil
	}
	n.up, n.readyChangedAt = false, s.now
	return func() {
		n.up, n.readyChangedAt = true, s.now
		s.boot(n)
	}
}

func (s *simulation) boot(n *node) {
	// Two boots between two ticks look like one, which the Ready condition dates.
	if record := s.stored.Nodes[n.name]; record == nil || record.BootID == strconv.Itoa(n.boots) || n.readyChangedAt.Equal(s.now) {
		n.bootedAt = s.now
	}
	n.boots, n.troubledAt = n.boots+1, s.now
	s.displace(n)
	s.noteReturn(n, config.Boot)
}

// displace ends the guests on a node, and starts them on others.
func (s *simulation) displace(n *node) {
	for _, g := range s.guests {
		g.instances = slices.DeleteFunc(g.instances, func(i *instance) bool { return i.node == n })
	}
	for _, m := range s.migrations {
		if m.target == n && m.copying() {
			s.endMigration(m, virtv1.MigrationFailed)
		}
	}
	wasCordoned := n.cordoned
	n.cordoned = true
	s.reconcile()
	n.cordoned = wasCordoned
}

func (s *simulation) quickReboot() func() {
	if n := s.someNode(); n.up {
		s.boot(n)
	}
	return nil
}

func (s *simulation) remakeNode() func() {
	n := s.someNode()
	if record := s.stored.Nodes[n.name]; n.up && record != nil && record.UID == n.uid {
		n.uid, n.troubledAt = types.UID(s.name("node-")), s.now
		s.displace(n)
		s.noteReturn(n, config.Boot)
	}
	return nil
}

func (s *simulation) drain() func() {
	n := s.someNode()
	if n.cordoned || n.tainted {
		return nil
	}
	n.cordoned = s.random.IntN(3) > 0
	n.tainted, n.troubledAt = !n.cordoned, s.now
	for i := range s.instances() {
		if i.node != n || s.migrating(i) {
			continue
		}
		refuge := slices.IndexFunc(s.nodes, func(other *node) bool { return other.isWell() && s.hasRoom(other, i.size) })
		if i.guest.migrates && refuge >= 0 {
			s.migrate(i, s.nodes[refuge], s.name("evacuation-"), nil)
			s.migrations[len(s.migrations)-1].object.Annotations = labels.Set{virtv1.EvacuationMigrationAnnotation: n.name}
		} else {
			s.shutDown(i)
		}
	}
	return func() { s.uncordon(n) }
}

// uncordon waits until the cordon is on record: one that begins and ends between two ticks leaves no trace.
func (s *simulation) uncordon(n *node) {
	if record := s.stored.Nodes[n.name]; record == nil || !record.Latest(health.Drained).Lasts() && !record.Latest(health.Tainted).Lasts() {
		s.judge.faults++
		s.after(time.Minute, func() {
			s.judge.faults--
			s.uncordon(n)
		})
		return
	}
	if n.up && s.random.IntN(2) == 0 {
		s.boot(n)
	}
	n.cordoned, n.tainted, n.troubledAt = false, false, s.now
	s.changes++
	s.noteReturn(n, config.Uncordon)
}

func (s *simulation) fillNode() func() {
	n, size := s.someNode(), pick[int64](s.random, 20, 40, 60)*gibibyte
	for size > 0 && !s.hasRoom(n, size) {
		size -= gibibyte
	}
	n.filled += size
	return func() { n.filled -= size }
}

func (s *simulation) stopGuest() func() {
	g := pick(s.random, s.guests...)
	for _, i := range g.instances {
		s.shutDown(i)
	}
	return raise(&g.stopped)
}

func (s *simulation) breakJobs() func() {
	s.jobFault = pick(s.random, jobsAreUnschedulable, jobsDieAtStart)
	return func() { s.jobFault = jobsRun }
}

func (s *simulation) outage() func() {
	s.outageUntil = s.now.Add(between(s.random, 5*time.Second, 4*time.Minute))
	return nil
}

func (s *simulation) editSettings() func() {
	key, value := config.KeyMode, pick(s.random, "paused", "report", "typo")
	if s.random.IntN(2) == 0 {
		s.set("method", pick(s.random, "migrate", "migrate-or-restart"))
		s.set("maxParallel", pick(s.random, "1", "2", "3"))
		return nil
	}
	s.set(key, value)
	return func() { s.set(key, string(config.Active)) }
}

func (s *simulation) runByHand() func() {
	s.startJob(state.TriggerManual)
	return nil
}

func (s *simulation) race() func() {
	s.startRun(nil, state.TriggerManual)
	return nil
}

func (s *simulation) resume() func() {
	st := s.stored.Clone()
	for _, move := range st.Down {
		s.forgive(move.ID)
	}
	for _, move := range st.Probation {
		s.forgive(move.ID)
	}
	st.Down, st.Probation = nil, nil
	s.store(st)
	return nil
}

// descheduleBlindly evicts every guest that cannot migrate, as a stock descheduler would once they are stamped.
// The guard fails closed, so it gets nowhere while the webhook is down.
func (s *simulation) descheduleBlindly() func() {
	for i := range s.instances() {
		if i.node == nil || i.guest.migrates || i.crashed || !s.webhook.downSince.IsZero() {
			continue
		}
		eviction := stamp.Eviction{Pod: i.renderPod(i.pod.Name, i.node), VMI: s.renderVMI(i), Template: &i.guest.Template, InFlight: s.stored.InFlight}
		isOurRestart := slices.ContainsFunc(s.stored.InFlight, func(move state.Move) bool { return move.UID == i.vmi.UID })
		if eviction.Refusal() == "" && !isOurRestart {
			s.fail("another descheduler has shut %s down", i.vmi.Name)
		}
	}
	return nil
}
