package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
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
	s, err := snapshot.Basics(ctx, c)
	switch {
	case err != nil:
		return trigger.Result{}, err
	case s.Problem() != nil:
		return trigger.Result{}, exitError{exitProblems, s.Problem()}
	case s.Settings.Mode == config.Paused:
		return trigger.Result{}, errors.New("failback is paused; run `failback resume` first")
	}
	// The Job may not create the state. And a return starts to settle only once it is on record.
	_, err = state.Update(ctx, c, func(st *state.State) {
		if st.ObservedAt.Equal(s.State.ObservedAt) { // Otherwise boot-watch has seen newer nodes.
			st.CatchUp(s.Nodes, &s.Settings, s.TakenAt)
		}
	})
	if err != nil {
		return trigger.Result{}, err
	}
	return trigger.Start(ctx, c, trigger.Request{Trigger: state.Manual, Settings: s.Settings})
}

// progress prints each move of a Job once when it starts, and once when it ends.
type progress struct {
	app     *app
	job     *batchv1.Job
	started sets.Set[string]
	ended   int
	run     state.Run
}

func (a *app) follow(ctx context.Context, c *kube.Client, job *batchv1.Job) error {
	const every = 500 * time.Millisecond
	p := &progress{app: a, job: job, started: sets.New[string]()}
	err := wait.PollUntilContextCancel(ctx, every, true, func(ctx context.Context) (bool, error) {
		// The Job is read first, so that the state holds all that a finished one did.
		current, err := trigger.Current(ctx, c)
		if err != nil {
			return false, err
		}
		st, err := state.Load(ctx, c)
		if err != nil {
			return false, err
		}
		if p.print(st); current == nil || current.UID != job.UID {
			return true, nil
		}
		p.job = current
		return !trigger.Active(current), nil
	})
	logs := fmt.Sprintf("`kubectl -n %s logs job/%s`", job.Namespace, job.Name)
	switch run := p.run; {
	case err != nil:
		return fmt.Errorf("stopped following the Job, which goes on: %w", err)
	case run.Error != "":
		return errors.New(run.Error)
	case !run.FinishedAt.IsZero():
		return a.say(fmt.Sprintf("%d moved, %d left in place (`failback status` says why): %s", run.Moved, run.Skipped, resultOf(run)))
	case kube.JobSucceeded(p.job):
		return a.say("The Job made no plan: it needs two Ready nodes, and a policy that enables KubevirtFailback. See " + logs + ".")
	}
	return errors.New("the Job failed or was deleted before it finished; see " + logs)
}

func (p *progress) print(st *state.State) {
	if i := slices.IndexFunc(st.Runs, func(run state.Run) bool { return run.JobUID == p.job.UID }); i >= 0 {
		p.run = st.Runs[i]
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
