package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// StillAway returns an error that says why each named VM is not home, or nil if all are.
func StillAway(s *snapshot.Snapshot, request state.Request) error {
	request.Node, request.Selector = "", ""
	p := plan.Make(s, s.TakenAt, plan.Options{Request: request})
	var all []error
	for _, skip := range p.Skips {
		all = append(all, fmt.Errorf("%s/%s is not home: %s: %s", skip.Namespace, skip.Name, skip.Reason, skip.Message))
	}
	for _, move := range homeward(p) {
		why := "this run did not take it to " + move.To
		if s.Settings.Mode != config.Active {
			why += ", because mode is " + string(s.Settings.Mode)
		}
		all = append(all, fmt.Errorf("%s is not home: %s", move.VM(), why))
	}
	for _, vm := range request.VMs {
		runsWithAHome := func(p snapshot.Placement) bool {
			nodeIsUp, _ := objects.NodeReady(s.Nodes[p.Node])
			return p.Namespace == request.Namespace && p.Is(vm) && nodeIsUp && p.Home != ""
		}
		if len(all) == 0 && !slices.ContainsFunc(s.Placements, runsWithAHome) {
			all = append(all, fmt.Errorf("%s/%s is not home: it is not running, or has no home; see `failback status %[2]s -n %[1]s`", request.Namespace, vm.Name))
		}
	}
	return errors.Join(all...)
}

// Joining is what a request does about a Job that is already running.
type Joining int

// The cases. Only a plain request can be served by another's Job.
const (
	Covered Joining = iota
	PerhapsCovered
	NotCovered
)

// JoiningOf judges that.
func JoiningOf(request state.Request, running snapshot.Job, st *state.State) Joining {
	switch {
	case !request.IsZero(), running.UID == st.CancelledJob:
		return NotCovered
	case running.Trigger() == state.TriggerManual && running.Request().IsZero():
		return Covered
	}
	return PerhapsCovered
}

// Prospects says what will become of some VMs whose homes have just been changed, and returns those that are away.
func Prospects(s *snapshot.Snapshot, changed func(*home.Workload) bool) (lines []string, away []*home.Workload) {
	p := plan.Make(s, s.TakenAt, plan.Options{})
	once := map[config.Mode]string{config.Paused: ", once failback is resumed", config.Report: ", once mode is active"}[s.Settings.Mode]
	for _, move := range p.Moves {
		if changed(move.Workload) {
			how := map[state.Method]string{state.Migrate: "migrate", state.Restart: "be RESTARTED to go"}[move.Method]
			lines, away = append(lines, fmt.Sprintf("%s will %s from %s to %s%s", move.VM(), how, move.From, move.To, once)), append(away, move.Workload)
		}
	}
	for _, row := range p.Skips {
		if changed(row.Workload) {
			line := fmt.Sprintf("%s/%s stays on %s for now: %s: %s. %s", row.Namespace, row.Name, cmp.Or(row.Node, "no node"), row.Reason, row.Message, row.Remedy)
			lines, away = append(lines, line+plan.RestartNotice(s, row.Workload)), append(away, row.Workload)
		}
	}
	return lines, away
}

// LeftBehind gives a reason to each VM of an evacuation's plan that is made after its run.
func LeftBehind(s *snapshot.Snapshot, p plan.Plan) []plan.Skip {
	left := p.Skips
	for _, move := range p.Moves {
		row := plan.NewSkip(s, move.Workload, plan.CannotEvacuate, "it could go to "+move.To+", but this run did not take it there")
		row.Remedy = "`failback history` says why. Then evacuate again."
		left = append(left, row)
	}
	return left
}

// LeftAway returns the VMs that a request covers, and that are away.
func LeftAway(s *snapshot.Snapshot, request state.Request) []plan.Skip {
	return slices.DeleteFunc(TakeSurvey(s, s.TakenAt).Away, func(row plan.Skip) bool { return !plan.Covers(request, row.Workload) })
}
