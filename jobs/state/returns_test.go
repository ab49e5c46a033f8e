package state_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/test/fixture"
)

// watch is a node under observation, a tick a minute, with the baseline on record.
type watch struct {
	*state.State
	node     *corev1.Node
	settings *config.Settings
	now      time.Time
}

func newWatch(t *testing.T, pairs ...string) *watch {
	t.Helper()
	settings, err := config.Parse(fixture.Config(append([]string{config.KeyEvents, "boot,ready,uncordon"}, pairs...)...))
	require.NoError(t, err)
	w := &watch{state.New(), fixture.Node("a", fixture.Yesterday), &settings, fixture.Noon}
	require.Empty(t, w.tick(), "the first run is a baseline")
	return w
}

func (w *watch) tick() (events []config.Event) {
	w.now = w.now.Add(time.Minute)
	for _, notice := range w.Observe(map[string]*corev1.Node{w.node.Name: w.node}, w.settings, w.now) {
		events = append(events, notice.Event)
	}
	return events
}

func (w *watch) boot() { w.node.Status.NodeInfo.BootID += "+" }

func (w *watch) setReady(status corev1.ConditionStatus) {
	w.node.Status.Conditions[0].Status, w.node.Status.Conditions[0].LastTransitionTime = status, metav1.NewTime(w.now)
}

func TestEachReturnIsNoticedOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		happen func(*watch)
		want   []config.Event
	}{
		"nothing":                    {func(*watch) {}, nil},
		"a reboot that never showed": {(*watch).boot, []config.Event{config.Boot}},
		"a boot, Ready a tick later": {func(w *watch) {
			w.setReady(corev1.ConditionFalse)
			w.boot()
			w.tick()
			w.setReady(corev1.ConditionTrue)
		}, []config.Event{config.Boot}},
		"a new node":              {func(w *watch) { w.node = fixture.Node("new", w.now) }, []config.Event{config.Boot}},
		"a blip between ticks":    {func(w *watch) { w.setReady(corev1.ConditionTrue) }, []config.Event{config.Ready}},
		"going down":              {func(w *watch) { w.setReady(corev1.ConditionUnknown) }, nil},
		"a boot ID that is blank": {func(w *watch) { w.node.Status.NodeInfo.BootID = "" }, nil},
		"an uncordon": {func(w *watch) {
			w.node.Spec.Unschedulable = true
			w.tick()
			w.node.Spec.Unschedulable = false
		}, []config.Event{config.Uncordon}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWatch(t)
			tc.happen(w)
			assert.Equal(t, tc.want, w.tick())
			assert.Empty(t, w.tick())
			assert.Equal(t, tc.want != nil, w.Owes(w.node.Name, *w.settings))
			assert.Len(t, w.Nodes, 1, "a deleted node is forgotten")
		})
	}
}

func TestOnlyTheEventsThatAreOnAreOwed(t *testing.T) {
	for events, owed := range map[string]bool{"": false, "ready,uncordon": false, "boot": true, "periodic": true} {
		w := newWatch(t, config.KeyEvents, events)
		w.boot()
		w.tick()
		assert.Equal(t, owed, w.Owes("a", *w.settings), events)
	}
}

func TestBadSettingsLoseNoReturn(t *testing.T) {
	for events, owed := range map[string]bool{"boot": true, "uncordon": false} {
		w := newWatch(t, config.KeyEvents, events)
		good := w.settings
		w.settings = nil
		w.boot()
		w.tick()
		w.settings = good
		w.tick()
		assert.Equal(t, owed, w.Owes("a", *good), events)
	}
}

func TestWhatUsesUpRetryFor(t *testing.T) {
	for name, tc := range map[string]struct {
		settings []string
		happen   func(*watch)
		spent    time.Duration
	}{
		"waiting":            {nil, func(*watch) {}, 10 * time.Minute},
		"paused":             {[]string{"mode", "paused"}, func(*watch) {}, 0},
		"outside the window": {[]string{"window", "0 22 * * *", "windowDuration", "1h"}, func(*watch) {}, 0},
		"cordoned":           {nil, func(w *watch) { w.node.Spec.Unschedulable = true }, 0},
		"held":               {nil, func(w *watch) { metav1.SetMetaDataAnnotation(&w.node.ObjectMeta, names.Hold, "") }, 0},
		"three dark days":    {nil, func(w *watch) { w.now = w.now.Add(72 * time.Hour) }, 11 * time.Minute},
	} {
		w := newWatch(t, tc.settings...)
		w.boot()
		w.tick()
		tc.happen(w)
		for range 10 {
			w.tick()
		}
		assert.Equal(t, tc.spent, w.Nodes["a"].Owed.Spent, name)
	}
}

func TestThreeReturnsInAnHourHoldANodeForAnHour(t *testing.T) {
	for gap, held := range map[time.Duration]bool{20 * time.Minute: true, 30 * time.Minute: false} {
		w := newWatch(t)
		for range 3 {
			assert.False(t, w.Nodes["a"].Parked(w.node, w.now))
			w.now = w.now.Add(gap)
			w.boot()
			w.tick()
		}
		assert.Equal(t, held, w.Nodes["a"].Parked(w.node, w.now.Add(59*time.Minute)))
		assert.False(t, w.Nodes["a"].Parked(w.node, w.now.Add(time.Hour)))
	}
}

func TestClaimsKeepToTheLimitAndOnePerOwner(t *testing.T) {
	s := state.New()
	first := state.Move{ID: "1", Key: "web"}
	assert.True(t, s.Claim(first, 2))
	assert.True(t, s.Claim(first, 2), "a repeated write")
	assert.False(t, s.Claim(state.Move{ID: "2", Key: "web"}, 2))
	assert.True(t, s.Claim(state.Move{ID: "3", Key: "db"}, 2))
	assert.False(t, s.Claim(state.Move{ID: "4", Key: "cam"}, 2))

	for range 2 {
		s.End(state.Run{}, first, state.Outcome{Result: state.Failed}, fixture.Noon)
	}
	assert.Equal(t, 1, s.Runs[0].Failed)
	assert.Equal(t, []int64{fixture.Noon.Unix()}, s.VMs.History["web"].Ends)
	assert.True(t, s.Claim(state.Move{ID: "4", Key: "cam"}, 2))
}

func TestMovesThatCouldSwayEachOtherAreNotClaimedTogether(t *testing.T) {
	move := func(method state.Method, f state.Footprint) state.Move {
		return state.Move{Trip: state.Trip{Method: method}, Footprint: f}
	}
	plain, restart := move(state.Migrate, state.Footprint{}), move(state.Restart, state.Footprint{})
	alone, choosy := move(state.Migrate, state.Footprint{Alone: true}), move(state.Migrate, state.Footprint{Affinity: &corev1.Affinity{}})
	for name, tc := range map[string]struct {
		a, b     state.Move
		together bool
	}{
		"no rules":                     {restart, restart, true},
		"one that goes alone":          {alone, plain, false},
		"migrations with rules":        {choosy, choosy, true},
		"a rule that a restart scores": {choosy, restart, false},
	} {
		tc.a.ID, tc.a.Key, tc.b.ID, tc.b.Key = "a", "a", "b", "b"
		assert.Equal(t, tc.together, (&state.State{InFlight: []state.Move{tc.a}}).Claim(tc.b, 2), name)
		assert.Equal(t, tc.together, (&state.State{InFlight: []state.Move{tc.b}}).Claim(tc.a, 2), name)
	}
}

func TestAReturnThatNoTickHasSeenStillSettles(t *testing.T) {
	w := newWatch(t)
	w.now = w.now.Add(time.Minute)
	w.boot()
	w.setReady(corev1.ConditionTrue)
	w.CatchUp(map[string]*corev1.Node{"a": w.node}, w.settings, w.now.Add(time.Hour))
	assert.Equal(t, w.now, w.Nodes["a"].ReturnedAt)
}
