package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/test/fixture"
)

// In each case, the restart is safe only for as long as the older of two launcher pods is there.
func TestNoMoveCountsOnAPodThatIsAboutToGo(t *testing.T) {
	byZone := func(rule corev1.UnsatisfiableConstraintAction) func(*spec) {
		return func(s *spec) {
			spreading("other", rule)(s)
			s.TopologySpreadConstraints[0].TopologyKey = zone
		}
	}
	for name, tc := range map[string]struct {
		rule         func(*spec)
		older, newer string
		bystander    bool
		says         string
	}{
		"hard spread": {rule: byZone(corev1.DoNotSchedule), older: "b", newer: "c", bystander: true, says: "a skew of 2"},
		"soft spread": {rule: byZone(corev1.ScheduleAnyway), older: "b", newer: "c", says: "soft topology spread"},
		"affinity":    {rule: attractedTo("other", zone), older: "c", newer: "b", says: "meets the VM's pod affinity"},
	} {
		t.Run(name, func(t *testing.T) {
			planWith := func(edit func(older, newer *corev1.Pod)) plan.Plan {
				s := newScene(restartable().With(tc.rule))
				older, newer := fixture.VM("other").RunningOn(tc.older, fixture.Yesterday).Pod, fixture.VM("other").RunningOn(tc.newer, fixture.Noon).Pod
				older.CreationTimestamp, newer.CreationTimestamp = metav1.NewTime(fixture.Noon.Add(-time.Hour)), metav1.NewTime(fixture.Noon)
				edit(older, newer)
				if s.Add(older, newer); tc.bystander {
					s.Add(fixture.Pod("other", "c", "1Mi"))
				}
				return plan.Make(s.Snapshot, fixture.Noon, plan.Options{})
			}
			now := new(metav1.NewTime(fixture.Noon))
			for why, edit := range map[string]func(older, newer *corev1.Pod){
				"its VMI migrates away": func(_, _ *corev1.Pod) {},
				"it is terminating":     func(older, _ *corev1.Pod) { older.OwnerReferences, older.DeletionTimestamp = nil, now },
			} {
				if skips := planWith(edit).Skips; assert.Len(t, skips, 1, why) {
					assert.Contains(t, skips[0].Message, tc.says, why)
				}
			}
			for why, edit := range map[string]func(older, newer *corev1.Pod){
				"they run two VMIs":           func(_, newer *corev1.Pod) { newer.OwnerReferences[0].Name = "third" },
				"the migration was cancelled": func(_, newer *corev1.Pod) { newer.DeletionTimestamp = now },
			} {
				assert.Len(t, planWith(edit).Moves, 1, why)
			}
		})
	}
}

func TestARivalThatIsAboutToHaveRoomIsARival(t *testing.T) {
	s := newScene(restartable().With(func(s *spec) {
		s.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{fixture.Weigh("a", 100), fixture.Weigh("c", 90)}
	}))
	hog := fixture.Pod("hog", "c", s.Nodes["c"].Status.Allocatable.Memory().String())
	s.Add(hog)
	assert.Equal(t, []string{"x to a"}, lines(s.Snapshot, plan.Options{}))

	hog.DeletionTimestamp = new(metav1.NewTime(fixture.Noon))
	s.Add(hog)
	if skips := plan.Make(s.Snapshot, fixture.Noon, plan.Options{}).Skips; assert.Len(t, skips, 1) {
		assert.Contains(t, skips[0].Message, "might pick c")
	}
}

func TestEarlierMovesCountOnceDepartingPodsAreGone(t *testing.T) {
	s := siteWith(fixture.VM("p"), fixture.VM("q").With(attractedTo("p", hostname)))
	leaving := fixture.Pod("leaving", "c", "1Mi")
	leaving.DeletionTimestamp = new(metav1.NewTime(fixture.Noon))
	s.Add(leaving)
	assert.Equal(t, []string{"p to a", "q to a"}, lines(s, plan.Options{}))
}
