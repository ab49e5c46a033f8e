package main

import (
	"context"
	"errors"
	"fmt"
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

func (a *app) follow(ctx context.Context, c *kube.Client, job *batchv1.Job) error {
	p, err := a.watchJob(ctx, c, job)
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
