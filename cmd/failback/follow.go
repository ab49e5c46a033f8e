package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// progress prints each move of a Job once it has ended, and shows those in flight.
type progress struct {
	screen *screen
	job    *batchv1.Job
	health jobhealth.Health
	ended  int
	run    state.Run
}

// watchJob shows a Job's progress until it has ended, or is stuck.
func (a *app) watchJob(ctx context.Context, c *kube.Client, job *batchv1.Job) (*progress, error) {
	const every = 500 * time.Millisecond
	p := &progress{screen: newScreen(a.errOut), job: job}
	defer p.screen.show(nil)
	return p, wait.PollUntilContextCancel(ctx, every, true, func(ctx context.Context) (bool, error) {
		s, err := gather.Job(ctx, c)
		if err != nil {
			return false, err
		}
		replaced := s.Job.Job == nil || s.Job.UID != job.UID
		if !replaced {
			p.health = jobhealth.Of(s.Job, s.State, s.TakenAt)
		}
		p.draw(s.State, s.TakenAt)
		return replaced || p.health.Phase == jobhealth.Stuck || !s.Job.Active(), nil
	})
}

// ran is the data of `run` and `evacuate`.
type ran struct {
	// Run is zero if no Job was followed, or it left no record.
	Run state.Run `json:"run,omitzero"`
	// Left holds the VMs that the command was about, and that are not where they should be.
	Left  []plan.Skip `json:"left"`
	Error string      `json:"error,omitempty"`
}

// conclude prints that data, if it was asked for, and returns the command's error.
func conclude(out io.Writer, format output, result ran, err error) error {
	result.Left, result.Error = listOf(result.Left), text.OneLine(err)
	return cmp.Or(err, render(out, format, result, func(*table) {}))
}

// follow returns the record of a Job's run, once that has ended.
func (a *app) follow(ctx context.Context, c *kube.Client, job *batchv1.Job) (state.Run, error) {
	p, err := a.watchJob(ctx, c, job)
	return p.run, a.sumUp(p, err)
}

func (a *app) sumUp(p *progress, err error) error {
	job := p.job
	logs := fmt.Sprintf("`kubectl -n %s logs job/%s`", job.Namespace, job.Name)
	switch run := p.run; {
	case err != nil:
		return fmt.Errorf("stopped following the Job, which goes on: %w", err)
	case run.Error != "":
		return errors.New(run.Error)
	case !run.FinishedAt.IsZero():
		return a.say(fmt.Sprintf("%d moved, %d left in place (`failback status` says why): %s", run.Moved, run.Skipped, resultOf(run, false)))
	case p.health.Cause != "":
		return fmt.Errorf("%s: %s; see %s", plan.JobFailing, p.health.Cause, logs)
	case p.health.Phase == jobhealth.Done:
		return a.say("The Job made no plan: it needs two Ready nodes, and a policy that enables KubevirtFailback. See " + logs + ".")
	}
	return errors.New("the Job failed or was deleted before it finished; see " + logs)
}

func (p *progress) draw(st *state.State, now time.Time) {
	if run := st.RunOf(p.job.UID); run != nil {
		p.run = *run
	}
	for i, o := range p.run.Outcomes {
		if p.run.Omitted+i >= p.ended {
			p.screen.keep(describeTrip(o.Trip) + ": " + string(o.Result) + text.Because(o.Message))
		}
	}
	p.ended = p.run.Omitted + len(p.run.Outcomes)
	var live []liveLine
	if p.health.Phase == jobhealth.Starting && p.health.Cause != "" {
		live = append(live, liveLine{text: "waiting for the Job: " + p.health.Cause})
	}
	for _, move := range st.InFlight {
		live = append(live, liveLine{describeTrip(move.Trip) + ": moving", " for " + now.Sub(move.StartedAt).Round(time.Second).String()})
	}
	p.screen.show(live)
}

func describeTrip(trip state.Trip) string {
	return fmt.Sprintf("%s: %s from %s to %s", trip.VM(), trip.Method, trip.From, trip.To)
}
