package simulator

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

const (
	gibibyte = 1 << 30
	longCopy = 40 * time.Minute
)

// cluster is the truth. failback sees it only through snapshots.
type cluster struct {
	now        time.Time
	nodes      []*node
	guests     []*guest
	migrations []*migration
	settings   labels.Set
	parsed     config.Settings
	badSetting error
	stored     *state.State
	job        *job
	homes      *homes.Record
	webhook    webhook
	// While they are set, admission refuses launcher pods, evictions get a 429, and migrations hang.
	podsRefused, evictionsRefused, migrationsHang bool
	// migrationsStall keeps new migrations in PreparingTarget until KubeVirt gives up on them.
	migrationsStall bool
	// spareLaunchers is how many pods the quota allows beyond one for each replica, or 0 if there is no quota.
	spareLaunchers int
	// guestsCrash makes each guest that failback restarts fail, before it is Ready or just after.
	guestsCrash bool
	jobFault    jobFault
	// serial makes names, and changes counts what could change a VM's reason.
	serial, changes int
}

type node struct {
	name               string
	uid                types.UID
	boots              int
	up, cordoned, held bool
	// tainted is KubeVirt's drain taint, and troubledAt when it was last not well.
	tainted    bool
	troubledAt time.Time
	// readyChangedAt is when it last went down or came up, and bootedAt when it last booted.
	readyChangedAt, bootedAt time.Time
	// filled is how much of its memory other pods take.
	filled int64
	object *corev1.Node
}

// guest is a VM or a replica set.
type guest struct {
	*fixture.Guest
	owner client.Object
	homes []string
	// remembered says that it has no affinity, so that its one home is where it first starts.
	remembered bool
	// migrates, consents and startsAgain are what its spec says, known here without asking the planner.
	migrates, consents, startsAgain bool
	// onRequest says that an eviction would stop it for good, and startRequested that KubeVirt will start it again.
	onRequest, startRequested bool
	// manual says that nothing replaces a guest that has crashed, and crashesAfter how long its next one runs, if that is doomed.
	manual                           bool
	crashesAfter                     time.Duration
	replicas                         int
	optedOut, stopped, neverReady    bool
	bootTime, shutdownTime, copyTime time.Duration
	instances                        []*instance
	intent                           *intent
	hasOptedOut                      bool
}

// instance is a VMI with its launcher pod.
type instance struct {
	guest *guest
	vmi   *virtv1.VirtualMachineInstance
	pod   *corev1.Pod
	size  int64
	// hops counts its migrations.
	hops int64
	// node is nil until it is scheduled.
	node *node
	// readyAt is set once it runs, and goneAt once its pod is terminating.
	readyAt, goneAt time.Time
	// crashesAt is set if it is doomed, and crashed once that time has come.
	crashesAt time.Time
	crashed   bool
	// beside holds its guest's instances at the time that it began to terminate.
	beside []*instance
}

type migration struct {
	object   *virtv1.VirtualMachineInstanceMigration
	instance *instance
	target   *node
	// endsAt is set once its target pod has been scheduled, and abortsAt once it has been deleted.
	endsAt, abortsAt time.Time
	// stalledUntil is set if it stalls. from is the node that it leaves, where its source pod runs until sourceEndsAt.
	stalledUntil, sourceEndsAt time.Time
	from                       *node
	// targetBoots is how often the target had booted when it was created.
	targetBoots int
}

func newCluster(random *rand.Rand) *cluster {
	c := &cluster{now: fixture.Noon, stored: state.New(), homes: homes.New()}
	c.webhook = webhook{record: homes.New()}
	remembers := random.IntN(5) < 2
	c.stored.Origin = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.State, ResourceVersion: "0"}}
	nodeNames := []string{"a", "b", "c", "d"}[:3+random.IntN(2)]
	for _, name := range nodeNames {
		c.nodes = append(c.nodes, &node{
			name: name, uid: types.UID(name), up: true, readyChangedAt: fixture.Yesterday, bootedAt: fixture.Yesterday, object: fixture.Node(name, fixture.Yesterday),
		})
	}
	for i := range 3 + random.IntN(4) {
		c.guests = append(c.guests, newGuest(random, fmt.Sprint("vm", i), nodeNames, remembers))
	}
	c.settings = labels.Set{
		config.KeyEvents: pick(random, "boot", "boot,ready,uncordon"), "schedule": pick(random, "*/2 * * * *", "*/5 * * * *"), "pollInterval": "1m",
		"settleTime": "1m", "moveTimeout": "5m", "migrationCooldown": "2m", "maxMigrationCooldown": "10m",
		"maxParallel": pick(random, "1", "2", "3"), "method": pick(random, "migrate", "migrate-or-restart"),
	}
	if remembers {
		c.settings["rememberHomes"], c.settings[config.KeyEvents] = "true", "boot,ready,uncordon"
	}
	if random.IntN(4) == 0 {
		delete(c.settings, "moveTimeout")
		c.guests[0].copyTime = longCopy
	}
	c.spareLaunchers = pick(random, 0, 0, 0, 1)
	c.set(config.KeyMode, string(config.Active))
	c.reconcile()
	return c
}

func newGuest(random *rand.Rand, name string, nodeNames []string, remembers bool) *guest {
	g := &guest{
		Guest: fixture.VM(name), replicas: 1, startsAgain: true, migrates: random.IntN(5) < 2,
		bootTime: pick(random, 5*time.Second, 20*time.Second, 3*time.Minute), shutdownTime: pick(random, time.Second, 5*time.Second, time.Minute),
		copyTime: pick(random, 5*time.Second, 30*time.Second, 2*time.Minute),
	}
	memory := pick(random, "2Gi", "8Gi", "20Gi")
	switch random.IntN(6) {
	case 0, 1:
		g.replicas, memory = 1+random.IntN(3), "2Gi"
		g.Guest = fixture.VMIRS(name).Replicas(int32(g.replicas))
	case 2:
		g.RunStrategy(virtv1.RunStrategyOnce)
		g.startsAgain = false
	case 3:
		g.RunStrategy(virtv1.RunStrategyRerunOnFailure)
		g.onRequest = true
	case 4:
		g.RunStrategy(virtv1.RunStrategyManual)
		g.onRequest, g.manual = true, true
	}
	// Most guests share the first node, so that its return has several to move.
	first := pick(random, 0, 0, random.IntN(len(nodeNames)))
	g.homes = []string{nodeNames[first], nodeNames[(first+1)%len(nodeNames)]}[:1+random.IntN(2)]
	if remembers && g.replicas == 1 && random.IntN(4) > 0 {
		g.remembered, g.homes = true, nil
	}
	g.Home(g.homes...).Memory(memory).Stamped()
	if !g.migrates {
		g.Bridged()
		g.consents = random.IntN(2) == 0
	}
	if g.onRequest {
		g.startsAgain = g.consents
	}
	if g.consents {
		g.Restartable()
	}
	g.owner = g.Object()
	g.owner.SetUID(types.UID("uid-" + name))
	return g
}

func (c *cluster) set(key, value string) {
	c.settings[key] = value
	c.parsed, c.badSetting = config.Parse(&corev1.ConfigMap{Data: c.settings})
	c.changes++
}

func (c *cluster) name(prefix string) string {
	c.serial++
	return prefix + strconv.Itoa(c.serial)
}

func (c *cluster) node(name string) *node {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })]
}

func (c *cluster) instances() iter.Seq[*instance] {
	return func(yield func(*instance) bool) {
		for _, g := range c.guests {
			for _, i := range g.instances {
				if !yield(i) {
					return
				}
			}
		}
	}
}

func (c *cluster) hasRoom(n *node, size int64) bool {
	used := n.filled
	for i := range c.instances() {
		if i.node == n {
			used += i.size
		}
	}
	for _, m := range c.migrations {
		if m.extraPodOn(c.now) == n {
			used += m.instance.size
		}
	}
	return used+size <= n.object.Status.Allocatable.Memory().Value()
}

// rank is higher for a better home, and 0 for a node that is none.
func (g *guest) rank(n *node) int {
	if n == nil || !slices.Contains(g.homes, n.name) {
		return 0
	}
	return len(g.homes) - slices.Index(g.homes, n.name)
}

func (i *instance) terminating() bool { return !i.goneAt.IsZero() }

func (i *instance) ready(now time.Time) bool {
	return i.node != nil && !i.terminating() && !i.crashed && !i.readyAt.IsZero() && !now.Before(i.readyAt)
}

func (m *migration) copying() bool { return !m.endsAt.IsZero() && !m.object.IsFinal() }

// extraPodOn returns the node where a migration has a pod beside the guest's own, or nil.
func (m *migration) extraPodOn(now time.Time) *node {
	switch {
	case m.copying(), m.object.Status.Phase == virtv1.MigrationPreparingTarget:
		return m.target
	case now.Before(m.sourceEndsAt):
		return m.from
	}
	return nil
}

// extraPods counts those pods: of one instance, or with nil of all.
func (c *cluster) extraPods(of *instance) (count int) {
	for _, m := range c.migrations {
		if m.extraPodOn(c.now) != nil && (of == nil || m.instance == of) {
			count++
		}
	}
	return count
}
