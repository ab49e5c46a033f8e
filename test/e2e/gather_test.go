package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

// scene is a generated cluster: guests and plain pods on six nodes in three zones.
type scene struct {
	guests []placedGuest
	pods   []*corev1.Pod
}

type placedGuest struct {
	*fixture.Guest
	// nodes has one for each replica, and rehomed is a home that the template has had since they started.
	nodes            []string
	rehomed          string
	leaving, unready bool
}

var sceneNodes = []string{"a", "b", "c", "d", "e", "f"}

var scenes = rapid.Custom(func(t *rapid.T) (c scene) {
	sometimes := func() bool { return rapid.SampledFrom([]bool{false, false, false, false, true}).Draw(t, "") }
	pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "") }
	someApp := func() string { return pick("vm0", "vm1", "vm2", "pod0") }
	key := func() string { return pick(corev1.LabelHostname, corev1.LabelTopologyZone) }
	for i := range rapid.IntRange(2, 5).Draw(t, "") {
		g := placedGuest{Guest: fixture.VM(fmt.Sprint("vm", i)), nodes: []string{pick(sceneNodes...)}, leaving: sometimes(), unready: sometimes()}
		g.Kind = pick(names.KindVM, names.KindVM, names.KindVMIRS, names.KindVMI)
		g.Home().With(fixture.Weights(fixture.Weigh(pick(sceneNodes...), 100), fixture.Weigh(pick(sceneNodes...), rapid.SampledFrom([]int32{50, 90}).Draw(t, ""))))
		g.Memory(pick("1Gi", "30Gi")).Stamped()
		if g.Kind == names.KindVMIRS {
			g.Replicas(2)
			g.nodes = append(g.nodes, pick(sceneNodes...))
		}
		if rapid.Bool().Draw(t, "") {
			g.Restartable()
		}
		if sometimes() && g.Kind != names.KindVMI {
			g.rehomed = pick(sceneNodes...)
		}
		if sometimes() {
			g.Template.Spec.Affinity.PodAntiAffinity = fixture.Avoid(someApp(), key())
		}
		if sometimes() {
			g.Claim("disk")
		}
		c.guests = append(c.guests, g)
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "") {
		pod := fixture.Pod(fmt.Sprint("pod", i), pick(sceneNodes...), pick("1Gi", "34Gi"))
		if sometimes() {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: fixture.Avoid(someApp(), key())}
		}
		c.pods = append(c.pods, pod)
	}
	return c
})

func TestANarrowAndAWholeReadGiveTheSamePlan(t *testing.T) {
	s := emptySite(t, lab.Options{StoreOnly: true})
	s.kubectl("apply", "-k", lab.DefaultOverlay)
	s.kubectl("label", "namespace", fixture.Namespace, "--overwrite", names.Enabled+"=true")
	s.kubectl("delete", "kv", "--all", "-A")
	s.kubectl("delete", "mutatingwebhookconfiguration", names.Webhook)
	claim, volume := fixture.Volume("disk", "other", corev1.ReadWriteMany)
	s.create(claim, volume)
	for i, name := range sceneNodes {
		node := fixture.Node(name, time.Now().Add(-time.Hour))
		node.Labels[corev1.LabelTopologyZone] = fmt.Sprint(i % 3)
		s.create(node)
		node.Spec.Taints = nil // No controller lifts the taint that a new node gets.
		s.must(s.Client.Update(s.ctx, node))
		s.create(fixture.CSINode(name, "other"))
	}
	asBootWatch, outcomes := s.connect(s.as(names.BootWatch)), sets.New[string]()
	for seed := range 60 {
		s.build(scenes.Example(seed))
		var plans []string
		for _, read := range []func(context.Context, *kube.Client) (*snapshot.Snapshot, error){gather.Narrow, gather.Whole} {
			cluster, err := read(s.ctx, asBootWatch)
			s.must(err)
			p := plan.Make(cluster, time.Now(), plan.Options{})
			for _, move := range p.Moves {
				outcomes.Insert(string(move.Method))
			}
			for _, skip := range p.Skips {
				outcomes.Insert(string(skip.Reason))
			}
			encoded, err := json.Marshal(p)
			s.must(err)
			plans = append(plans, string(encoded))
		}
		require.JSONEq(t, plans[1], plans[0], "seed %d", seed)
		for _, kind := range []client.Object{&corev1.Pod{}, &virtv1.VirtualMachineInstance{}, &virtv1.VirtualMachine{}, &virtv1.VirtualMachineInstanceReplicaSet{}} {
			s.must(s.Client.DeleteAllOf(s.ctx, kind, client.InNamespace(fixture.Namespace), client.GracePeriodSeconds(0)))
		}
	}
	assert.Subset(t, sets.List(outcomes), []string{"migrate", "restart", "Busy", "HomeUnsuitable", "NoRoomAtHome", "MightLandElsewhere"})
}

func (s *site) build(c scene) {
	for _, pod := range c.pods {
		s.create(pod)
	}
	for _, g := range c.guests {
		owner := g.Object()
		if g.Kind != names.KindVMI {
			s.create(owner)
		}
		for i, node := range g.nodes {
			vmi := fixture.Instance(owner)
			fixture.MarkRunning(vmi, node, true, time.Now())
			if g.leaving {
				vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{SourceNode: node}
			}
			if g.unready && i > 0 {
				fixture.MarkUnready(vmi)
			}
			s.create(vmi)
			pod := fixture.Launcher(vmi)
			pod.Spec.NodeName = node
			s.create(pod)
		}
		if g.rehomed != "" {
			affinity, err := json.Marshal(fixture.Prefer(g.rehomed))
			s.must(err)
			s.must(s.Merge(s.ctx, owner, `{"spec":{"template":{"spec":{"affinity":`+string(affinity)+`}}}}`))
		}
	}
}
