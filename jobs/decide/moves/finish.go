package moves

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// finish records the run, whatever has ended it.
func (r *Run) finish(err error, now time.Time) []action.Action {
	r.fault = errors.Join(r.fault, err)
	if errors.Is(err, state.ErrUnusable) {
		return r.exit(err, nil, now)
	}
	r.stage, r.workingAt = finishing, now
	return []action.Action{action.ReadState{}}
}

func (r *Run) recordEnd(seen action.Observed, now time.Time) []action.Action {
	st := seen.State.Clone()
	run := st.Open(r.record)
	if r.record.Mode == config.Report && run.FinishedAt.IsZero() {
		plan.Plan{Moves: r.queue.moves}.Record(run)
	}
	err := r.fault
	if run.Failed > 0 {
		err = errors.Join(err, fmt.Errorf("%d of %d moves failed, first %s", run.Failed, run.Failed+run.Moved, r.firstFailure))
	}
	if r.firstRefusal != "" {
		err = errors.Join(err, errors.New("a move was refused: "+r.firstRefusal))
	}
	run.FinishedAt, run.Skipped, run.Error = state.Stamp(now), r.queue.skipped, fmt.Sprintf("%.500s", text.OneLine(err))
	run.Skips, run.Returned, run.Cancelled = r.queue.skips, r.record.Returned, r.record.Cancelled
	if s := seen.Cluster; s != nil && !r.queue.overtaken && s.Problem() == nil {
		after := returns.CaughtUp(s)
		after.Job = snapshot.Job{} // It is about to end.
		report.TakeSurvey(after, now).Count(&st.Counts)
	}
	return append([]action.Action{action.Save{State: st}}, r.exit(err, run, now)...)
}

func (r *Run) exit(err error, run *state.Run, now time.Time) []action.Action {
	run = cmp.Or(run, &r.record)
	return []action.Action{
		action.Info("Run finished", "trigger", run.Trigger, "mode", run.Mode, "moved", run.Moved, "failed", run.Failed, "skipped", r.queue.skipped,
			"took", now.Sub(run.StartedAt).Round(time.Second).String(), "error", text.OneLine(err)),
		action.Exit{Err: err},
	}
}
