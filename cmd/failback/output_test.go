package main

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func assertGolden(t *testing.T, name, got string) {
	t.Helper()
	if *update {
		require.NoError(t, os.WriteFile("testdata/"+name, []byte(got), 0o600))
	}
	want, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	assert.Equal(t, string(want), got, name)
}

// morningAfter is a site where node a was drained, and is back. db is home again, web is next, and cam cannot migrate.
func morningAfter() *snapshot.Snapshot {
	db, web, cam := fixture.VM("db").Home().Away("a"), fixture.VM("web").Home().Away("b"), fixture.VM("cam").Home().Bridged().Away("c")
	s := fixture.Site(slices.Concat(db.Objects(), web.Objects(), cam.Objects())...)
	s.Add(fixture.Config(config.KeyEvents, "boot,ready,uncordon", "timeZone", "Europe/Berlin"))
	for _, guest := range []fixture.Running{db, web, cam} {
		fixture.Remember(s, guest, "a")
	}
	s.TakenAt = fixture.Noon.Add(20 * time.Minute)
	back, started := s.TakenAt.Add(-5*time.Minute), s.TakenAt.Add(-2*time.Minute)
	s.State.SucceededAt, s.State.Nodes["a"] = s.TakenAt.Add(-12*time.Second), &state.Node{Pending: &state.Return{Events: []config.Event{config.Boot}, Since: back}}
	s.Job.Job = &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: "job", CreationTimestamp: metav1.NewTime(started)}, Status: batchv1.JobStatus{Ready: new(int32(1))}}
	trip := state.Trip{Namespace: fixture.Namespace, Name: "db", From: "b", To: "a", Method: state.Migrate}
	s.State.Runs = []state.Run{{
		Identity: names.Identity{Name: "failback-descheduler-m4x9q"}, JobUID: "old", Trigger: state.TriggerManual, Mode: config.Active,
		StartedAt: fixture.Yesterday, FinishedAt: fixture.Yesterday.Add(34 * time.Second), Moved: 1,
		Request: state.Request{Namespace: fixture.Namespace, VMs: []state.Target{{Name: "cam"}}, AllowRestart: true},
	}, {
		Identity: names.Identity{Name: "failback-descheduler-x7k2p"}, JobUID: "job", Trigger: state.TriggerReturn, Mode: config.Active, StartedAt: started,
		Returned: []string{"a"}, Moved: 1, Skipped: 1, Skips: []state.Skip{{Namespace: fixture.Namespace, Name: "cam", Reason: string(plan.NeedsRestart)}},
		Outcomes: []state.Outcome{{Trip: trip, Result: state.Succeeded, StartedAt: started, EndedAt: started.Add(41 * time.Second)}},
	}}
	s.Placements = home.Placements(s)
	return s
}

func TestWhatTheCommandsPrint(t *testing.T) {
	s := morningAfter()
	for golden, show := range map[string]func(*app) error{
		"status.txt":       func(a *app) error { return a.showStatus(s, statusFlags{}, nil) },
		"status.json":      func(a *app) error { return a.showStatus(s, statusFlags{format: outputJSON}, []string{"cam"}) },
		"status-cam.txt":   func(a *app) error { return a.showStatus(s, statusFlags{}, []string{"cam"}) },
		"status-db.txt":    func(a *app) error { return a.showStatus(s, statusFlags{}, []string{"vm/db"}) },
		"status-homes.txt": func(a *app) error { return a.showStatus(s, statusFlags{homes: true}, nil) },
		"history.txt":      func(a *app) error { return a.showHistory(s, outputTable, nil) },
		"history-run.txt":  func(a *app) error { return a.showHistory(s, outputTable, []string{"failback-descheduler-x7k2p"}) },
	} {
		var out strings.Builder
		a := &app{out: &out}
		a.overrides.Context.Namespace = fixture.Namespace
		require.NoError(t, show(a), golden)
		assertGolden(t, golden, out.String())
	}

	var watched, waited strings.Builder
	newScreen(&watched).show(statusLines(report.StatusOf(s, s.TakenAt), s))
	assertGolden(t, "status-watch.txt", watched.String())
	assert.Error(t, (&app{out: &waited}).endWait(s, report.OutlookOf(s, report.Awaited{Node: "a"}, s.TakenAt, s.TakenAt), waitFlags{timeout: time.Hour}))
	assertGolden(t, "wait.txt", waited.String())
}

func TestTheManualShowsRealOutput(t *testing.T) {
	for golden, name := range map[string]string{"status.txt": "../README.md", "status-cam.txt": "commands.md", "history.txt": "commands.md", "plan-drain.txt": "patching.md"} {
		want, err := os.ReadFile("testdata/" + golden)
		require.NoError(t, err)
		assert.Contains(t, page(t, name), "\n"+string(want)+"```", golden)
	}
}

func TestProgressRedrawsOnATerminalAndIsPlainInAPipe(t *testing.T) {
	for golden, size := range map[string]func() (int, int){"run-pipe.txt": nil, "run-terminal.txt": func() (int, int) { return 80, 24 }} {
		var out strings.Builder
		s := morningAfter()
		p := &progress{screen: &screen{out: &out, size: size}, job: s.Job.Job}
		trip := state.Trip{Namespace: fixture.Namespace, Name: "web", From: "b", To: "a", Method: state.Migrate}
		s.State.InFlight = []state.Move{{Trip: trip, StartedAt: s.TakenAt}}
		p.draw(s.State, s.TakenAt)
		p.draw(s.State, s.TakenAt.Add(time.Second))
		s.State.End(s.State.Runs[1], s.State.InFlight[0], state.Outcome{Trip: trip, Result: state.Succeeded}, s.TakenAt)
		p.draw(s.State, s.TakenAt)
		assertGolden(t, golden, strings.ReplaceAll(out.String(), "\x1b", "^["))
	}
}

func TestUsersTextStaysShortAndPlain(t *testing.T) {
	s := morningAfter()
	held := fixture.Node("a", fixture.Yesterday)
	held.Annotations = map[string]string{names.Hold: "one\ntwo\x1b[2J\u0085\u202e" + strings.Repeat("x", 5000)}
	held.Status.Conditions[0].Message = "\x7f\u009b"
	s.Add(held)
	for _, format := range []output{outputTable, outputJSON, outputYAML} {
		var out strings.Builder
		require.NoError(t, (&app{out: &out}).showStatus(s, statusFlags{format: format}, nil))
		assert.Contains(t, strings.Join(strings.Fields(out.String()), " "), "one two [2J xxx")
		assert.NotContains(t, out.String(), strings.Repeat("x", 200))
	}
	var file bytes.Buffer
	require.NoError(t, dump.WriteYAML(&file, s))
	_, _, err := dump.Read(&file)
	assert.NoError(t, err)
}

func TestARunByNameFailsUnlessTheVMIsHome(t *testing.T) {
	s := morningAfter()
	named := func(name string) state.Request {
		return state.Request{Namespace: fixture.Namespace, VMs: []state.Target{{Name: name}}, Selector: "no=match", Node: "b"}
	}
	assert.NoError(t, report.StillAway(s, named("db")))
	assert.ErrorContains(t, report.StillAway(s, named("cam")), "NeedsRestart")
	assert.ErrorContains(t, report.StillAway(s, named("stopped")), "it is not running")
	s.Settings.Mode = config.Report
	assert.ErrorContains(t, report.StillAway(s, named("web")), "because mode is report")
	s.Nodes["a"].Status.Conditions = nil
	assert.ErrorContains(t, report.StillAway(s, named("db")), "it is not running", "it is down with its home")
}

func TestStatusTakesAVMOrANode(t *testing.T) {
	var out strings.Builder
	a := &app{out: &out}
	a.overrides.Context.Namespace = fixture.Namespace
	require.NoError(t, a.showStatus(morningAfter(), statusFlags{node: "b"}, nil))
	assert.Contains(t, out.String(), "web")
	assert.NotContains(t, out.String(), "cam")
	assert.ErrorContains(t, a.showStatus(morningAfter(), statusFlags{node: "b"}, []string{"cam"}), "not both")
}
