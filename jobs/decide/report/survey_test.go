package report_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	batchv1 "k8s.io/api/batch/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestSurvey(t *testing.T) {
	returned := func(s *snapshot.Snapshot) { s.State.Nodes["a"] = &state.Node{Pending: &state.Return{}} }
	for name, tc := range map[string]struct {
		guest   *fixture.Guest
		mode    string
		given   func(*snapshot.Snapshot)
		reason  plan.Reason
		verdict report.Verdict
	}{
		"pending":                   {fixture.VM("x"), "active", returned, plan.Queued, report.Proceed},
		"not pending":               {fixture.VM("x"), "active", func(*snapshot.Snapshot) {}, plan.NoReturnOwed, report.NothingToDo},
		"another home has returned": {fixture.VM("x").Home("c"), "active", returned, plan.NoReturnOwed, report.NothingToDo},
		"paused":                    {fixture.VM("x"), "paused", returned, plan.Paused, report.Proceed},
		"report":                    {fixture.VM("x"), "report", returned, plan.ReportOnly, report.Proceed},
		"bad settings":              {fixture.VM("x"), "typo", returned, plan.Stopped, report.Proceed},
		"too big":                   {fixture.VM("x").Memory("64Gi"), "active", returned, plan.NoRoomAtHome, report.Insufficient},
		"it waits for consent":      {fixture.VM("x").Bridged(), "active", returned, plan.NeedsRestart, report.Wait},
		"it has opted out":          {fixture.VM("x").Annotate(names.Method, "never"), "active", returned, plan.OptedOut, report.NothingToDo},
		"paused, with no return":    {fixture.VM("x"), "paused", func(*snapshot.Snapshot) {}, plan.Paused, report.NothingToDo},
		"report, with no return":    {fixture.VM("x"), "report", func(*snapshot.Snapshot) {}, plan.ReportOnly, report.NothingToDo},
		"during a manual run": {fixture.VM("x"), "active", func(s *snapshot.Snapshot) {
			s.Job.Job = &batchv1.Job{Status: batchv1.JobStatus{Ready: new(int32(1))}}
		}, plan.Queued, report.NothingToDo},
		"refused long ago": {fixture.VM("x"), "active", func(s *snapshot.Snapshot) {
			s.State.NoteRefusal(state.HistoryID{Key: state.KeyOf(names.KindVMI, fixture.Namespace, "x"), Owner: s.VMs[snapshot.Name{Namespace: fixture.Namespace, Name: "x"}].UID}, "no", fixture.Yesterday)
		}, plan.NoReturnOwed, report.NothingToDo},
		"boot-watch is dead": {fixture.VM("x"), "active", func(s *snapshot.Snapshot) {
			returned(s)
			s.State.SucceededAt = fixture.Yesterday
		}, plan.Stopped, report.Proceed},
		"the workloads were not read": {fixture.VM("x").Annotate(names.Method, "never"), "active", func(s *snapshot.Snapshot) {
			returned(s)
			s.Parts.Workloads = snapshot.Part{}
		}, plan.OptedOut, report.Wait},
		"a closed gate": {fixture.VM("x"), "active", func(s *snapshot.Snapshot) {
			returned(s)
			s.State.Nodes["a"].ReturnedAt = fixture.Noon
		}, plan.HomeNotReady, report.Wait},
	} {
		s := fixture.Site(tc.guest.Away("b").Objects()...)
		s.Add(fixture.Config("mode", tc.mode))
		tc.given(s)
		survey := report.TakeSurvey(s, fixture.Noon)
		assert.Equal(t, string(tc.reason)+"=1", plan.Summary(survey.Away), name)
		assert.Equal(t, tc.verdict, survey.Preflight("a").Verdict, name)
	}
}
