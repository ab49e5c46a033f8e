package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func avoiding(app string) func(*spec) {
	return func(s *spec) { s.Affinity.PodAntiAffinity = fixture.Avoid(app, hostname) }
}

func attractedTo(app, key string) func(*spec) {
	return func(s *spec) {
		s.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{fixture.Near(app, key)}}
	}
}

func spreadingOthers(rule corev1.UnsatisfiableConstraintAction) func(*spec) {
	return func(s *spec) {
		s.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: hostname, WhenUnsatisfiable: rule, LabelSelector: fixture.Near("other", "").LabelSelector,
		}}
	}
}

func TestAMoveInFlightBarsWhatItBarredWhenItWasPlanned(t *testing.T) {
	onePort := func(s *snapshot.Snapshot) {
		for _, pod := range s.Pods {
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
		}
	}
	for name, tc := range map[string]struct {
		p, q  *fixture.Guest
		given func(*snapshot.Snapshot)
	}{
		"room":                  {p: fixture.VM("p").Memory("40Gi"), q: fixture.VM("q").Memory("40Gi")},
		"its anti-affinity":     {p: fixture.VM("p").With(avoiding("q")), q: fixture.VM("q")},
		"the other's":           {p: fixture.VM("p"), q: fixture.VM("q").With(avoiding("p"))},
		"a host port they need": {p: fixture.VM("p"), q: fixture.VM("q"), given: onePort},
	} {
		s := siteWith(tc.p, tc.q)
		if tc.given != nil {
			tc.given(s)
		}
		before := plan.Make(s, fixture.Noon, plan.Options{})
		require.Len(t, before.Skips, 1, name)
		s.State.InFlight = []state.Move{{Trip: before.Moves[0].Trip, Footprint: before.Moves[0].Footprint}}
		after := plan.Make(s, fixture.Noon, plan.Options{Only: before.Skips[0].Workload})
		require.Len(t, after.Skips, 1, name)
		assert.Equal(t, before.Skips[0].Message, after.Skips[0].Message, name)
	}
}

func TestAMoveGoesAloneIfOthersCouldChangeWhereItLands(t *testing.T) {
	for name, tc := range map[string]struct {
		rule               func(*spec)
		migration, restart bool
	}{
		"no rule":       {func(*spec) {}, false, false},
		"anti-affinity": {avoiding("other"), false, true},
		"soft spread":   {spreadingOthers(corev1.ScheduleAnyway), false, true},
		"hard spread":   {spreadingOthers(corev1.DoNotSchedule), true, true},
		"affinity":      {attractedTo("x", corev1.LabelOSStable), true, true},
	} {
		for guest, alone := range map[*fixture.Guest]bool{vm(): tc.migration, restartable(): tc.restart} {
			moves := plan.Make(siteWith(guest.With(tc.rule)), fixture.Noon, plan.Options{}).Moves
			require.Len(t, moves, 1, name)
			assert.Equal(t, alone, moves[0].Footprint.Alone, "%s, %s", name, moves[0].Method)
		}
	}
}

func TestOnlyItsOwnReplacementStandsForAMoveInFlight(t *testing.T) {
	for arrival, fits := range map[string]bool{"web": true, "web2": false} {
		s := siteWith(fixture.VM("x").Memory("30Gi"))
		s.Add(fixture.VMIRS(arrival).Stamped().RunningOn("a", fixture.Noon).Objects()...)
		s.State.InFlight = []state.Move{{
			Trip: state.Trip{Namespace: fixture.Namespace, Name: "web-b", To: "a", Method: state.Restart}, Kind: names.KindVMI, Selector: "app=web",
			Subject: corev1.ObjectReference{Name: "web", UID: "uid-" + names.KindVMIRS + "-web"}, StartedAt: fixture.Noon,
			Footprint: state.Footprint{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("40Gi")}},
		}}
		assert.Equal(t, fits, len(plan.Make(s, fixture.Noon, plan.Options{}).Moves) == 1, arrival)
	}
}

func TestAMigrationsTargetPodStandsForItsMove(t *testing.T) {
	for namespace, fits := range map[string]bool{fixture.Namespace: true, "other": false} {
		s := siteWith(fixture.VM("x").Memory("30Gi"))
		s.Add(fixture.VM("web").In(namespace).Stamped().RunningOn("a", fixture.Noon).Pod)
		s.State.InFlight = []state.Move{{
			Trip:      state.Trip{Namespace: fixture.Namespace, Name: "web", To: "a", Method: state.Migrate},
			Footprint: state.Footprint{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("40Gi")}},
		}}
		assert.Equal(t, fits, len(plan.Make(s, fixture.Noon, plan.Options{}).Moves) == 1, namespace)
	}
}
