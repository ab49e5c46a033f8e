package simulator

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/state"
)

// webhook is the leading replica: its watches, which may be lost for a while, and its copy of the record.
type webhook struct {
	nodes  map[string]remember.Node
	vmis   []remember.VMI
	record *homes.Record
	// unwritten says that a write is due.
	unwritten           bool
	nodesLost, vmisLost bool
	// downSince is zero while some replica runs.
	downSince time.Time
}

func cloneRecord(record *homes.Record) *homes.Record {
	return &homes.Record{Nodes: maps.Clone(record.Nodes), VMs: maps.Clone(record.VMs)}
}

func (g *guest) key() state.Key { return homes.KeyOf(g.owner.GetUID()) }

func (i *instance) facts() remember.VMI {
	facts := remember.VMIOf(i.vmi)
	facts.Node = ""
	if i.node != nil {
		facts.Node = i.node.name
	}
	return facts
}

// keepHomes is one pass of the leader.
func (s *simulation) keepHomes() {
	s.after(between(s.random, time.Second, 30*time.Second), s.keepHomes)
	w := &s.webhook
	if !w.downSince.IsZero() || s.now.Before(s.outageUntil) {
		return
	}
	view := s.watch()
	verdict := remember.Judge(w.record, view, s.now)
	if len(verdict.Doubts) > 0 {
		s.answer(verdict.Doubts, &view)
		verdict = remember.Judge(w.record, view, s.now)
	}
	verdict.Apply(w.record)
	w.unwritten = w.unwritten || verdict.Write
	switch {
	case !w.unwritten:
	case s.chance(0.1):
		s.changeLeader() // It died before its write.
	default:
		s.storeHomes(cloneRecord(w.record))
		w.unwritten = false
	}
}

func (s *simulation) watch() remember.View {
	w := &s.webhook
	if !w.vmisLost {
		w.vmis = w.vmis[:0]
		for i := range s.instances() {
			w.vmis = append(w.vmis, i.facts())
		}
	}
	view := remember.View{Nodes: map[string]remember.Node{}, VMIs: map[state.Key]remember.VMI{}, Owners: sets.New[state.Key]()}
	for _, n := range s.nodes {
		if !w.nodesLost {
			w.nodes[n.name] = w.nodes[n.name].Updated(n.render(), s.now)
		}
		view.Nodes[n.name] = w.nodes[n.name].WithRecord(s.stored.Nodes[n.name], s.now)
	}
	for _, g := range s.guests {
		if g.replicas == 1 {
			view.Owners.Insert(g.key())
		}
	}
	for _, vmi := range w.vmis {
		if view.Owners.Has(vmi.Owner) {
			view.Offer(vmi)
		}
	}
	return view
}

func (s *simulation) answer(doubts []remember.Doubt, view *remember.View) {
	view.Arrivals = map[state.Key]remember.Arrival{}
	for _, doubt := range doubts {
		for i := range s.instances() {
			if i.vmi.Name != doubt.VMI.Name.Name {
				continue
			}
			var migrations []*virtv1.VirtualMachineInstanceMigration
			for _, m := range s.migrations {
				if m.instance == i {
					migrations = append(migrations, m.object)
				}
			}
			view.Arrivals[doubt.VMI.Owner] = remember.ArrivalOf(s.renderVMI(i), migrations)
		}
		view.Nodes[doubt.Home] = view.Nodes[doubt.Home].Updated(s.node(doubt.Home).render(), s.now)
	}
}

// storeHomes holds the record to the truth: no home is lost, and none is invented.
func (s *simulation) storeHomes(record *homes.Record) {
	s.logf("the record of homes is written")
	for _, g := range s.guests {
		vm, before := record.VMs[g.key()], s.homes.VMs[g.key()]
		changedWrongly := g.remembered && len(g.homes) > 0 && vm.Home != g.homes[0] && vm.Home != before.Home
		if changedWrongly && s.leftNoTrace(g) {
			g.homes, g.leftUnseen = []string{vm.Home}, nil
		} else if changedWrongly {
			s.fail("the home of %s is %s, but the record says %s", g.Name, g.homes[0], vm.Home)
		}
		if vm.Away != nil && before.Away == nil {
			s.tally["left "+string(vm.Away.Cause)]++
		}
	}
	for _, n := range s.nodes {
		if record.Nodes[n.name].DrainedAt.After(s.homes.Nodes[n.name].DrainedAt) {
			s.judge.returns[n]++ // News of a drain that comes late is served as one more return.
		}
	}
	s.homes = record
	s.changes++
}

func (s *simulation) noteUnseenLeave(g *guest) {
	for _, i := range g.instances {
		switch {
		case i.node == nil:
		case g.rank(i.node) > 0, s.homes.VMs[g.key()].Away != nil:
			g.leftUnseen = nil
		case g.leftUnseen == nil:
			g.leftUnseen = i
		}
	}
}

// leftNoTrace is the limit that docs/homes.md states: a drained guest was restarted once more before any replica
// had recorded its absence, and its home shows nothing of the drain.
func (s *simulation) leftNoTrace(g *guest) bool {
	restartedAgain := g.leftUnseen != nil && !slices.Contains(g.instances, g.leftUnseen)
	return restartedAgain && s.homes.Nodes[g.homes[0]].Trouble(s.node(g.homes[0]).render()) == ""
}

func (s *simulation) changeLeader() func() {
	s.webhook.record, s.webhook.unwritten = cloneRecord(s.homes), false
	return nil
}

func (s *simulation) stopWebhook() func() {
	if !s.webhook.downSince.IsZero() {
		return nil
	}
	s.webhook.downSince = s.now
	return func() {
		s.webhook = webhook{nodes: map[string]remember.Node{}, record: cloneRecord(s.homes)}
	}
}

func (s *simulation) loseAWatch() func() {
	w := &s.webhook
	if len(w.nodes) == 0 {
		return nil // A replica judges nothing before its first lists.
	}
	return raise(pick(s.random, &w.nodesLost, &w.vmisLost))
}

// steeredTo returns the node that the webhook would have a new pod prefer, or "".
func (c *cluster) steeredTo(i *instance) string {
	vm := c.homes.VMs[i.guest.key()]
	if !c.parsed.RememberHomes || !c.webhook.downSince.IsZero() {
		return ""
	}
	steering := remember.Steering{Settings: c.parsed, State: c.stored.Summary()}
	for _, n := range c.nodes {
		steering.Nodes = append(steering.Nodes, n.render())
	}
	if vm.Away == nil {
		vm.Home = ""
	}
	return steering.Target(i.pod, i.guest.key(), vm.Home)
}

// migrateByHand moves a VM off a healthy home, which makes the new node its home. No fault touches either node
// until the record has had a chance to see that: nothing could tell such a move from a failover otherwise.
func (s *simulation) migrateByHand() func() {
	g, to := pick(s.random, s.guests...), pick(s.random, s.nodes...)
	if !g.remembered || !g.migrates || len(g.instances) != 1 || s.handMove != nil {
		return nil
	}
	i, vm := g.instances[0], s.homes.VMs[g.key()]
	if g.rank(i.node) == 0 || vm.Away != nil || i.node == to || s.migrating(i) || i.terminating() || !s.knownToBeWell(i.node) || !s.knownToBeWell(to) {
		return nil
	}
	s.migrate(i, to, s.name("by-hand-"), nil)
	s.handMove = s.migrations[len(s.migrations)-1]
	s.handMove.source = i.node
	return nil
}

func (s *simulation) knownToBeWell(n *node) bool {
	now := n.render()
	return s.homes.Nodes[n.name].Trouble(now) == "" && s.webhook.record.Nodes[n.name].Trouble(now) == "" && reflect.DeepEqual(s.webhook.nodes[n.name].Node, now)
}

func (s *simulation) shielded(n *node) bool {
	m := s.handMove
	if m != nil && m.object.IsFinal() && s.homes.VMs[m.instance.guest.key()].Home == m.instance.guest.homes[0] {
		s.handMove, m = nil, nil
	}
	return m != nil && (m.source == n || m.target == n)
}

// unrecorded names a guest whose home the record has wrong, or returns "".
func (s *simulation) unrecorded() string {
	for _, g := range s.guests {
		if g.remembered && len(g.homes) > 0 && s.homes.VMs[g.key()].Home != g.homes[0] {
			return "the record does not have the home of " + g.Name
		}
	}
	return ""
}
