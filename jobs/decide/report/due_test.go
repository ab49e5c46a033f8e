package report_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestWhichVMsAreDue(t *testing.T) {
	type change = func(*snapshot.Snapshot)
	returned := func(s *snapshot.Snapshot) { s.State.Nodes["a"] = &state.Node{Pending: &state.Return{}} }
	settling := func(s *snapshot.Snapshot) {
		returned(s)
		s.State.Nodes["a"].ReturnedAt = fixture.Noon
	}
	cordonedFor := func(d time.Duration) change {
		return func(s *snapshot.Snapshot) {
			s.Nodes["a"].Spec.Unschedulable = true
			s.State.Nodes["a"] = &state.Node{Account: health.Account{Troubles: []health.Period{{Cause: health.Drained, From: fixture.Noon.Add(-d)}}}}
		}
	}
	leaving := func(by time.Time) change {
		pod := fixture.Pod("leaving", "a", "40Gi")
		pod.DeletionTimestamp = new(metav1.NewTime(by))
		return func(s *snapshot.Snapshot) { s.Add(pod) }
	}
	down := func(s *snapshot.Snapshot) { s.Nodes["a"].Status.Conditions = nil }
	for name, c := range map[string]struct {
		guest *fixture.Guest
		given []change
		due   int
	}{
		"it is queued":                {fixture.VM("x"), []change{returned}, 1},
		"home is settling":            {fixture.VM("x"), []change{settling}, 1},
		"home is being patched":       {fixture.VM("x"), []change{cordonedFor(time.Minute), down}, 1},
		"home has long been cordoned": {fixture.VM("x"), []change{cordonedFor(2 * time.Hour)}, 0},
		"a gate has long been broken": {fixture.VM("x"), []change{returned, func(s *snapshot.Snapshot) {
			s.Nodes["a"].Status.Conditions = append(s.Nodes["a"].Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
		}}, 0},
		"a pod is stuck in Terminating":       {fixture.VM("x").Memory("30Gi"), []change{returned, leaving(fixture.Yesterday)}, 0},
		"home is down":                        {fixture.VM("x"), []change{returned, down}, 0},
		"nothing has triggered it":            {fixture.VM("x"), nil, 0},
		"a gate hides a lack of room":         {fixture.VM("x").Memory("64Gi"), []change{settling}, 0},
		"it needs consent":                    {fixture.VM("x").Bridged(), []change{settling}, 0},
		"home is held":                        {fixture.VM("x"), []change{returned, func(s *snapshot.Snapshot) { s.Nodes["a"].Annotations = map[string]string{names.Hold: ""} }}, 0},
		"a gate hides a cooldown":             {fixture.VM("x"), []change{settling, func(s *snapshot.Snapshot) { s.Add(fixture.Migrated("m", "x", fixture.Noon.Add(time.Second))) }}, 0},
		"failback is paused":                  {fixture.VM("x"), []change{settling, func(s *snapshot.Snapshot) { s.Settings.Mode = config.Paused }}, 0},
		"boot-watch is dead":                  {fixture.VM("x"), []change{settling, func(s *snapshot.Snapshot) { s.State.SucceededAt = fixture.Yesterday }}, 0},
		"a pod that is leaving is in the way": {fixture.VM("x").Memory("30Gi"), []change{returned, leaving(fixture.Noon)}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := fixture.Site(append(c.guest.Away("b").Objects(), fixture.Config(config.KeyEvents, "boot,uncordon"))...)
			for _, edit := range c.given {
				edit(s)
			}
			survey := report.TakeSurvey(s, fixture.Noon)
			assert.Len(t, survey.Due("b"), c.due)
			assert.Empty(t, survey.Due("a"), "a node's own VMs never hold its drain")
			survey.Count(&s.State.Counts)
			assert.Equal(t, c.due, s.State.Counts.Due.At(fixture.Noon.Add(3*time.Minute)))
			assert.Zero(t, s.State.Counts.Due.At(fixture.Noon.Add(5*time.Minute)), "the count expires")
		})
	}
}
