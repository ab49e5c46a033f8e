package simulator

import (
	"cmp"
	"maps"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// webhook is the leading replica: its watches, which may be lost for a while, and its copy of the record.
type webhook struct {
	nodes  map[string]*corev1.Node
	vmis   []home.VMI
	record *homes.Record
	// unwritten says that a write is due.
	unwritten           bool
	nodesLost, vmisLost bool
	watchedSince        time.Time
	// downSince is zero while some replica runs.
	downSince time.Time
}

func cloneRecord(record *homes.Record) *homes.Record {
	clone := *record
	clone.Nodes, clone.VMs = maps.Clone(record.Nodes), maps.Clone(record.VMs)
	return &clone
}

func (g *guest) key() state.Key { return homes.KeyOf(g.owner.GetUID()) }

func (i *instance) facts() home.VMI {
	facts := home.VMIOf(i.vmi)
	facts.Node, facts.Generation = "", i.hops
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
		w.watchedSince = time.Time{}
		return
	}
	view := s.watch()
	verdict := home.Judge(w.record, view, s.now)
	if len(verdict.Doubts) > 0 {
		s.answer(verdict.Doubts, &view)
		verdict = home.Judge(w.record, view, s.now)
	}
	verdict.Apply(w.record)
	w.unwritten, w.watchedSince = w.unwritten || verdict.Write, cmp.Or(w.watchedSince, s.now)
	switch {
	case w.unwritten && s.chance(0.1):
		s.changeLeader() // It died before its write.
		return
	case w.unwritten:
		s.storeHomes(cloneRecord(w.record), verdict.Events)
		w.unwritten = false
	}
	if !w.nodesLost && !w.vmisLost {
		s.noteAWitness()
	}
}

func (s *simulation) watch() home.View {
	w := &s.webhook
	if !w.vmisLost {
		w.vmis = w.vmis[:0]
		for i := range s.instances() {
			w.vmis = append(w.vmis, i.facts())
		}
	}
	if !w.nodesLost {
		w.nodes = s.renderNodes()
	}
	view := home.View{Nodes: maps.Clone(w.nodes), BootWatch: s.stored.Nodes, WatchedSince: w.watchedSince, VMIs: map[state.Key]home.VMI{}, Owners: map[state.Key]home.Owner{}}
	for _, g := range s.guests {
		view.Owners[g.key()] = home.Owner{Kind: g.Kind, Name: snapshot.NameOf(g.owner), UID: g.owner.GetUID(), OutOfScope: g.replicas > 1}
	}
	for _, vmi := range w.vmis {
		view.Offer(vmi)
	}
	return view
}

func (s *simulation) answer(doubts []home.Doubt, view *home.View) {
	view.Trails, view.Reread = map[state.Key]home.Trail{}, sets.New[string]()
	for _, doubt := range doubts {
		for i := range s.instances() {
			if i.vmi.Name == doubt.VMI.Name.Name {
				view.Trails[i.guest.key()] = home.TrailOf(s.workloadOf(i))
			}
		}
		if fresh := s.node(doubt.Home).render(); !reflect.DeepEqual(fresh, view.Nodes[doubt.Home]) {
			view.Nodes[doubt.Home] = fresh
			view.Reread.Insert(doubt.Home)
		}
	}
}

func (c *cluster) workloadOf(i *instance) *snapshot.Workload {
	vmi := c.renderVMI(i)
	w := &snapshot.Workload{ObjectMeta: &vmi.ObjectMeta, Node: vmi.Status.NodeName, VMI: vmi}
	for _, m := range c.migrations {
		if m.instance == i {
			w.Migrations = append(w.Migrations, m.object)
		}
	}
	return w
}

func (c *cluster) renderNodes() map[string]*corev1.Node {
	nodes := map[string]*corev1.Node{}
	for _, n := range c.nodes {
		nodes[n.name] = n.render()
	}
	return nodes
}

func (s *simulation) changeLeader() func() {
	s.webhook.record, s.webhook.unwritten, s.webhook.watchedSince = cloneRecord(s.homes), false, time.Time{}
	return nil
}

func (s *simulation) stopWebhook() func() {
	if !s.webhook.downSince.IsZero() {
		return nil
	}
	s.webhook.downSince = s.now
	return func() { s.webhook = webhook{record: cloneRecord(s.homes)} }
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
	if !c.parsed.RememberHomes || !c.webhook.downSince.IsZero() {
		return ""
	}
	steering := home.Steering{Settings: c.parsed, State: c.stored.Summary(), Nodes: c.renderNodes(), Now: c.now}
	return steering.Target(i.pod, i.facts(), home.HeadingOf(c.homes.VMs[i.guest.key()]))
}
