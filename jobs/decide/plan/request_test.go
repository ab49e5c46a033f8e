package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func named(names ...string) (targets []state.Target) {
	for _, name := range names {
		targets = append(targets, state.Target{Name: name})
	}
	return targets
}

func TestARequestCoversOnlyWhatItNames(t *testing.T) {
	s := siteWith(fixture.VM("db"), fixture.VMIRS("web"), fixture.VM("web2").Home("c", "a"), fixture.VM("other").In("second"))
	s.Add(fixture.InScope("second"))
	s.VMs[snapshot.Name{Namespace: fixture.Namespace, Name: "db"}].Labels = map[string]string{"tier": "data"}
	for want, request := range map[string]state.Request{
		"web-b to a":                        {VMs: named("web")},
		"":                                  {VMs: []state.Target{{Kind: names.KindVM, Name: "web"}}},
		"other to a":                        {Namespace: "second"},
		"db to a":                           {Selector: "tier=data"},
		"web-b to a, web2 to c, other to a": {Selector: "tier!=data"},
		"web2 to c":                         {Node: "c"},
		"db to a, web-b to a, web2 to a":    {Node: "a", Namespace: fixture.Namespace},
	} {
		assert.Equal(t, want, strings.Join(lines(s, plan.Options{Request: request}), ", "), request)
	}
}

func TestWhatEachOverridePasses(t *testing.T) {
	restart, cooldown, window := state.Request{VMs: named("x"), AllowRestart: true}, state.Request{IgnoreCooldown: true}, state.Request{IgnoreWindow: true}
	harvester := func() *fixture.Guest { return vm().Bridged().RunStrategy(virtv1.RunStrategyRerunOnFailure) }
	unstamped := func(s scene) {
		s.work.VM.Annotations = map[string]string{names.PreferNoEvict: "true"}
		delete(s.pod.Annotations, names.Evict)
	}
	for name, tc := range map[string]struct {
		guest         *fixture.Guest
		given         func(scene)
		request       state.Request
		without, with string
	}{
		"no consent":          {vm().Bridged(), both(), restart, "x NeedsRestart", "x to a"},
		"no name":             {vm().Bridged(), both(), state.Request{AllowRestart: true}, "x NeedsRestart", "x NeedsRestart"},
		"pending changes":     {restartable(), restartRequired, restart, "x PendingChanges", "x to a"},
		"prefer-no-eviction":  {harvester(), unstamped, restart, "x OptedOut", "x to a"},
		"the same, on a set":  {fixture.VMIRS("x").Bridged().Annotate(names.PreferNoEvict, ""), both(), restart, "x-b OptedOut", "x-b OptedOut"},
		"never":               {harvester().Annotate(names.Method, "never"), unstamped, restart, "x OptedOut", "x OptedOut"},
		"it would not return": {harvester().RunStrategy(virtv1.RunStrategyOnce), both(), restart, "x NeedsRestart", "x WouldNotReturn"},
		"a cooldown":          {vm(), func(s scene) { s.Add(fixture.Migrated("m", "x", fixture.Noon)) }, cooldown, "x CoolingDown", "x to a"},
		"a node that flaps":   {vm(), func(s scene) { s.State.Nodes["a"] = &state.Node{FlappingUntil: fixture.Noon.Add(time.Hour)} }, cooldown, "x HomeNotReady", "x to a"},
		"a node that is held": {vm(), func(s scene) { s.a.Annotations = map[string]string{names.Hold: ""} }, cooldown, "x HomeNotReady", "x HomeNotReady"},
		"a window":            {vm(), func(s scene) { s.Add(fixture.Config("window", "22:00-06:00")) }, window, "x OutsideWindow", "x to a"},
	} {
		s := newScene(tc.guest)
		tc.given(s)
		assert.Equal(t, []string{tc.with}, lines(s.Snapshot, plan.Options{Request: tc.request}), name)
		assert.Equal(t, []string{tc.without}, lines(s.Snapshot, plan.Options{}), name)
	}
	s := newScene(vm().Bridged())
	unstamped(s)
	assert.True(t, plan.Make(s.Snapshot, fixture.Noon, plan.Options{Request: restart}).Moves[0].ByRequest, "such a VM is never evicted")
}

func TestTheAnnotatedPriorityComesFirst(t *testing.T) {
	s := siteWith(fixture.VM("p"), fixture.VM("q").Annotate(names.Priority, "-1"), fixture.VM("r").Annotate(names.Priority, " 5"), fixture.VM("s").Annotate(names.Priority, "high"))
	s.Pods[snapshot.Name{Namespace: fixture.Namespace, Name: "virt-launcher-q-b"}].Spec.Priority = new(int32(10))
	assert.Equal(t, []string{"r to a", "p to a", "s to a", "q to a"}, lines(s, plan.Options{}))
}

func TestANearMissOfAnOptOutIsOne(t *testing.T) {
	annotated := func(key, value string) *fixture.Guest { return vm().Annotate(key, value) }
	skips{
		"a typo in the key":    {annotated("vmfailback.io/metod", "never"), nil, plan.OptedOut, "should be the annotation vmfailback.io/method"},
		"a typo in the domain": {annotated("VMfallback.io/method", "never"), nil, plan.OptedOut, "VMfallback"},
		"a guess at the key":   {annotated("vmfailback.io/disabled", "true"), nil, plan.OptedOut, "vmfailback.io/disabled"},
		"a short domain":       {annotated("failback/method", "never"), nil, plan.OptedOut, "failback/method"},
		"no domain":            {annotated("prefer-no-eviction", ""), nil, plan.OptedOut, "prefer-no-eviction"},
		"a label":              {vm(), func(s scene) { s.work.VM.Labels = map[string]string{names.Method: "never"} }, plan.OptedOut, "label vmfailback.io/method"},
		"hold":                 {annotated(names.Hold, "repair"), nil, plan.OptedOut, "is for nodes"},
		"enabled":              {annotated(names.Enabled, "false"), nil, plan.OptedOut, "is for namespaces"},
		"the descheduler's":    {annotated("descheduler.alpha.kubernetes.io/prefer-no-evicton", ""), nil, plan.OptedOut, "prefer-no-eviction"},
	}.run(t)
	moving{
		"mistyped consent":     {guest: annotated("vmfailback.io/metod", "migrate-or-restart"), want: state.Migrate},
		"someone else's":       {guest: annotated("backup.example.io/method", "never"), want: state.Migrate},
		"only the pod has one": {guest: vm(), given: func(s scene) { s.pod.Annotations[names.Hold] = "" }, want: state.Migrate},
	}.run(t)
}

func TestWhatADrainDoes(t *testing.T) {
	live := func(name string) *fixture.Guest { return fixture.VM(name).Eviction(virtv1.EvictionStrategyLiveMigrate) }
	s := siteWith(live("big1").Memory("40Gi"), live("big2").Memory("40Gi"), live("big3").Memory("40Gi"), live("pinned").Bridged(),
		fixture.VM("external").Eviction(virtv1.EvictionStrategyExternal), fixture.VM("always"), fixture.VMIRS("set"), fixture.VMI("bare"),
		fixture.VM("rerun").RunStrategy(virtv1.RunStrategyRerunOnFailure), fixture.VM("budgeted").In("second"))
	guard := budget("keep", 0)
	guard.Namespace = "second"
	s.Add(guard)
	drainer := plan.NewDrainer(s, fixture.Noon, nil)
	for range 2 {
		var all []string
		for _, vm := range drainer.Drain("b") {
			all = append(all, strings.TrimSpace(fmt.Sprint(vm.Name, " ", vm.Outcome, " ", vm.To)))
		}
		assert.Equal(t, []string{
			"always restart a", "bare stops", "big1 migrate a", "big2 migrate c", "big3 no-room", "external blocks", "pinned blocks", "rerun stops", "set-b restart a", "budgeted blocks",
		}, all)
	}
}

func TestAGuessAtAKeyForHomesIsNoOptOut(t *testing.T) {
	moving{"vmfailback.io/home": {guest: vm().Annotate(names.Home, "c"), want: state.Migrate}}.run(t)
}

func TestARemedyNamesWhatItsCommandCanTake(t *testing.T) {
	remedyOf := func(s *snapshot.Snapshot) string {
		s.Nodes["a"].Spec.Taints = []corev1.Taint{{Key: "repair", Effect: corev1.TaintEffectNoSchedule}}
		return plan.Make(s, fixture.Noon, plan.Options{}).Skips[0].Remedy
	}
	assert.Contains(t, remedyOf(remembering(vm().Home(), "b")), "`failback rehome x -n apps --here`")
	assert.Contains(t, remedyOf(newScene(fixture.VMIRS("x")).Snapshot), "`failback set-home x -n apps --here`")
	assert.Contains(t, remedyOf(newScene(fixture.VMI("x")).Snapshot), "`kubectl annotate vmi/x -n apps --overwrite vmfailback.io/method=never`")
}
