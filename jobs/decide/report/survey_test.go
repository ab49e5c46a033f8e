package report_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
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
		"it never will":             {fixture.VM("x").Bridged(), "active", returned, plan.NeedsRestart, report.NothingToDo},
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
