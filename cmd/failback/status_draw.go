package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

func (f statusFlags) draw(t *table, st report.Status, s *snapshot.Snapshot) {
	t.zone = s.Settings.TimeZone
	drawTroubles(t, st)
	switch {
	case len(st.VMs) > 0:
		for _, story := range st.VMs {
			drawStory(t, story, s)
		}
		for _, dead := range st.DeadNodes {
			t.line("It is down with its node. " + dead.Remedy)
		}
	case f.homes:
		drawHomes(t, st.Homes)
	default:
		drawStatus(t, st, s)
	}
}

func drawTroubles(t *table, st report.Status) {
	if st.Problem != "" {
		t.line("STOPPED: " + st.Problem)
	}
	if pause := st.Pause; !pause.At.IsZero() {
		t.line("Paused at " + text.Time(pause.At) + endOf(pause) + byWhom(pause.By) + text.Because(pause.Reason) + ".")
	}
	if st.HomesProblem != "" {
		t.line("Homes: " + st.HomesProblem)
	}
	if st.JobFailing != "" {
		t.line(string(plan.JobFailing) + ": " + st.JobFailing)
	}
	for _, down := range st.RestartsHalted {
		t.line(string(plan.RestartsHalted) + ": " + down)
	}
}

// nextSteps words the verdicts.
var nextSteps = map[report.Verdict]string{report.Proceed: "move VMs", report.Wait: "wait", report.Insufficient: "wait for room", report.NothingToDo: "nothing"}

func drawStatus(t *table, st report.Status, s *snapshot.Snapshot) {
	if s.SettingsErr == nil {
		t.line(fmt.Sprintf("Mode: %s. Acts on: %s. Nodes last looked at: %s.", st.Mode, cmp.Or(joined(st.Events), "nothing"), ago(st.LastBootWatch, s.TakenAt)))
	}
	t.line("")
	t.row("NODE", "GATES", "CAME BACK", "NEXT", "MESSAGE")
	for _, node := range st.Nodes {
		var returned, next string
		if node.Pending != nil {
			returned, next = fmt.Sprintf("%s (%s)", ago(node.Pending.Since, s.TakenAt), joined(node.Pending.Events)), nextSteps[node.Pending.Verdict]
		}
		t.row(node.Name, cmp.Or(string(node.Gate.Name), "open"), returned, next, node.Gate.Message)
	}
	t.line("")
	if len(st.Away) == 0 && st.Unseen == (report.Unseen{}) && st.HomesProblem == "" {
		t.line(nobodyAway(s))
	}
	if st.NoHome > 0 {
		t.line(fmt.Sprintf("VMs with no home, which are never moved: %d. `failback status --homes` lists them.", st.NoHome))
	}
	for _, dead := range st.DeadNodes {
		t.line(fmt.Sprintf("VMs that are down with node %s: %s.", dead.Node, strings.Join(dead.VMs, ", ")))
		t.line(dead.Remedy)
	}
	drawAway(t, st.Away, s.TakenAt)
}

func drawAway(t *table, rows []plan.Skip, now time.Time) {
	if len(rows) == 0 {
		return
	}
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "LEFT", "CAUSE", "REASON", "MESSAGE")
	for _, row := range rows {
		t.row(row.Namespace, row.Name, row.Node, row.Home, ago(row.Since, now), row.Cause, string(row.Reason), row.Message)
	}
	drawRemedies(t, rows)
}

func drawHomes(t *table, places []snapshot.Placement) {
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "SOURCE")
	for _, place := range places {
		t.row(place.Namespace, place.Name, place.Node, place.Home, string(place.Source))
	}
}

func drawStory(t *table, story report.Story, s *snapshot.Snapshot) {
	t.row("VM:", story.Namespace+"/"+story.Name)
	if story.Home == "" {
		t.row("Home:", "none, so it is never moved")
	} else {
		t.row("Home:", fmt.Sprintf("%s (by %s)", story.Home, story.Source))
	}
	if change := story.Change; change.Rule != "" {
		t.row("Since:", fmt.Sprintf("%s (%s), because %s", text.Time(change.Since), ago(change.Since, s.TakenAt), change.Because()))
	}
	if story.Change.Previous != "" {
		t.row("Before:", story.Change.Previous)
	}
	switch ready, _ := objects.NodeReady(s.Nodes[story.Node]); {
	case story.Node == "":
		t.row("Node:", "none: it does not run")
	case !ready:
		t.row("Node:", story.Node+", which is down")
	default:
		t.row("Node:", story.Node)
	}
	if away := story.Away; away != nil {
		t.row("Left:", fmt.Sprintf("%s (%s), because %s", text.Time(away.Since), ago(away.Since, s.TakenAt), away.Cause))
		t.row("Waits:", string(away.Reason)+": "+away.Message)
		t.row("Remedy:", away.Remedy)
	}
	t.line("")
	if len(story.Moves) == 0 {
		t.line("No move by failback is on record.")
		return
	}
	t.row("ENDED", "FROM", "TO", "METHOD", "TOOK", "RESULT", "ASKED", "MESSAGE")
	for _, move := range story.Moves {
		ended, took := timesOf(move.Outcome)
		t.row(ended, move.From, move.To, string(move.Method), took, string(move.Result), move.Command+byWhom(move.By), move.Message)
	}
}

// timesOf returns "" for what release 1 did not record.
func timesOf(move state.Outcome) (ended, took string) {
	if move.EndedAt.IsZero() {
		return "", ""
	}
	return text.Time(move.EndedAt), move.EndedAt.Sub(move.StartedAt).String()
}

func joined[T ~string](items []T) string {
	var words []string
	for _, item := range items {
		words = append(words, string(item))
	}
	return strings.Join(words, ",")
}
