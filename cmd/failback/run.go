package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"

	"vmfailback.io/failback/jobs/bootwatch"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

func (a *app) run() *cobra.Command {
	var f requestFlags
	var follow bool
	var format output
	cmd := &cobra.Command{
		Use:   "run [VM...]",
		Short: "Bring VMs home now: all, or only those that you pick",
		Example: `  failback plan && failback run --wait
  failback run cam -n apps --allow-restart --wait
  failback run --node node-a --ignore-cooldown`,
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			if cmd.Flags().Changed("namespace") && a.overrides.Context.Namespace == "" {
				return badInput(errors.New("--namespace is empty; to cover every namespace, leave it out"))
			}
			if format != outputTable && !follow {
				return badInput(errors.New("--output prints the result of the run, so it needs --wait"))
			}
			out := a.reserveOutput(format)
			result, err := a.runRun(cmd.Context(), c, f, args, follow)
			return conclude(out, format, result, err)
		}),
	}
	a.addRequestFlags(cmd, &f)
	format.addTo(cmd)
	cmd.Flags().BoolVar(&follow, "wait", false, "Show each VM's progress, and exit 1 if a move fails or a named VM stays away")
	return cmd
}

func (a *app) runRun(ctx context.Context, c *kube.Client, f requestFlags, args []string, follow bool) (result ran, err error) {
	read := gather.Basics
	if len(args) > 0 {
		read = gather.ForStatus
	}
	s, err := look(ctx, c, read)
	if err != nil {
		return result, err
	}
	request, err := a.request(s, f, args)
	if err != nil {
		return result, err
	}
	job, err := a.startOrJoin(ctx, c, request, follow)
	if err != nil || !follow {
		return result, err
	}
	result.Run, err = a.follow(ctx, c, job)
	s, lookErr := look(ctx, c, gather.ForStatus)
	if lookErr != nil {
		return result, cmp.Or(err, lookErr)
	}
	result.Left = report.LeftAway(s, request)
	if len(args) > 0 {
		err = cmp.Or(err, report.StillAway(s, request))
	}
	return result, err
}

// startOrJoin returns the Job that serves the request.
func (a *app) startOrJoin(ctx context.Context, c *kube.Client, request state.Request, mayWait bool) (*batchv1.Job, error) {
	request.By = a.user(ctx, c)
	for {
		result, s, err := bootwatch.StartByHand(ctx, c, request)
		if s != nil && s.Problem() != nil {
			return nil, exitError{exitProblems, s.Problem()}
		} else if err != nil {
			return nil, err
		}
		switch name, joining := "job.batch/"+result.Job.Name, report.JoiningOf(request, snapshot.Job{Job: result.Job}, s.State); {
		case result.Created:
			return result.Job, a.say(name + " started")
		case joining == report.Covered:
			return result.Job, a.say(name + " is already running, for all VMs")
		case joining == report.PerhapsCovered && !mayWait:
			return result.Job, a.say(name + " is already running, and may not cover all VMs; with --wait, your run follows it")
		case !mayWait:
			return nil, errors.New("another run is active, so yours has not begun; add --wait to have it follow that one, or end that one with `failback cancel`")
		}
		a.note("Another run is active. Yours starts when it has ended.")
		if _, err := a.watchJob(ctx, c, result.Job); err != nil {
			return nil, fmt.Errorf("your run has not begun: %w", err)
		}
	}
}
