package returns

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func returnedSite(guest *fixture.Guest, settings ...string) *snapshot.Snapshot {
	s := fixture.Site(append(guest.Away("b").Objects(), fixture.Config(settings...))...)
	s.State.Nodes["a"] = &state.Node{Pending: &state.Return{Since: fixture.Yesterday, Spent: time.Hour}}
	return s
}

func decideFor(s *snapshot.Snapshot, job *batchv1.Job) decision {
	s.Job.Job = job
	return decide(s, report.TakeSurvey(s, fixture.Noon), waitedFor(s))
}

func TestDecide(t *testing.T) {
	fits, tooBig, home := fixture.VM("x"), fixture.VM("x").Memory("64Gi"), fixture.VM("x").Home("b")
	inFlight := returnedSite(home)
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
		"a VM can move":                     {s: returnedSite(fits), start: state.TriggerReturn},
		"nothing to move":                   {s: returnedSite(home), ends: true},
		"no room":                           {s: returnedSite(tooBig)},
		"no room for too long":              {s: returnedSite(tooBig, "retryFor", "1h"), ends: true},
		"a last chance is taken":            {s: returnedSite(fits, "retryFor", "1h"), start: state.TriggerReturn},
		"report":                            {s: returnedSite(fits, "mode", "report")},
		"paused":                            {s: returnedSite(fits, "mode", "paused", "retryFor", "1h")},
		"a dead run left a move":            {s: inFlight, start: state.TriggerFollowUp},
		"an own policy always runs":         {s: returnedSite(home, config.KeyPolicy, config.BuiltinPolicy), start: state.TriggerReturn},
		"but only once":                     {s: returnedSite(fits, config.KeyPolicy, stock), job: ran(batchv1.JobComplete, time.Hour), ends: true},
		"a failed one rests":                {s: returnedSite(fits, config.KeyPolicy, stock), job: ran(batchv1.JobFailureTarget, time.Minute)},
		"and runs again":                    {s: returnedSite(fits, config.KeyPolicy, stock), job: ran(batchv1.JobFailed, time.Hour), start: state.TriggerReturn},
		"with our plugin, it stays pending": {s: returnedSite(tooBig, config.KeyPolicy, config.BuiltinPolicy), job: ran(batchv1.JobComplete, time.Hour)},
		"until the VM can move":             {s: returnedSite(fits, config.KeyPolicy, config.BuiltinPolicy), job: ran(batchv1.JobComplete, time.Hour), start: state.TriggerReturn},
		"and is home":                       {s: returnedSite(home, config.KeyPolicy, config.BuiltinPolicy), job: ran(batchv1.JobComplete, 0), ends: true},
	} {
		d := decideFor(tc.s, tc.job)
		assert.Equal(t, tc.start, d.start, name)
		assert.Equal(t, tc.ends, d.verdicts["a"].ends, name)
	}
}

func TestNobodyWaitsForATieBreaker(t *testing.T) {
	s := returnedSite(fixture.VM("x"))
	s.State.Backfill = state.Backfill{DueAt: fixture.Noon.Add(time.Minute), Scope: scopeDigest(s)}
	assert.False(t, idle(s))
	s.Nodes["a"].Spec.Unschedulable = true
	assert.True(t, idle(s))
}

func TestAVerdictNeverEndsALaterReturn(t *testing.T) {
	s, stored := returnedSite(fixture.VM("x").Home("b")), state.New()
	stored.Nodes["a"] = &state.Node{Pending: &state.Return{Since: fixture.Noon}}
	assert.Empty(t, applyVerdicts(stored, s, decideFor(s, nil)))
	assert.NotNil(t, stored.Nodes["a"].Pending)
}
