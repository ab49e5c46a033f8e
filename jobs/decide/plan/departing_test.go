package plan_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// In each case, the restart is safe only for as long as another VM's pod is there.
func TestNoMoveCountsOnAPodThatIsAboutToGo(t *testing.T) {
	byZone := func(rule corev1.UnsatisfiableConstraintAction) func(*spec) {
		return func(s *spec) {
			spreadingOthers(rule)(s)
			s.TopologySpreadConstraints[0].TopologyKey = zone
		}
	}
	for name, tc := range map[string]struct {
		rule   func(*spec)
		on     string
		inEast int
		says   string
	}{
		"hard spread": {byZone(corev1.DoNotSchedule), "b", 2, "a skew of 2"},
		"soft spread": {byZone(corev1.ScheduleAnyway), "b", 1, "soft topology spread"},
		"affinity":    {attractedTo("other", zone), "c", 0, "have gone, no pod in its"},
	} {
		t.Run(name, func(t *testing.T) {
			planWith := func(edit func(scene, fixture.Running)) plan.Plan {
				s, other := newScene(restartable().With(tc.rule)), fixture.VM("other").Home(tc.on).Away(tc.on)
				edit(s, other)
				s.Add(other.Objects()...)
				for i := range tc.inEast {
					pod := fixture.Pod("other", "c", "1Mi")
					pod.Name += strconv.Itoa(i)
					s.Add(pod)
				}
				return plan.Make(s.Snapshot, fixture.Noon, plan.Options{})
			}
			migrated := func(from string, failed bool) func(scene, fixture.Running) {
				return func(_ scene, other fixture.Running) {
					other.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{SourceNode: from, Completed: true, Failed: failed}
				}
			}
			for why, edit := range map[string]func(scene, fixture.Running){
				"it is a migration's source": migrated(tc.on, false),
				"it is terminating":          func(_ scene, other fixture.Running) { other.Pod.DeletionTimestamp = new(metav1.NewTime(fixture.Noon)) },
				"failback is moving it": func(s scene, other fixture.Running) {
					s.State.InFlight = []state.Move{{Trip: state.Trip{Namespace: fixture.Namespace, Name: "other"}, Pod: other.Pod.Name}}
				},
			} {
				if skips := planWith(edit).Skips; assert.Len(t, skips, 1, why) {
					assert.Contains(t, skips[0].Message, tc.says, why)
				}
			}
			assert.Len(t, planWith(migrated(tc.on, true)).Moves, 1, "its migration failed")
			assert.Len(t, planWith(migrated("a", false)).Moves, 1, "it is a migration's target")
		})
	}
}

func TestARivalThatIsAboutToHaveRoomIsARival(t *testing.T) {
	s := newScene(restartable().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("c", 90))))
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
