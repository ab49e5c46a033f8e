package report_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/test/fixture"
)

func TestWhatWaitGoesBy(t *testing.T) {
	began := fixture.Noon.Add(-time.Minute)
	db, cam := fixture.VM("db").Home().Away("b"), fixture.VM("cam").Home("c").Bridged().Away("b")
	s := fixture.Site(slices.Concat(db.Objects(), cam.Objects())...)
	fixture.Remember(s, db, "a")
	outlook := func(node string) string {
		o := report.OutlookOf(s, report.Awaited{Node: node}, began, fixture.Noon)
		return fmt.Sprint(plan.Summary(o.Coming), "|", plan.Summary(o.Staying), "|", o.Settled())
	}
	assert.Equal(t, "NoReturnOwed=1||false", outlook("a"), "boot-watch has yet to look")
	assert.Equal(t, "|NeedsRestart=1|true", outlook("c"))

	s.State.ObservedAt, s.State.SucceededAt = fixture.Noon, fixture.Noon
	assert.Equal(t, "|NeedsRestart=1 NoReturnOwed=1|true", outlook(""))
	s.Placements = []snapshot.Placement{{Node: "b", Undecided: true}}
	assert.Equal(t, "|NoReturnOwed=1|false", outlook("a"), "the record lags")

	s.Placements, s.State.Nodes["a"] = nil, &state.Node{Pending: &state.Return{}}
	assert.Equal(t, "Queued=1||false", outlook("a"))
	s.WebhookDown = true
	assert.Contains(t, report.OutlookOf(s, report.Awaited{Node: "c"}, began, fixture.Noon).Unsettled[0], "no replica")
	s.WebhookDown, s.Nodes["a"].Spec.Taints = false, []corev1.Taint{{Key: "repair", Effect: corev1.TaintEffectNoSchedule}}
	assert.Equal(t, "|HomeUnsuitable=1|true", outlook("a"), "someone must remove the taint")
	pending := s.State.Nodes["a"]
	delete(s.State.Nodes, "a")
	assert.Equal(t, "|HomeUnsuitable=1|true", outlook("a"), "nothing will move it")
	name := snapshot.Name{Namespace: fixture.Namespace, Name: "db"}
	s.State.Nodes["a"], s.VMIs[name].Status.Phase = pending, virtv1.Succeeded
	assert.Equal(t, "NotRunning=1||false", outlook("a"), "it is about to start again")
	s.VMs[name].Spec.RunStrategy = new(virtv1.RunStrategyManual)
	assert.Equal(t, "|NotRunning=1|true", outlook("a"))
	clear(s.VMIs)
	s.State.InFlight = []state.Move{{Trip: state.Trip{To: "a", Method: state.Restart}}}
	assert.Equal(t, "||false", outlook("a"), "a guest is between two VMIs")
}

func TestAVMSaysWhenAndWhyItLeft(t *testing.T) {
	db, web := fixture.VM("db").Home().Away("b"), fixture.VM("web").Away("b")
	evacuation := fixture.Migrated("m", "web", fixture.Noon.Add(-time.Hour))
	evacuation.Annotations = map[string]string{virtv1.EvacuationMigrationAnnotation: "a"}
	s := fixture.Site(slices.Concat(db.Objects(), web.Objects(), []metav1.Object{evacuation})...)
	fixture.Remember(s, db, "a")
	var said []string
	for _, row := range report.TakeSurvey(s, fixture.Noon).Away {
		said = append(said, text.Time(row.Since)+" "+row.Cause)
	}
	assert.Equal(t, []string{"2030-01-15T12:00:00Z node a was drained", "2030-01-15T11:00:00Z it was evacuated from node a"}, said)
}

func TestARemedySaysWhenARunWouldComeTooEarly(t *testing.T) {
	s := fixture.Site(fixture.VM("cam").Bridged().Away("b").Objects()...)
	assert.Regexp(t, "^Allow one restart", report.TakeSurvey(s, fixture.Noon).Away[0].Remedy)
	s.Nodes["a"].Spec.Unschedulable = true
	assert.Regexp(t, "^First wait for gate Cordoned of node a to open. Allow one restart", report.TakeSurvey(s, fixture.Noon).Away[0].Remedy)
}

func TestAWaitForOneVMAndInReportMode(t *testing.T) {
	db, cam := fixture.VM("db").Away("b"), fixture.VM("cam").Bridged().Away("b")
	s := fixture.Site(slices.Concat(db.Objects(), cam.Objects())...)
	s.Placements = home.Placements(s)
	s.Settings.Events, s.State.SucceededAt, s.State.Nodes["a"] = []config.Event{config.Boot}, fixture.Noon, &state.Node{Pending: &state.Return{}}
	outlook := func(vms ...string) report.Outlook {
		places, err := s.Pick(fixture.Namespace, vms)
		require.NoError(t, err)
		return report.OutlookOf(s, report.Awaited{VMs: places}, fixture.Noon, fixture.Noon)
	}
	assert.False(t, outlook("db").Settled())
	assert.True(t, outlook("cam").Settled(), "db is none of its business")
	require.ErrorContains(t, outlook("cam").Disappointment(true), "will not come home by itself")
	require.NoError(t, outlook().Disappointment(false))
	s.Settings.Mode = config.Report
	assert.ErrorContains(t, outlook().Disappointment(false), "mode is report")
}
