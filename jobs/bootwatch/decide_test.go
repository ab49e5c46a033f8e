package bootwatch

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
	"vmfailback.io/failback/test/fixture"
)

func owedSite(guest *fixture.Guest, settings ...string) *snapshot.Snapshot {
	s := fixture.Site(append(guest.Away("b").Objects(), fixture.Config(settings...))...)
	s.State.Nodes["a"] = &state.Node{Owed: &state.Owed{Since: fixture.Yesterday, Spent: time.Hour}}
	return s
}

func decideFor(s *snapshot.Snapshot, job *batchv1.Job) decision {
	return decide(s, plan.TakeSurvey(s, fixture.Noon), expected(s), job)
}

func TestDecide(t *testing.T) {
	fits, tooBig, home := fixture.VM("x"), fixture.VM("x").Memory("64Gi"), fixture.VM("x").Home("b")
	inFlight := owedSite(home)
	inFlight.State.InFlight = []state.Move{{Trip: state.Trip{To: "a"}}}
	stock := strings.ReplaceAll(config.BuiltinPolicy, names.PluginFailback, "PodLifeTime")
	ran := func(end batchv1.JobConditionType, ago time.Duration) *batchv1.Job {
		return &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(fixture.Noon.Add(-ago)), Annotations: map[string]string{names.ServesReturnsOf: "a"}},
			Status:     batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: end, Status: corev1.ConditionTrue}}},
		}
	}
	for name, tc := range map[string]struct {
		s     *snapshot.Snapshot
		job   *batchv1.Job
		start state.Trigger
		ends  bool
	}{
		"a VM can move":                  {s: owedSite(fits), start: state.Return},
		"nothing to move":                {s: owedSite(home), ends: true},
		"no room":                        {s: owedSite(tooBig)},
		"no room for too long":           {s: owedSite(tooBig, "retryFor", "1h"), ends: true},
		"a last chance is taken":         {s: owedSite(fits, "retryFor", "1h"), start: state.Return},
		"report":                         {s: owedSite(fits, "mode", "report")},
		"paused":                         {s: owedSite(fits, "mode", "paused", "retryFor", "1h")},
		"a dead run left a move":         {s: inFlight, start: state.FollowUp},
		"an own policy always runs":      {s: owedSite(home, config.KeyPolicy, config.BuiltinPolicy), start: state.Return},
		"but only once":                  {s: owedSite(fits, config.KeyPolicy, stock), job: ran(batchv1.JobComplete, time.Hour), ends: true},
		"a failed one rests":             {s: owedSite(fits, config.KeyPolicy, stock), job: ran(batchv1.JobFailureTarget, time.Minute)},
		"and runs again":                 {s: owedSite(fits, config.KeyPolicy, stock), job: ran(batchv1.JobFailed, time.Hour), start: state.Return},
		"with our plugin, it stays owed": {s: owedSite(tooBig, config.KeyPolicy, config.BuiltinPolicy), job: ran(batchv1.JobComplete, time.Hour)},
		"until the VM can move":          {s: owedSite(fits, config.KeyPolicy, config.BuiltinPolicy), job: ran(batchv1.JobComplete, time.Hour), start: state.Return},
		"and is home":                    {s: owedSite(home, config.KeyPolicy, config.BuiltinPolicy), job: ran(batchv1.JobComplete, 0), ends: true},
	} {
		d := decideFor(tc.s, tc.job)
		assert.Equal(t, tc.start, d.start, name)
		assert.Equal(t, tc.ends, d.verdicts["a"].ends, name)
	}
}

func TestTheLeadIsNamedOnlyIfNoOtherVMCanBarIt(t *testing.T) {
	s := owedSite(fixture.VM("x"))
	assert.Equal(t, "x", trigger.ParseLead(decideFor(s, nil).lead.String()).VMI.Name)
	s.FarReaching = true
	assert.Zero(t, decideFor(s, nil).lead)

	s = owedSite(fixture.VM("x"))
	s.Add(fixture.VM("unstamped").RunningOn("b", fixture.Yesterday).Objects()...)
	assert.Zero(t, decideFor(s, nil).lead)
}

func TestOnlyAMigrationThatNeedsNoOtherPodLeads(t *testing.T) {
	spread := fixture.VM("x")
	spread.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule},
	}
	for name, guest := range map[string]*fixture.Guest{"a restart": fixture.VM("x").Bridged(), "a hard spread": spread} {
		d := decideFor(owedSite(guest, "method", "migrate-or-restart"), nil)
		assert.Equal(t, state.Return, d.start, name)
		assert.Zero(t, d.lead, name)
	}
}

func TestNobodyWaitsForATieBreaker(t *testing.T) {
	s := owedSite(fixture.VM("x"))
	s.State.Backfill = state.Backfill{DueAt: fixture.Noon.Add(time.Minute), Scope: scopeDigest(s)}
	assert.False(t, idle(s))
	s.Nodes["a"].Spec.Unschedulable = true
	assert.True(t, idle(s))
}

func TestAVerdictNeverEndsALaterReturn(t *testing.T) {
	s, stored := owedSite(fixture.VM("x").Home("b")), state.New()
	stored.Nodes["a"] = &state.Node{Owed: &state.Owed{Since: fixture.Noon}}
	assert.Empty(t, settle(stored, s, decideFor(s, nil)))
	assert.NotNil(t, stored.Nodes["a"].Owed)
}
