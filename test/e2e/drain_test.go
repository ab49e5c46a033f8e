package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

// drainCases draws guests of two sizes. The large are alike, since a drain evicts all at once: which of them finds no room is chance.
var drainCases = rapid.Custom(func(t *rapid.T) (guests []*fixture.Guest) {
	strategies := []virtv1.EvictionStrategy{virtv1.EvictionStrategyNone, virtv1.EvictionStrategyLiveMigrate, virtv1.EvictionStrategyLiveMigrateIfPossible, virtv1.EvictionStrategyExternal}
	for i := range 7 {
		guest := rapid.SampledFrom([]func(string) *fixture.Guest{fixture.VM, fixture.VM, fixture.VMIRS, fixture.VMI}).Draw(t, "")(fmt.Sprint("small", i))
		guest.RunStrategy(rapid.SampledFrom([]virtv1.VirtualMachineRunStrategy{virtv1.RunStrategyAlways, virtv1.RunStrategyRerunOnFailure, virtv1.RunStrategyManual}).Draw(t, ""))
		guest.Eviction(rapid.SampledFrom(strategies).Draw(t, ""))
		if rapid.Bool().Draw(t, "") {
			guest.Bridged()
		}
		if rapid.IntRange(0, 5).Draw(t, "") == 5 {
			guest.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "b"}
		}
		guests = append(guests, guest)
	}
	for i := range 3 {
		guests = append(guests, fixture.VM(fmt.Sprint("large", i)).Memory("15Gi"))
	}
	for i := range 2 {
		budgeted := fixture.VM(fmt.Sprint("budgeted", i)).Memory("128Mi").RunStrategy(virtv1.RunStrategyManual).Eviction(virtv1.EvictionStrategyNone)
		budgeted.Template.ObjectMeta.Labels["budget"] = "pair"
		guests = append(guests, budgeted)
	}
	return append(guests, metered())
})

// choosy keeps off the nodes of some pods.
func choosy(avoided ...string) *fixture.Guest {
	guest := fixture.VM("choosy").Memory("128Mi").Eviction(virtv1.EvictionStrategyLiveMigrate)
	rules := &corev1.PodAntiAffinity{}
	for _, app := range avoided {
		rules.RequiredDuringSchedulingIgnoredDuringExecution = append(rules.RequiredDuringSchedulingIgnoredDuringExecution, fixture.Near(app, corev1.LabelHostname))
	}
	guest.Template.Spec.Affinity.PodAntiAffinity = rules
	return guest
}

// metered is the one guest that the quota counts.
func metered() *fixture.Guest {
	return fixture.VM("metered").Memory("128Mi").Eviction(virtv1.EvictionStrategyLiveMigrate).With(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.PriorityClassName = "metered" })
}

func (s *site) addLimitsOfADrain() {
	s.undo("delete", "-n", fixture.Namespace, "priorityclass/metered", "quota/metered", "pdb/pair")
	s.kubectl("create", "priorityclass", "metered", "--value=0")
	s.kubectl("create", "pdb", "pair", "-n", fixture.Namespace, "--selector=budget=pair", "--min-available=1")
	s.create(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "metered"}, Spec: corev1.ResourceQuotaSpec{
		ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{"metered"}},
		}},
	}})
}

func (s *site) allowMetered(pods int) {
	s.kubectl("patch", "quota", "metered", "-n", fixture.Namespace, "-p", fmt.Sprintf(`{"spec":{"hard":{"pods":"%d"}}}`, pods))
	s.untilField("quota/metered", ".status.hard.pods", strconv.Itoa(pods))
	s.untilField("quota/metered", ".status.used.pods", "1")
}

// drainOutcome reads what a drain has done to a guest so far off the cluster, or returns "" while that is open.
func (s *site) drainOutcome(name string, before types.UID, vmis []virtv1.VirtualMachineInstance) plan.DrainOutcome {
	unschedulable := slices.ContainsFunc(s.pods(), func(pod corev1.Pod) bool {
		return pod.Labels["app"] == name && slices.ContainsFunc(pod.Status.Conditions, saysUnschedulable)
	})
	live := slices.DeleteFunc(slices.Clone(vmis), func(vmi virtv1.VirtualMachineInstance) bool { return vmi.Labels["app"] != name || vmi.IsFinal() })
	switch {
	case unschedulable:
		return plan.NoRoom
	case len(live) == 0:
		return plan.Stops
	case len(live) > 1 || !live[0].IsRunning():
		return ""
	case live[0].UID != before:
		return plan.Restarts
	case live[0].Status.NodeName != "b":
		return plan.Migrates
	}
	return plan.Blocks
}

func TestAPlannedDrainAgreesWithARealOne(t *testing.T) {
	s, seen := newSite(t), sets.New[plan.DrainOutcome]()
	s.addLimitsOfADrain()
	for seed := range 3 {
		s.away(append(drainCases.Example(seed), choosy([]string{"big-a", "big-c"}[:min(seed+1, 2)]...))...)
		s.allowMetered(1 + seed%2)
		s.untilField("pdb/pair", ".status.disruptionsAllowed", "1")
		s.create(fixture.Pod("big-a", "a", "38Gi"), fixture.Pod("big-c", "c", "38Gi"))
		var planned plan.Plan
		s.must(json.Unmarshal([]byte(s.cli("plan", "--drain", "b", "-o", "json")), &planned))
		// Which migrations get the slots is then chance.
		slotsAreHeld := strings.Contains(strings.Join(planned.Warnings, " "), "the node's slots")
		want, before := map[string][]plan.DrainOutcome{}, map[string]types.UID{}
		for _, vm := range planned.Drain {
			vmi := s.vmi(vm.Name)
			group := groupOf(vmi.Labels["app"])
			want[group], before[vmi.Labels["app"]] = slices.Sorted(slices.Values(append(want[group], vm.Outcome))), vmi.UID
			seen.Insert(vm.Outcome)
		}
		require.Len(t, before, 14)

		ctx, stop := context.WithCancel(s.ctx)
		var draining sync.WaitGroup
		var drained atomic.Bool
		draining.Go(func() { drained.Store(s.Drain(ctx, "b") == nil) }) // With a VM that blocks, it never ends.
		got := map[string][]plan.DrainOutcome{}
		_ = lab.Until(s.ctx, "the drain has come to rest", func() (bool, error) {
			var vmis virtv1.VirtualMachineInstanceList
			s.must(s.Client.List(s.ctx, &vmis))
			clear(got)
			for name, uid := range before {
				outcome, group := s.drainOutcome(name, uid, vmis.Items), groupOf(name)
				waitsForASlot := slotsAreHeld && outcome == plan.Blocks && len(want[group]) == 1 && (want[group][0] == plan.Migrates || want[group][0] == plan.NoRoom)
				if waitsForASlot {
					outcome = want[group][0]
				}
				got[group] = slices.Sorted(slices.Values(append(got[group], outcome)))
			}
			// A guest that has yet to be evicted looks like one that blocks. kubectl asks again after five seconds.
			askedAgain := len(s.Sim.Journal().Evictions) > len(before)
			return (askedAgain || drained.Load()) && assert.ObjectsAreEqual(want, got), nil
		})
		stop()
		draining.Wait()
		require.Equal(t, want, got, "seed %d", seed)
		s.must(errors.Join(s.RemoveGuests(s.ctx), s.Cordon(s.ctx, "b", false)))
		s.untilField("quota/metered", ".status.used.pods", "0")
	}
	assert.Len(t, seen, 5, "every outcome occurs")

	// The two nodes have just the room that any order needs.
	s.away(append(fixture.Several(4, "vm", func(name string) *fixture.Guest { return plain(name).Memory("10Gi") }), choosy("big-a"), metered())...)
	s.allowMetered(2)
	s.create(fixture.Pod("big-a", "a", "38Gi"), fixture.Pod("big-c", "c", "38Gi"))
	s.cli("plan", "--drain", "b", "--strict")
	s.drain("b")
}

func groupOf(name string) string {
	if strings.HasPrefix(name, "small") {
		return name
	}
	return strings.TrimRight(name, "0123456789")
}

func saysUnschedulable(condition corev1.PodCondition) bool {
	return condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable
}
