package returns

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// nodeWatch is a node under observation, a tick a minute, with the baseline on record.
type nodeWatch struct {
	*state.State
	node     *corev1.Node
	settings *config.Settings
	now      time.Time
	homes    *homes.Record
}

func newWatch(t *testing.T, pairs ...string) *nodeWatch {
	t.Helper()
	settings, err := config.Parse(fixture.Config(append([]string{config.KeyEvents, "boot,ready,uncordon"}, pairs...)...))
	require.NoError(t, err)
	w := &nodeWatch{state.New(), fixture.Node("a", fixture.Yesterday), &settings, fixture.Noon, homes.New()}
	w.node.UID = "first"
	require.Empty(t, w.tick(), "the first run is a baseline")
	return w
}

func (w *nodeWatch) tick() (events []config.Event) {
	w.now = w.now.Add(time.Minute)
	s := &snapshot.Snapshot{State: w.State, Nodes: map[string]*corev1.Node{w.node.Name: w.node}, Settings: ptr.Deref(w.settings, config.Defaults()), Homes: w.homes}
	if w.settings == nil {
		s.SettingsErr = errors.New("a typo")
	}
	var notices []Notice
	w.State, notices = Observe(s, w.now)
	for _, notice := range notices {
		events = append(events, notice.Event)
	}
	return events
}

func (w *nodeWatch) boot() { w.node.Status.NodeInfo.BootID += "+" }

func (w *nodeWatch) setReady(status corev1.ConditionStatus) {
	w.node.Status.Conditions[0].Status, w.node.Status.Conditions[0].LastTransitionTime = status, metav1.NewTime(w.now)
}

func TestEachReturnIsNoticedOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		happen func(*nodeWatch)
		want   []config.Event
	}{
		"nothing":                    {func(*nodeWatch) {}, nil},
		"a reboot that never showed": {(*nodeWatch).boot, []config.Event{config.Boot}},
		"a boot, Ready a tick later": {func(w *nodeWatch) {
			w.setReady(corev1.ConditionFalse)
			w.boot()
			w.tick()
			w.setReady(corev1.ConditionTrue)
		}, []config.Event{config.Boot}},
		"a new node": {func(w *nodeWatch) { w.node = fixture.Node("new", w.now) }, []config.Event{config.Boot}},
		"a Node made again, with the same boot ID": {func(w *nodeWatch) { w.node.UID = "another" }, []config.Event{config.Boot}},
		"a record from release 1":                  {func(w *nodeWatch) { w.Nodes["a"].UID = "" }, nil},
		"a blip between ticks":                     {func(w *nodeWatch) { w.setReady(corev1.ConditionTrue) }, []config.Event{config.Ready}},
		"going down":                               {func(w *nodeWatch) { w.setReady(corev1.ConditionUnknown) }, nil},
		"a boot ID that is blank":                  {func(w *nodeWatch) { w.node.Status.NodeInfo.BootID = "" }, nil},
		"the drain taint comes off": {func(w *nodeWatch) {
			w.node.Spec.Taints = []corev1.Taint{{Key: "kubevirt.io/drain"}}
			w.tick()
			w.node.Spec.Taints = nil
		}, []config.Event{config.Uncordon}},
		"an uncordon": {func(w *nodeWatch) {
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
			assert.Equal(t, tc.want != nil, w.ReturnPending(w.node.Name, *w.settings))
			assert.Len(t, w.Nodes, 1, "a deleted node is forgotten")
		})
	}
}

func TestOnlyTheEventsThatAreOnArePending(t *testing.T) {
	for events, pending := range map[string]bool{"": false, "ready,uncordon": false, "boot": true, "periodic": true} {
		w := newWatch(t, config.KeyEvents, events)
		w.boot()
		w.tick()
		assert.Equal(t, pending, w.ReturnPending("a", *w.settings), events)
	}
}

func TestBadSettingsLoseNoReturn(t *testing.T) {
	for events, pending := range map[string]bool{"boot": true, "uncordon": false} {
		w := newWatch(t, config.KeyEvents, events)
		good := w.settings
		w.settings = nil
		w.boot()
		w.tick()
		w.settings = good
		w.tick()
		assert.Equal(t, pending, w.ReturnPending("a", *good), events)
	}
}

func TestWhatUsesUpRetryFor(t *testing.T) {
	for name, tc := range map[string]struct {
		settings []string
		happen   func(*nodeWatch)
		spent    time.Duration
	}{
		"waiting":            {nil, func(*nodeWatch) {}, 10 * time.Minute},
		"paused":             {[]string{"mode", "paused"}, func(*nodeWatch) {}, 0},
		"outside the window": {[]string{"window", "0 22 * * *", "windowDuration", "1h"}, func(*nodeWatch) {}, 0},
		"cordoned":           {nil, func(w *nodeWatch) { w.node.Spec.Unschedulable = true }, 0},
		"held":               {nil, func(w *nodeWatch) { metav1.SetMetaDataAnnotation(&w.node.ObjectMeta, names.Hold, "") }, 0},
		"three dark days":    {nil, func(w *nodeWatch) { w.now = w.now.Add(72 * time.Hour) }, 11 * time.Minute},
	} {
		w := newWatch(t, tc.settings...)
		w.boot()
		w.tick()
		tc.happen(w)
		for range 10 {
			w.tick()
		}
		assert.Equal(t, tc.spent, w.Nodes["a"].Pending.Spent, name)
	}
}

func TestThreeReturnsInAnHourHoldANodeForAnHour(t *testing.T) {
	for gap, held := range map[time.Duration]bool{20 * time.Minute: true, 30 * time.Minute: false} {
		w := newWatch(t)
		for range 3 {
			assert.False(t, w.Nodes["a"].Flapping(*w.settings, w.now))
			w.now = w.now.Add(gap)
			w.boot()
			w.tick()
		}
		assert.Equal(t, held, w.Nodes["a"].Flapping(*w.settings, w.now.Add(59*time.Minute)))
		assert.False(t, w.Nodes["a"].Flapping(*w.settings, w.now.Add(time.Hour)))
	}
}

func TestAReturnThatNoTickHasSeenStillSettles(t *testing.T) {
	w := newWatch(t)
	w.now = w.now.Add(time.Minute)
	w.boot()
	w.setReady(corev1.ConditionTrue)
	s := fixture.Site(w.node)
	s.State = w.State
	s.TakenAt = w.now.Add(time.Hour)
	assert.Equal(t, w.now, CaughtUp(s).State.Nodes["a"].ReturnedAt)
	assert.Zero(t, w.Nodes["a"].ReturnedAt, "the stored state is left as it is")
}

func TestADrainBetweenTwoTicksIsNoticedOnce(t *testing.T) {
	w := newWatch(t, "rememberHomes", "true")
	w.homes.Nodes["a"] = homes.Node{Account: health.Account{Troubles: []health.Period{{Cause: health.Drained, From: w.now}}}}
	assert.Equal(t, []config.Event{config.Uncordon}, w.tick())
	assert.Empty(t, w.tick())
}

func TestWhichRebootsCountAsFlapping(t *testing.T) {
	for name, tc := range map[string]struct {
		settings []string
		cordoned bool
		reboots  int
		want     bool
	}{
		"three":            {nil, false, 3, true},
		"while cordoned":   {nil, true, 3, false},
		"below the limit":  {[]string{"flapLimit", "4"}, false, 3, false},
		"a lower limit":    {[]string{"flapLimit", "2"}, false, 2, true},
		"the gate is off":  {[]string{"flapLimit", "0"}, false, 5, false},
		"a shorter window": {[]string{"flapWindow", "90s"}, false, 5, false},
	} {
		w := newWatch(t, tc.settings...)
		w.node.Spec.Unschedulable = tc.cordoned
		for range tc.reboots {
			w.boot()
			w.tick()
		}
		assert.Equal(t, tc.want, w.Nodes["a"].Flapping(*w.settings, w.now), name)
	}
}

func TestAnAbsenceIsItsOwnTrigger(t *testing.T) {
	for _, tc := range []struct {
		cause  health.Cause
		events string
		want   bool
	}{
		{health.Rebooted, "boot", true}, {health.Rebooted, "ready,uncordon", false}, {health.Down, "ready", true},
		{homes.Moved, "uncordon", true}, {homes.Moved, "boot,ready", false}, {homes.Rehomed, "", true},
	} {
		w := newWatch(t, "rememberHomes", "true", config.KeyEvents, tc.events)
		w.homes.VMs["vm"] = homes.VM{Stay: homes.Stay{Home: "a", Away: &homes.Absence{Cause: tc.cause}}}
		w.homes.NoteDeparture("a")
		w.tick()
		assert.Equal(t, tc.want, w.Nodes["a"].Pending != nil, tc)
		assert.Zero(t, w.Nodes["a"].ReturnedAt, "home need not settle again")
		w.Nodes["a"].Pending = nil
		w.tick()
		assert.Nil(t, w.Nodes["a"].Pending, "it triggers once")
	}
}

func TestWhatANodeSettlesFromAfterACordon(t *testing.T) {
	for _, reboots := range []bool{true, false} {
		w := newWatch(t)
		w.node.Spec.Unschedulable = true
		w.tick()
		if reboots {
			w.boot()
		}
		w.tick()
		bootedAt := w.now
		w.node.Spec.Unschedulable = false
		w.tick()
		assert.Equal(t, map[bool]time.Time{true: bootedAt, false: w.now}[reboots], w.Nodes["a"].ReturnedAt)
	}
}
