package bootwatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
)

// serve plans, starts the Job if there is work for it, and ends the returns that are served.
// The Job in the view has finished, so the plan sees all that it did.
func (w *watcher) serve(ctx context.Context, v *view) error {
	s, err := snapshot.Gather(ctx, w.client, snapshot.ForPlan)
	if err != nil {
		return err
	}
	if err := s.Problem(); err != nil {
		return err
	}
	nodes := expected(s)
	if len(nodes) > 0 {
		if err := s.ReadGates(ctx, w.client, nodes); err != nil {
			return err
		}
	}
	survey := plan.TakeSurvey(s, s.TakenAt)
	survey.Due.Log(w.log)
	d := decide(s, survey, nodes, v.job)

	if (d.start == state.Return || d.unstamped) && time.Since(w.backfilledAt) > backfillSoon {
		w.backfill(ctx, s)
	}
	startErr := w.start(ctx, s, d)

	var events []kube.Event
	_, err = state.Update(ctx, w.client, func(st *state.State) {
		st.Counts.Away = survey.CountAway()
		if s.Settings.Mode == config.Report && acting(s) {
			report(st, survey.Due, s.TakenAt)
		}
		events = append(settle(st, s, d), tellReasons(st, survey.Away)...)
	})
	if err != nil {
		return errors.Join(startErr, err)
	}
	for _, name := range sets.List(nodes) {
		verdict := d.verdicts[name]
		w.log.Info("Pre-flight", "node", name, "verdict", verdict.Verdict, "ends", verdict.ends, "gate", verdict.Gate.Name, "detail", verdict.Gate.Message)
		if _, seen := v.gates[name]; seen {
			v.gates[name] = verdict.Gate // It may have opened since the view was taken.
		}
		if verdict.ends {
			delete(v.gates, name)
		}
	}
	w.planned = v.digest()
	w.client.Emit(ctx, events...)
	return startErr
}

func (w *watcher) start(ctx context.Context, s *snapshot.Snapshot, d decision) error {
	if d.start == "" {
		return nil
	}
	result, err := trigger.Start(ctx, w.client, trigger.Request{Trigger: d.start, Settings: s.Settings, Serves: d.serves, Lead: d.lead, SelfHeal: w.options.SelfHeal})
	if result.Created {
		w.jobs++
		w.log.Info("Started the Job", "job", result.Job.Name, "trigger", d.start)
	}
	return err
}

// report records what active mode would have done, once for each different plan.
func report(st *state.State, due plan.Plan, now time.Time) {
	now = now.UTC().Truncate(time.Second)
	run := state.Run{Identity: names.Self(), Trigger: state.Return, Mode: config.Report, StartedAt: now, FinishedAt: now}
	due.Record(&run)
	if n := len(st.Runs); n > 0 && st.Runs[n-1].Planned == run.Planned && slices.Equal(st.Runs[n-1].Outcomes, run.Outcomes) {
		return
	}
	if run.Planned > 0 {
		st.Open(run)
	}
}
