package plan_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func siteWith(guests ...*fixture.Guest) *snapshot.Snapshot {
	s := fixture.Site()
	for _, guest := range guests {
		s.Add(guest.Away("b").Objects()...)
	}
	return s
}

// lines gives the moves in order, and then the skips.
func lines(s *snapshot.Snapshot, options plan.Options) (all []string) {
	p := plan.Make(s, fixture.Noon, options)
	for _, move := range p.Moves {
		all = append(all, move.Name+" to "+move.To)
	}
	for _, skip := range p.Skips {
		all = append(all, skip.Name+" "+string(skip.Reason))
	}
	return all
}

func TestEachMoveTakesRoomInOrderOfPriority(t *testing.T) {
	s := siteWith(fixture.VM("p").Memory("30Gi"), fixture.VM("q").Memory("30Gi"), fixture.VM("r").Memory("30Gi"), fixture.VM("small"))
	s.Pods[snapshot.Name{Namespace: fixture.Namespace, Name: "virt-launcher-r-b"}].Spec.Priority = new(int32(10))
	assert.Equal(t, []string{"r to a", "p to a", "small to a", "q NoRoomAtHome"}, lines(s, plan.Options{}))
}

func TestEachMoveCountsForAntiAffinity(t *testing.T) {
	s := siteWith(fixture.VM("p").With(avoiding("q")), fixture.VM("q"))
	assert.Equal(t, []string{"p to a", "q HomeUnsuitable"}, lines(s, plan.Options{}))
}

func TestTheNextHomeIsTriedOnlyIfItBeatsThePresentNode(t *testing.T) {
	s := siteWith(fixture.VM("p").Home("a", "c"), fixture.VM("q").Home("a", "b", "c"), fixture.VM("home").Home("b", "a"), fixture.VM("homeless").Home())
	s.Nodes["a"].Spec.Unschedulable, s.State.Nodes["a"] = true, cordonedFor(fixture.Yesterday, time.Time{})
	assert.Equal(t, []string{"p to c", "q HomeNotReady"}, lines(s, plan.Options{}))
	assert.Equal(t, []string{"p to a", "q to a"}, lines(s, plan.Options{AssumeReady: []string{"a"}}))
}

func TestHomeIsReadFromTheTemplate(t *testing.T) {
	s := newScene(vm())
	s.work.Template().Spec.Affinity = fixture.Prefer("c")
	assert.Equal(t, []string{"x to c"}, lines(s.Snapshot, plan.Options{}))
}

func TestOnlyNamespacesInScopeArePlannedAndBothListsArePresent(t *testing.T) {
	text, err := json.Marshal(plan.Make(siteWith(vm().In("other")), fixture.Noon, plan.Options{}))
	require.NoError(t, err)
	assert.JSONEq(t, `{"moves": [], "skips": []}`, string(text))
}

func TestPlainPods(t *testing.T) {
	pod := fixture.Pod("native", "b", "1Gi")
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "set"}}
	set.Spec.Template.Spec.Affinity = fixture.Prefer("a")
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(names.KindReplicaSet))}
	s := fixture.Site(set, pod)
	assert.Empty(t, lines(s, plan.Options{}))

	s.Add(fixture.Config("includePods", "true"))
	assert.Equal(t, []string{"native to a"}, lines(s, plan.Options{}))

	critical := pod.DeepCopy()
	critical.Spec.Priority = new(int32(2_000_000_000))
	s.Add(critical)
	assert.Equal(t, []string{"native EvictionRefused"}, lines(s, plan.Options{}))

	pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	s.Add(pod)
	assert.Equal(t, []string{"native WouldLoseData"}, lines(s, plan.Options{}))

	set.Spec.Replicas = new(int32(0))
	s.Add(set)
	assert.Equal(t, []string{"native WouldNotReturn"}, lines(s, plan.Options{}))
}

func TestANodeBackAtNoonIsServedAtTenLocalTimeAcrossAClockChange(t *testing.T) {
	s := siteWith(vm())
	s.Add(fixture.Config(config.KeyEvents, "boot", "window", "0 22 * * *", "windowDuration", "6h", "timeZone", "Europe/Berlin", "retryFor", "1h"))
	for _, day := range []string{"2030-03-30", "2030-03-31", "2030-10-26", "2030-10-27"} {
		now, err := time.ParseInLocation(time.DateTime, day+" 12:00:00", s.Settings.TimeZone)
		require.NoError(t, err)
		s.State = state.New()
		s.State, _ = returns.Observe(s, now)
		s.Nodes["a"].Status.NodeInfo.BootID = day
		for now = now.UTC(); ; now = now.Add(time.Minute) {
			s.State, _ = returns.Observe(s, now)
			if len(plan.Make(s, now, plan.Triggered(s)).Moves) > 0 {
				break
			}
		}
		assert.Equal(t, day+" 22:00:00", now.In(s.Settings.TimeZone).Format(time.DateTime))
		assert.Zero(t, s.State.Nodes["a"].Pending.Spent)
	}
}

func BenchmarkMake(b *testing.B) {
	inZones := func(i int, guest *fixture.Guest) {
		guest.Template.ObjectMeta.Labels["app"] = fmt.Sprint("pair", i/2)
		guest.Template.Spec.Affinity.PodAntiAffinity = fixture.Avoid(fmt.Sprint("pair", i/2), corev1.LabelTopologyZone)
	}
	asHarvester := func(_ int, guest *fixture.Guest) {
		everyVM := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpExists}}}
		guest.Restartable().Template.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
			{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: everyVM}},
		}}
	}
	for _, c := range []struct {
		name      string
		oneAwayIn int
		shape     func(int, *fixture.Guest)
	}{{"plain", 20, func(int, *fixture.Guest) {}}, {"zone anti-affinity", 1, inZones}, {"soft anti-affinity and restarts", 1, asHarvester}} {
		for _, nodes := range []int{50, 500} {
			s := fixture.Site(fixture.Config("schedulerScoresAllNodes", "true"))
			for i := range nodes {
				node := fixture.Node(fmt.Sprint("n", i), fixture.Yesterday)
				node.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone", i%5)
				s.Add(node)
			}
			for i := range 20 * nodes {
				home := i % nodes
				if i%c.oneAwayIn == 0 {
					home = (i + 2) % nodes
				}
				guest := fixture.VM(fmt.Sprint("vm", i)).Home(fmt.Sprint("n", home))
				c.shape(i, guest)
				s.Add(guest.Away(fmt.Sprint("n", i%nodes)).Objects()...)
			}
			b.Run(fmt.Sprint(c.name, "/", 20*nodes, " VMs"), func(b *testing.B) {
				for b.Loop() {
					plan.Make(s, fixture.Noon, plan.Options{})
				}
			})
		}
	}
}
