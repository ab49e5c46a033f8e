package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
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
	var f requestFlags
	var follow bool
	cmd := &cobra.Command{
		Use:   "run [VM...]",
		Short: "Bring VMs home now: all, or only those that you pick",
		Example: `  failback plan && failback run --wait
  failback run cam -n apps --allow-restart --wait
  failback run --node node-a --ignore-cooldown`,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			if cmd.Flags().Changed("namespace") && a.overrides.Context.Namespace == "" {
				return badInput(errors.New("--namespace is empty; to cover every namespace, leave it out"))
			}
			return a.runRun(cmd.Context(), c, f, args, follow)
		}),
	}
	a.addRequestFlags(cmd, &f)
	cmd.Flags().BoolVar(&follow, "wait", false, "Show each VM's progress, and exit 1 if a move fails or a named VM stays away")
	return cmd
}

func (a *app) runRun(ctx context.Context, c *kube.Client, f requestFlags, args []string, follow bool) error {
	read := gather.Basics
	if len(args) > 0 {
		read = gather.ForStatus
	}
	s, err := look(ctx, c, read)
	if err != nil {
		return err
	}
	request, err := a.request(s, f, args)
	if err != nil {
		return err
	}
	job, err := a.startOrJoin(ctx, c, request, follow)
	if err != nil || !follow {
		return err
	}
	if err := a.follow(ctx, c, job); err != nil || len(args) == 0 {
		return err
	}
	if s, err = look(ctx, c, gather.ForStatus); err != nil {
		return err
	}
	return stillAway(s, request)
}

// startOrJoin returns the Job that serves the request. Only a plain request can be served by a Job that was already running.
func (a *app) startOrJoin(ctx context.Context, c *kube.Client, request state.Request, mayWait bool) (*batchv1.Job, error) {
	for {
		result, cancelled, err := startRun(ctx, c, request)
		if err != nil {
			return nil, err
		}
		name, other := "job.batch/"+result.Job.Name, snapshot.Job{Job: result.Job}
		mayServe := request.IsZero() && other.UID != cancelled
		switch coversAll := other.Trigger() == state.TriggerManual && other.Request().IsZero(); {
		case result.Created:
			return result.Job, a.say(name + " started")
		case mayServe && coversAll:
			return result.Job, a.say(name + " is already running, for all VMs")
		case mayServe && !mayWait:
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

// startRun also returns the Job that was cancelled last, which may still be winding down.
func startRun(ctx context.Context, c *kube.Client, request state.Request) (result trigger.Result, cancelled types.UID, err error) {
	var s *snapshot.Snapshot
	err = retry.OnError(store.Patience, objects.Raced, func() (err error) {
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
		return result, "", err
	}
	result, err = trigger.Start(ctx, c, trigger.Request{Trigger: state.TriggerManual, Settings: s.Settings, Asked: request})
	return result, s.State.CancelledJob, err
}

// stillAway returns an error that says why each named VM is not home, or nil if all are.
func stillAway(s *snapshot.Snapshot, request state.Request) error {
	request.Node, request.Selector = "", ""
	p := plan.Make(s, s.TakenAt, plan.Options{Request: request})
	var all []error
	for _, skip := range p.Skips {
		all = append(all, fmt.Errorf("%s/%s is not home: %s: %s", skip.Namespace, skip.Name, skip.Reason, skip.Message))
	}
	for _, move := range p.Moves {
		all = append(all, fmt.Errorf("%s is not home: this run did not take it to %s", move.VM(), move.To))
	}
	for _, vm := range request.VMs {
		runsWithAHome := func(p snapshot.Placement) bool {
			return p.Namespace == request.Namespace && p.Is(vm) && p.Node != "" && p.Home != ""
		}
		if len(all) == 0 && !slices.ContainsFunc(s.Placements, runsWithAHome) {
			all = append(all, fmt.Errorf("%s/%s is not home: it is not running, or has no home; see `failback status --homes`", request.Namespace, vm.Name))
		}
	}
	return errors.Join(all...)
}
