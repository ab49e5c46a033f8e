package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

func (a *app) run() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Start a Job now, for all nodes; gates and the window still apply",
		Example: "  failback plan && failback run --wait",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			result, err := startRun(cmd.Context(), c)
			if err != nil {
				return err
			}
			what := "started"
			if !result.Created {
				what = "is already running; it may cover only the nodes that have returned"
			}
			if err := a.say(fmt.Sprintf("job.batch/%s %s", result.Job.Name, what)); err != nil || !follow {
				return err
			}
			return a.follow(cmd.Context(), c, result.Job)
		}),
	}
	cmd.Flags().BoolVar(&follow, "wait", false, "Show each VM's progress, and exit 1 if the Job fails")
	return cmd
}

func startRun(ctx context.Context, c *kube.Client) (trigger.Result, error) {
	var s *snapshot.Snapshot
	err := retry.OnError(store.Patience, objects.Raced, func() (err error) {
		s, err = gather.Basics(ctx, c)
		switch {
		case err != nil:
			return err
		case s.Problem() != nil:
			return exitError{exitProblems, s.Problem()}
		case s.Settings.Mode == config.Paused:
			return errors.New("failback is paused; run `failback resume` first")
		}
		// The Job may not create the state. And a return starts to settle only once it is on record.
		returns.CatchUp(s, s.TakenAt)
		_, err = store.Save(ctx, c, s.State)
		return err
	})
	if err == nil && jobhealth.Of(s.Job, s.State, s.TakenAt).Phase == jobhealth.Stuck {
		err = trigger.Delete(ctx, c, s.Job.UID)
	}
	if err != nil {
		return trigger.Result{}, err
	}
	return trigger.Start(ctx, c, trigger.Request{Trigger: state.TriggerManual, Settings: s.Settings})
}

// progress prints each move of a Job once when it starts, and once when it ends.
type progress struct {
	app     *app
	job     *batchv1.Job
	health  jobhealth.Health
	started sets.Set[string]
	ended   int
	run     state.Run
}

func (a *app) follow(ctx context.Context, c *kube.Client, job *batchv1.Job) error {
	const every = 500 * time.Millisecond
	p := &progress{app: a, job: job, started: sets.New[string]()}
	err := wait.PollUntilContextCancel(ctx, every, true, func(ctx context.Context) (bool, error) {
		s, err := gather.Job(ctx, c)
		if err != nil {
			return false, err
		}
		p.print(s.State)
		if s.Job.Job == nil || s.Job.UID != job.UID {
			return true, nil
		}
		health := jobhealth.Of(s.Job, s.State, s.TakenAt)
		if health.Phase == jobhealth.Starting && health.Cause != p.health.Cause && health.Cause != "" {
			a.note("waiting for the Job: " + health.Cause)
		}
		p.health = health
		return health.Phase == jobhealth.Stuck || !s.Job.Active(), nil
	})
	logs := fmt.Sprintf("`kubectl -n %s logs job/%s`", job.Namespace, job.Name)
	switch run := p.run; {
	case err != nil:
		return fmt.Errorf("stopped following the Job, which goes on: %w", err)
	case run.Error != "":
		return errors.New(run.Error)
	case !run.FinishedAt.IsZero():
		return a.say(fmt.Sprintf("%d moved, %d left in place (`failback status` says why): %s", run.Moved, run.Skipped, resultOf(run)))
	case p.health.Cause != "":
		return fmt.Errorf("%s: %s; see %s", plan.JobFailing, p.health.Cause, logs)
	case p.health.Phase == jobhealth.Done:
		return a.say("The Job made no plan: it needs two Ready nodes, and a policy that enables KubevirtFailback. See " + logs + ".")
	}
	return errors.New("the Job failed or was deleted before it finished; see " + logs)
}

func (p *progress) print(st *state.State) {
	if run := st.RunOf(p.job.UID); run != nil {
		p.run = *run
	}
	for i, o := range p.run.Outcomes {
		if p.run.Omitted+i >= p.ended {
			p.app.note(describeTrip(o.Trip, string(o.Result), o.Message))
		}
	}
	p.ended = p.run.Omitted + len(p.run.Outcomes)
	for _, move := range st.InFlight {
		if !p.started.Has(move.ID) {
			p.started.Insert(move.ID)
			p.app.note(describeTrip(move.Trip, "moving", ""))
		}
	}
}

func describeTrip(trip state.Trip, result, message string) string {
	text := fmt.Sprintf("%s/%s: %s from %s to %s: %s", trip.Namespace, trip.Name, trip.Method, trip.From, trip.To, result)
	if message != "" {
		text += ": " + message
	}
	return text
}
