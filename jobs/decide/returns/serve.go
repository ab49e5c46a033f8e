package returns

import (
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// serve plans, ends the returns that are served, and starts the Job if there is work for it.
// The last Job had finished before the cluster was read, so the plan sees all that it did.
func (t *Tick) serve(seen action.Observed, now time.Time) []action.Action {
	if err := seen.Cluster.Problem(); err != nil {
		return exit(err)
	}
	s := t.view(seen.Cluster, CaughtUp(seen.Cluster).State)
	st := seen.State.Clone()
	st.SucceededAt = state.Stamp(now)
	survey := report.TakeSurvey(t.view(s, withSuccess(s.State, now)), s.TakenAt)
	nodes := waitedFor(s).Intersection(sets.KeySet(t.gates))
	t.behind = len(waitedFor(s)) > len(nodes)
	d := decide(s, survey, nodes)
	if d.wantsStamps && !backfilledLately(s, now) {
		return t.startBackfill(s, now)
	}

	survey.Count(&st.Counts)
	if s.Settings.Mode == config.Report && acting(s) {
		recordPlan(st, t.self, survey.Triggered, now)
	}
	events := append(applyVerdicts(st, s, d), announceReasons(st, survey.Away)...)
	st.Unfit = plan.Unfit(s, s.TakenAt, survey.Away)
	park(st, s, d, survey.Away)
	noteAwaited(st, s, survey.Away)
	actions := append(survey.Triggered.Logs(), action.Save{State: st})
	if d.start != "" {
		actions = append(actions, action.StartJob{Trigger: d.start, Settings: s.Settings, Serves: d.serves})
	}
	t.stage, t.gates, t.succeededAt = serving, gateSet{}, now
	for _, name := range sets.List(nodes) {
		v := d.verdicts[name]
		actions = append(actions, action.Info("Pre-flight", "node", name, "verdict", v.Verdict, "ends", v.ends, "gate", v.Gate.Name, "detail", v.Gate.Message))
		if !v.ends {
			t.gates[name] = v.Gate
		}
	}
	return append(actions, action.Emit{Events: events})
}

// withSuccess keeps a tick from reporting that it has itself been missed.
func withSuccess(st *state.State, now time.Time) *state.State {
	current := *st
	current.SucceededAt = now
	return &current
}

func (t *Tick) afterServe(seen action.Observed, now time.Time) []action.Action {
	if seen.StartErr != nil {
		s := t.view(seen.Cluster, seen.State.Clone())
		run := state.Run{Identity: t.self, Trigger: state.TriggerReturn, Mode: s.Settings.Mode, StartedAt: state.Stamp(now)}
		news := countJobFailure(s, run, "it could not be created: "+text.OneLine(seen.StartErr), now)
		return slices.Concat([]action.Action{action.Save{State: s.State}}, news, exit(seen.StartErr))
	}
	served := *seen.Cluster
	served.State = seen.State
	s := t.view(seen.Cluster, CaughtUp(&served).State)
	t.plannedFor, t.plannedAt, t.planWanted = t.gates.digest(s), s.TakenAt, false
	if t.behind && !t.lookedAgain {
		t.lookedAgain = true
		return t.look(now)
	}
	return t.rest(s, now)
}

// recordPlan records what active mode would have done, once for each different plan.
func recordPlan(st *state.State, self names.Identity, due plan.Plan, now time.Time) {
	run := state.Run{Identity: self, Trigger: state.TriggerReturn, Mode: config.Report, StartedAt: state.Stamp(now), FinishedAt: state.Stamp(now)}
	due.Record(&run)
	n := len(st.Runs)
	repeated := n > 0 && st.Runs[n-1].Planned == run.Planned && reflect.DeepEqual(st.Runs[n-1].Outcomes, run.Outcomes)
	if run.Planned > 0 && !repeated {
		st.Open(run)
	}
}
