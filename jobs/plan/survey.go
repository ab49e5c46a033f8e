package plan

import (
	"fmt"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/snapshot"
)

// Survey is the state of affairs as boot-watch and `status` see it.
type Survey struct {
	// Due is what a triggered run would do.
	Due Plan
	// Away gives every VM that is away a reason, also those that could move.
	Away []Skip

	s     *snapshot.Snapshot
	gates *gates.Keeper
	// waiting lists, by node, the VMs that keep its return owed.
	waiting map[string][]Skip
	sent    map[string]int
}

// TakeSurvey plans twice: for the nodes that are owed, and for all.
func TakeSurvey(s *snapshot.Snapshot, now time.Time) *Survey {
	survey := &Survey{Due: Make(s, now, Triggered(s)), s: s, gates: gates.New(s, now), waiting: map[string][]Skip{}, sent: map[string]int{}}
	type id struct {
		kind string
		name snapshot.Name
	}
	idOf := func(w *snapshot.Workload) id { return id{w.Kind(), snapshot.NameOf(w)} }
	due := map[id]Skip{}
	for _, skip := range survey.Due.Skips {
		due[idOf(skip.Workload)] = skip
	}
	for _, move := range survey.Due.Moves {
		due[idOf(move.Workload)] = newSkip(move.Workload, couldMove(s, move, true))
		survey.sent[move.To]++
	}
	all := Make(s, now, Options{})
	survey.Away = make([]Skip, 0, len(due))
	for _, move := range all.Moves {
		row := due[idOf(move.Workload)]
		if !s.State.Owes(move.To, s.Settings) && !row.couldMove() {
			row = newSkip(move.Workload, couldMove(s, move, false))
		}
		survey.Away = append(survey.Away, row)
	}
	for _, skip := range all.Skips {
		if row := due[idOf(skip.Workload)]; row.couldMove() {
			skip = row
		}
		survey.Away = append(survey.Away, skip)
	}
	slices.SortStableFunc(survey.Away, func(a, b Skip) int {
		return snapshot.CompareNames(snapshot.NameOf(a.Workload), snapshot.NameOf(b.Workload))
	})
	for _, row := range due {
		for _, choice := range row.Workload.Ranking.Better(row.Node) {
			if row.Reason.MayPass() && s.State.Owes(choice.Node.Name, s.Settings) {
				survey.waiting[choice.Node.Name] = append(survey.waiting[choice.Node.Name], row)
			}
		}
	}
	return survey
}

// CountAway counts the VMs that are away, by reason.
func (v *Survey) CountAway() map[string]int {
	counts := map[string]int{}
	for _, row := range v.Away {
		counts[string(row.Reason)]++
	}
	return counts
}

func (s Skip) couldMove() bool {
	return slices.Contains([]Reason{Stopped, Paused, ReportOnly, Queued}, s.Reason)
}

func couldMove(s *snapshot.Snapshot, move Move, owed bool) obstacle {
	could := fmt.Sprintf("it can %s to reach %s", move.Method, move.To)
	switch {
	case s.Problem() != nil:
		return obstacle{Stopped, could + ", but the settings or the state are unusable"}
	case !owed:
		return obstacle{NoReturnOwed, could + ", but no return is owed there"}
	case s.Settings.Mode == config.Paused:
		return obstacle{Paused, could + ", but failback is paused"}
	case s.Settings.Mode == config.Report:
		return obstacle{ReportOnly, could + ", but mode is report"}
	}
	return obstacle{Queued, could + ", and is waiting for its turn"}
}

// Verdict is the pre-flight's answer for one return.
type Verdict string

// The verdicts. Only NothingToDo ends a return.
const (
	Proceed      Verdict = "proceed"
	Wait         Verdict = "wait"
	Insufficient Verdict = "insufficient"
	NothingToDo  Verdict = "nothing-to-do"
)

// Preflight is a verdict with its grounds.
type Preflight struct {
	Verdict Verdict
	Gate    gates.Gate
	// Waiting lists the VMs that keep the return owed.
	Waiting []Skip
}

// Preflight judges the return of a node that is owed. The snapshot must hold that node's gates.
func (v *Survey) Preflight(name string) Preflight {
	node := v.s.Nodes[name]
	result := Preflight{Verdict: Wait, Gate: v.gates.Check(node), Waiting: v.waiting[name]}
	_, runsVMs := node.Labels[virtv1.NodeSchedulable]
	fitsNot := func(s Skip) bool {
		return s.Reason == HomeUnsuitable || s.Reason == NoRoomAtHome || s.Reason == MightLandElsewhere
	}
	switch {
	case v.sent[name] > 0:
		result.Verdict = Proceed
	case v.s.State.Expects(name):
	case len(result.Waiting) == 0:
		// Until its gates open, the VMs that a quick reboot killed may yet restart elsewhere.
		if result.Gate.Open || !runsVMs && result.Gate.Name == gates.KubeVirt {
			result.Verdict = NothingToDo
		}
	case !slices.ContainsFunc(result.Waiting, func(s Skip) bool { return !fitsNot(s) }):
		result.Verdict = Insufficient
	}
	return result
}
