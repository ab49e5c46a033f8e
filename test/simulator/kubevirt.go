package simulator

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

const (
	// failoverAfter is how long a guest stays on a dead node, and unschedulableFor how long a migration waits for room.
	failoverAfter            = 40 * time.Second
	unschedulableFor         = 5 * time.Minute
	stallsFor, sourceLingers = 5 * time.Minute, 10 * time.Second
	heartbeatEvery           = 2 * time.Minute
	refusal                  = "no PriorityClass with name gold was found"
)

// reconcile does what KubeVirt and the scheduler would have done by now. Nothing in it depends on failback.
func (c *cluster) reconcile() {
	for _, g := range c.guests {
		c.reconcileGuest(g)
	}
	c.migrations = slices.DeleteFunc(c.migrations, func(m *migration) bool {
		ignoresDelete := m.copying() && !m.target.up || c.now.Before(m.stalledUntil)
		aborted := !m.abortsAt.IsZero() && !c.now.Before(m.abortsAt) && !ignoresDelete
		gone := aborted || !slices.Contains(m.instance.guest.instances, m.instance)
		if gone {
			c.changes++
		}
		return gone
	})
	for _, m := range c.migrations {
		c.reconcileMigration(m)
	}
}

func (c *cluster) reconcileGuest(g *guest) {
	g.instances = slices.DeleteFunc(g.instances, func(i *instance) bool {
		if i.node == nil {
			return g.stopped
		}
		if !i.crashesAt.IsZero() && !i.crashed && !c.now.Before(i.crashesAt) {
			i.crashed = true
			c.changes++
			return false
		}
		if i.crashed && !i.terminating() { // The owner of a Manual VM starts it again once the cause is mended.
			return g.stopped || !g.manual || !c.guestsCrash
		}
		diedWithItsNode := !i.node.up && c.now.Sub(i.node.readyChangedAt) >= failoverAfter
		return diedWithItsNode || i.terminating() && !c.now.Before(i.goneAt)
	})
	// A replica set replaces a guest as soon as it is terminating, and a VM only once it has gone.
	counted := 0
	for _, i := range g.instances {
		if g.Kind == names.KindVM || !i.terminating() {
			counted++
		}
	}
	for ; counted < g.replicas && !g.stopped; counted++ {
		c.addInstance(g)
	}
	for _, i := range g.instances {
		if i.node == nil && !c.podsRefused {
			c.schedule(i)
		}
		if i.node != nil && i.readyAt.IsZero() && !g.neverReady {
			i.readyAt = c.now.Add(g.bootTime)
			if g.crashesAfter > 0 {
				i.crashesAt, g.crashesAfter = c.now.Add(g.crashesAfter), 0
			}
		}
	}
}

func (c *cluster) addInstance(g *guest) {
	vmi := fixture.Instance(g.owner)
	vmi.Name, vmi.UID, vmi.CreationTimestamp = cmp.Or(vmi.Name, c.name(vmi.GenerateName)), types.UID(c.name("vmi-")), metav1.NewTime(state.Stamp(c.now))
	pod := fixture.Launcher(vmi)
	pod.Name, pod.CreationTimestamp = c.name(pod.GenerateName), vmi.CreationTimestamp
	pod.UID = types.UID(pod.Name)
	fixture.MarkRunning(vmi, "", true, c.now)
	requests := fit.RequestsOf(pod)
	g.instances = append(g.instances, &instance{guest: g, vmi: vmi, pod: pod, size: requests.Memory().Value()})
	g.startRequested = false
	c.changes++
}

// schedule knows a remembered home only by what the webhook adds to the pod.
func (c *cluster) schedule(i *instance) {
	g, steeredTo := i.guest, c.steeredTo(i)
	score := func(n *node) int {
		switch {
		case n.name == steeredTo:
			return 100
		case g.remembered && len(g.homes) > 0:
			return -g.rank(n)
		}
		return g.rank(n)
	}
	for _, n := range c.nodes {
		better := i.node == nil || score(n) > score(i.node)
		if better && n.isWell() && c.hasRoom(n, i.size) {
			i.node = n
			c.changes++
		}
	}
	if i.node != nil && g.remembered && len(g.homes) == 0 {
		g.homes = []string{i.node.name}
	}
}

func (c *cluster) reconcileMigration(m *migration) {
	if m.object.IsFinal() || !m.abortsAt.IsZero() {
		return
	}
	healthy, pending := m.target.up && m.instance.node.up, m.object.Status.Phase == virtv1.MigrationPending
	overQuota := pending && c.spareLaunchers > 0 && c.extraPods(nil) >= c.spareLaunchers
	if overQuota && len(m.object.Status.Conditions) == 0 {
		m.object.Status.Conditions = []virtv1.VirtualMachineInstanceMigrationCondition{{Type: virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota, Status: corev1.ConditionTrue}}
	}
	getsItsPod := pending && healthy && !overQuota && !c.podsRefused && c.extraPods(m.instance) == 0
	starts := getsItsPod && m.target.isWell() && c.hasRoom(m.target, m.instance.size)
	switch {
	case m.instance.terminating(), m.endsAt.IsZero() && c.now.Sub(m.object.CreationTimestamp.Time) >= unschedulableFor:
		c.endMigration(m, virtv1.MigrationFailed)
	case starts && c.migrationsStall:
		m.stalledUntil, m.object.Status = c.now.Add(stallsFor), virtv1.VirtualMachineInstanceMigrationStatus{Phase: virtv1.MigrationPreparingTarget}
	case starts:
		m.from, m.object.Status.Conditions = m.instance.node, nil
		m.endsAt, m.object.Status.Phase = c.now.Add(m.instance.guest.copyTime), virtv1.MigrationRunning
		m.object.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
			SourceNode: m.instance.node.name, TargetNode: m.target.name, StartTimestamp: new(metav1.NewTime(c.now)),
		}
	case m.copying() && healthy && !c.migrationsHang && !c.now.Before(m.endsAt):
		m.instance.node, m.sourceEndsAt = m.target, c.now.Add(sourceLingers)
		if m.instance.ready(c.now) {
			m.instance.readyAt = c.now.Add(time.Second)
		}
		m.instance.hops++
		c.endMigration(m, virtv1.MigrationSucceeded)
	}
}

func (c *cluster) endMigration(m *migration, phase virtv1.VirtualMachineInstanceMigrationPhase) {
	ended := ptr.Deref(m.object.Status.MigrationState, virtv1.VirtualMachineInstanceMigrationState{})
	ended.EndTimestamp, ended.Completed, ended.Failed = new(metav1.NewTime(c.now)), true, phase == virtv1.MigrationFailed
	m.object.Status = virtv1.VirtualMachineInstanceMigrationStatus{Phase: phase, MigrationState: &ended}
	c.changes++
}

func (c *cluster) migrate(i *instance, target *node, name string, owner labels.Set) {
	object := fixture.Migration(name, i.vmi.Name)
	object.UID, object.Labels, object.CreationTimestamp = types.UID(name), owner, metav1.NewTime(state.Stamp(c.now))
	object.Status.Phase = virtv1.MigrationPending
	c.migrations = append(c.migrations, &migration{object: object, instance: i, target: target, targetBoots: target.boots})
	c.changes++
}

func (c *cluster) migrating(i *instance) bool {
	return slices.ContainsFunc(c.migrations, func(m *migration) bool { return m.instance == i && !m.object.IsFinal() })
}

func (c *cluster) shutDown(i *instance) {
	if i.node != nil && !i.terminating() {
		i.goneAt, i.beside = c.now.Add(i.guest.shutdownTime), slices.Clone(i.guest.instances)
		c.changes++
	}
}

// nextChange returns when time alone will next change the cluster.
func (c *cluster) nextChange() time.Time {
	next := c.now.Add(time.Hour)
	consider := func(times ...time.Time) {
		for _, t := range times {
			if t.After(c.now) && t.Before(next) {
				next = t
			}
		}
	}
	for i := range c.instances() {
		consider(i.readyAt, i.goneAt, i.crashesAt)
	}
	for _, n := range c.nodes {
		consider(n.readyChangedAt.Add(failoverAfter))
	}
	for _, m := range c.migrations {
		consider(m.endsAt, m.abortsAt, m.stalledUntil, m.sourceEndsAt)
	}
	return next
}
