// Package report says how things stand: why each VM is away, and what each pending return is waiting for.
package report

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// Survey is the state of affairs as boot-watch and `status` see it.
type Survey struct {
	// Triggered is what a run that a return has triggered would do.
	Triggered plan.Plan
	// Away gives every VM that is away a reason, also those that could move.
	Away []plan.Skip

	s     *snapshot.Snapshot
	now   time.Time
	gates *gates.Checker
	// waiting lists, by node, the VMs that keep its return pending, and sent counts those that can go there now.
	waiting map[string][]plan.Skip
	sent    map[string]int
}

type workloadID struct {
	kind string
	name snapshot.Name
}

func idOf(w *home.Workload) workloadID { return workloadID{w.Kind(), snapshot.NameOf(w)} }

// TakeSurvey plans twice: for the nodes whose returns are pending, and for all.
func TakeSurvey(s *snapshot.Snapshot, now time.Time) *Survey {
	v := &Survey{
		Triggered: plan.Make(s, now, plan.Triggered(s)), s: s, now: now,
		gates: gates.New(s, now), waiting: map[string][]plan.Skip{}, sent: map[string]int{},
	}
	triggered, moving := map[workloadID]plan.Skip{}, sets.New[workloadID]()
	for _, skip := range v.Triggered.Skips {
		triggered[idOf(skip.Workload)] = skip
		v.noteWaiting(skip)
	}
	for _, move := range homeward(v.Triggered) {
		row := v.couldMove(move, true)
		triggered[idOf(move.Workload)] = row
		moving.Insert(idOf(move.Workload))
		for _, choice := range move.Workload.Ranking.Better(move.Workload.Node) { // It may go to a better home than the one that has returned.
			if choice.Rank() <= move.Workload.Ranking.Of(move.To).Rank() {
				v.sent[choice.Node.Name]++
			}
		}
		v.noteWaiting(row)
	}
	all := plan.Make(s, now, plan.Options{})
	manualRun := s.Job.Active() && s.Job.Trigger() == state.TriggerManual
	if manualRun && s.Job.Request().Evacuate != "" {
		manualRun = false
	} else if manualRun && !s.Job.Request().IsZero() {
		request := s.Job.Request()
		manualRun = false
		for _, move := range homeward(plan.Make(s, now, plan.Options{Request: request})) {
			triggered[idOf(move.Workload)] = v.couldMove(move, true)
			moving.Insert(idOf(move.Workload))
		}
	}
	v.Away = make([]plan.Skip, 0, len(triggered))
	for _, move := range homeward(all) {
		id := idOf(move.Workload)
		if !manualRun && (moving.Has(id) || s.State.ReturnPending(move.To, s.Settings)) {
			v.Away = append(v.Away, triggered[id])
		} else {
			v.Away = append(v.Away, v.couldMove(move, manualRun))
		}
	}
	for _, skip := range all.Skips {
		if id := idOf(skip.Workload); !manualRun && moving.Has(id) {
			skip = triggered[id]
		}
		v.Away = append(v.Away, skip)
	}
	for i, row := range v.Away {
		away, words := departure(s, row)
		v.Away[i].Since, v.Away[i].Cause = away.Since, words
	}
	slices.SortStableFunc(v.Away, func(a, b plan.Skip) int {
		return snapshot.CompareNames(snapshot.NameOf(a.Workload), snapshot.NameOf(b.Workload))
	})
	return v
}

// homeward returns each VM's last move.
func homeward(p plan.Plan) []plan.Move {
	return slices.DeleteFunc(slices.Clone(p.Moves), func(move plan.Move) bool { return move.Purpose == state.ForRoom })
}

func (v *Survey) noteWaiting(row plan.Skip) {
	for _, choice := range row.Workload.Ranking.Better(row.Node) {
		if !row.Reason.Final() && v.s.State.ReturnPending(choice.Node.Name, v.s.Settings) {
			v.waiting[choice.Node.Name] = append(v.waiting[choice.Node.Name], row)
		}
	}
}

// Count stores how many VMs are due, and how many are away, by reason and by namespace.
func (v *Survey) Count(counts *state.Counts) {
	const mostNamespaces = 500 // Each is a series, and takes room in the state.
	counts.Due = state.Due{Count: len(v.Due("")), Until: DueExpiry(v.s.Settings, v.now)}
	counts.Away, counts.AwayIn = map[string]int{}, map[string]int{}
	for _, row := range v.Away {
		counts.Away[string(row.Reason)]++
		if _, known := counts.AwayIn[row.Namespace]; known || len(counts.AwayIn) < mostNamespaces {
			counts.AwayIn[row.Namespace]++
		}
	}
}

// couldMove says why a VM that the planner would move is still away. What would stop `failback run` comes first.
func (v *Survey) couldMove(move plan.Move, triggered bool) plan.Skip {
	s := v.s
	skip := func(reason plan.Reason, why string) plan.Skip {
		return plan.NewSkip(s, move.Workload, reason, fmt.Sprintf("it can %s to reach %s, %s", move.Method, move.To, why))
	}
	jobTrouble, refusal := jobhealth.Trouble(s, v.now), s.HistoryOf(move.Workload).Refusal
	switch {
	case s.Problem() != nil:
		return skip(plan.Stopped, "but the settings or the state are unusable")
	case s.Settings.Mode == config.Paused:
		return skip(plan.Paused, "but failback is paused")
	case s.Settings.Mode == config.Report:
		return skip(plan.ReportOnly, "but mode is report")
	case jobTrouble != "":
		return skip(plan.JobFailing, "but "+jobTrouble)
	case !triggered && refusal.Count > 0:
		return skip(plan.NoReturnOwed, "but nothing has triggered a move since the last try was refused: "+refusal.Message)
	case !triggered:
		return skip(plan.NoReturnOwed, "but nothing has triggered a move: that node has not just come back from a reboot or a drain")
	case refusal.Count > 0 && !s.Job.Active():
		return skip(plan.RefusalReason(move.Method), "but the last try was refused: "+refusal.Message)
	case !s.Job.Active() && BootWatchOverdue(s, s.State.SucceededAt, v.now):
		return skip(plan.Stopped, "but boot-watch has not succeeded since "+text.Time(s.State.SucceededAt))
	}
	if move.From != move.Workload.Node {
		return skip(plan.Queued, "and first steps aside to "+move.From+" to make room")
	}
	return skip(plan.Queued, "and is waiting for its turn")
}
