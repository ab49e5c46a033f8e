package plan_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// remembering returns a site where a guest runs on one node, and was drained off a. Nodes a and c share a zone.
func remembering(guest *fixture.Guest, node string) *snapshot.Snapshot {
	running := guest.Away(node)
	s := fixture.Site(running.Objects()...)
	s.Nodes["a"].Labels[zone], s.Nodes["c"].Labels[zone] = "east", "east"
	fixture.Remember(s, running, "a")
	return s
}

func TestARememberedHome(t *testing.T) {
	notYetNoted := func(s *snapshot.Snapshot) {
		for key := range s.Homes.VMs {
			s.Homes.VMs[key] = homes.VM{Stay: homes.Stay{Home: "a"}}
		}
	}
	for name, tc := range map[string]struct {
		guest *fixture.Guest
		node  string
		edit  func(*snapshot.Snapshot)
		want  []string
	}{
		"with no affinity":          {vm().Home(), "b", nil, []string{"x to a"}},
		"a bare VMI":                {fixture.VMI("x").Home(), "b", nil, []string{"x to a"}},
		"a set of one":              {fixture.VMIRS("x").Home(), "b", nil, []string{"x-b to a"}},
		"a set of two has none":     {fixture.VMIRS("x").Home().Replicas(2), "b", nil, nil},
		"it picks the zone's node":  {vm().With(fixture.PreferZone("east")), "c", nil, []string{"x to a"}},
		"a higher weight wins":      {vm().Home("c", "a"), "b", nil, []string{"x to c"}},
		"and keeps the VM":          {vm().Home("c", "a"), "c", nil, nil},
		"a new VM of the same name": {vm().Home(), "b", func(s *snapshot.Snapshot) { s.VMIs[nameOfX].OwnerReferences[0].UID = "new" }, nil},
		"the setting is off":        {vm().Home(), "b", func(s *snapshot.Snapshot) { s.Settings.RememberHomes = false }, nil},
		"someone may have moved it": {vm().Home(), "b", notYetNoted, nil},
		"the record lags a reboot": {vm().Home(), "b", func(s *snapshot.Snapshot) {
			notYetNoted(s)
			s.Homes.Nodes["a"] = homes.Node{Account: health.Account{BootID: "old"}}
		}, []string{"x to a"}},
		"it is waited for in a zone": {vm().With(fixture.PreferZone("east")), "b", func(s *snapshot.Snapshot) { s.Nodes["a"].Spec.Unschedulable = true }, []string{"x BetterHomeExpected"}},
		"its node is gone":           {vm().Home(), "b", func(s *snapshot.Snapshot) { delete(s.Nodes, "a") }, []string{"x HomeGone"}},
		"the record has been off":    {vm().Home(), "b", func(s *snapshot.Snapshot) { s.Homes.Off = true }, nil},
		"restarted off a well home":  {vm().Home(), "b", restartedOff, []string{"x to a"}},
		"no restart for that":        {restartable().Home(), "b", restartedOff, []string{"x NeedsRestart"}},
		"unless by affinity":         {restartable(), "b", restartedOff, []string{"x to a"}},
		"a migration needs no hook":  {vm().Home(), "b", webhookDown, []string{"x to a"}},
		"a restart does":             {restartable().Home(), "b", webhookDown, []string{"x MightLandElsewhere"}},
		"unless its affinity says a": {restartable(), "b", webhookDown, []string{"x to a"}},
		"a restart within its zone":  {restartable().With(fixture.PreferZone("east")), "c", nil, []string{"x to a"}},
		"one term cannot outweigh": {restartable().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("a", 50), fixture.Weigh("c", 100), fixture.Weigh("c", 50))),
			"c", nil, []string{"x MightLandElsewhere"}},
	} {
		s := remembering(tc.guest, tc.node)
		if tc.edit != nil {
			tc.edit(s)
		}
		assert.Equal(t, tc.want, lines(s, plan.Options{}), name)
	}
}

var nameOfX = snapshot.Name{Namespace: fixture.Namespace, Name: "x"}

func webhookDown(s *snapshot.Snapshot) { s.WebhookDown = true }

func TestAMigrationThatWasForcedStartsNoCooldown(t *testing.T) {
	began := fixture.Noon.Add(-5 * time.Minute)
	since := began.Add(time.Minute)
	for name, tc := range map[string]struct {
		given func(scene)
		want  string
	}{
		"its source is well":      {func(scene) {}, "x CoolingDown"},
		"it was uncordoned first": {func(s scene) { s.State.Nodes["c"] = cordonedFor(fixture.Yesterday, began.Add(-time.Minute)) }, "x CoolingDown"},
		"its source is cordoned":  {func(s scene) { s.Nodes["c"].Spec.Unschedulable = true }, "x to a"},
		"it was cordoned then":    {func(s scene) { s.State.Nodes["c"] = cordonedFor(fixture.Yesterday, since) }, "x to a"},
		"it is down":              {func(s scene) { s.Nodes["c"].Status.Conditions = nil }, "x to a"},
		"it has been down since":  {func(s scene) { s.Nodes["c"].Status.Conditions[0].LastTransitionTime.Time = since }, "x to a"},
		"it has rebooted since":   {func(s scene) { s.State.Nodes["c"] = &state.Node{ReturnedAt: since} }, "x to a"},
	} {
		s, m := newScene(vm()), fixture.Migrated("m", "x", began)
		m.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{SourceNode: "c", StartTimestamp: &m.CreationTimestamp, EndTimestamp: &m.CreationTimestamp}
		s.vmi.Status.MigrationState = m.Status.MigrationState
		s.Add(m)
		tc.given(s)
		assert.Equal(t, []string{tc.want}, lines(s.Snapshot, plan.Options{}), name)
	}
}

func restartedOff(s *snapshot.Snapshot) {
	for _, vm := range s.Homes.VMs {
		vm.Away.Cause = homes.Restarted
	}
}

// cordonedFor returns a node's record. until is zero if the cordon lasts.
func cordonedFor(from, until time.Time) *state.Node {
	return &state.Node{Account: health.Account{Troubles: []health.Period{{Cause: health.Drained, From: from, Until: until}}}}
}

func TestWhichAimedMigrationsPinAVM(t *testing.T) {
	at := fixture.Yesterday.Add(time.Hour)
	for name, tc := range map[string]struct {
		given   func(scene)
		request state.Request
		want    string
	}{
		"home was well":     {given: func(scene) {}, want: "x PinnedByHand"},
		"home was cordoned": {given: func(s scene) { s.State.Nodes["a"] = cordonedFor(fixture.Yesterday, at.Add(time.Hour)) }, want: "x to a"},
		"home rebooted after the last look": {given: func(s scene) {
			s.State.Nodes["a"] = cordonedFor(fixture.Yesterday, at.Add(time.Hour))
			s.State.Nodes["a"].Troubles[0].Cause = health.Rebooted
		}, want: "x PinnedByHand"},
		"failback run x": {given: func(scene) {}, request: state.Request{VMs: []state.Target{{Name: "x"}}}, want: "x to a"},
		"set-home since": {given: func(s scene) { returns.OweNewHomes(s.State, home.Away(s.Snapshot), fixture.Noon) }, want: "x to a"},
	} {
		s, m := newScene(vm()), fixture.Migrated("m", "x", at)
		m.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "b"}
		s.Add(m)
		tc.given(s)
		assert.Equal(t, []string{tc.want}, lines(s.Snapshot, plan.Options{Request: tc.request}), name)
	}
}

func TestAVMIsNotTakenBackBeforeTheRecordHasJudgedAPersonsMove(t *testing.T) {
	s, m := remembering(vm().Home(), "b"), fixture.Migrated("m", "x", fixture.Noon.Add(time.Second))
	m.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{SourceNode: "a", TargetNode: "b"}
	s.Add(m)
	assert.Equal(t, []string{"x Busy"}, lines(s, plan.Options{}))
}

func TestAHomeWhereTheGuestWouldHangIsStoredForSteering(t *testing.T) {
	s := remembering(vm().Home(), "b")
	unfit := func() []state.Key { return plan.Unfit(s, fixture.Noon, report.TakeSurvey(s, fixture.Noon).Away) }
	assert.Empty(t, unfit())
	s.Nodes["b"].Labels[virtv1.HostModelCPULabel+"Rare"] = "true"
	maps.DeleteFunc(s.Nodes["a"].Labels, func(key, _ string) bool { return home.Unjudged(key) })
	assert.Equal(t, slices.Collect(maps.Keys(s.Homes.VMs)), unfit())
	s.State.Unfit = unfit()
	clear(s.VMIs)
	assert.Len(t, unfit(), 1, "it is stopped")
}

func TestABareVMIThatCannotMigrateHasNoNextPodToJudge(t *testing.T) {
	s := remembering(fixture.VMI("x").Home().Bridged(), "b")
	assert.Empty(t, plan.Unfit(s, fixture.Noon, report.TakeSurvey(s, fixture.Noon).Away))
}
