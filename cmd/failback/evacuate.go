package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

func (a *app) evacuate() *cobra.Command {
	var request state.Request
	var follow bool
	var format output
	cmd := &cobra.Command{
		Use:               "evacuate NODE",
		Short:             "Empty a cordoned node by aimed migrations, so that all its VMs find room",
		Example:           "  kubectl cordon node-a && failback evacuate node-a --wait",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNodes,
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			request.Evacuate = strings.TrimPrefix(args[0], "node/")
			out := a.reserveOutput(format)
			result, err := a.runEvacuate(cmd.Context(), c, request, follow)
			return conclude(out, format, result, err)
		}),
	}
	cmd.Flags().BoolVar(&follow, "wait", false, "Show each VM's progress, and exit 1 if any is left on the node")
	cmd.Flags().BoolVar(&request.AllowRestart, "allow-restart", false, "Consent, for this run, to restart the VMs that cannot migrate")
	cmd.Flags().BoolVar(&request.AllowDataLoss, "allow-data-loss", false, "Consent, for this run, that a restart loses what they wrote to local disks")
	format.addTo(cmd)
	return cmd
}

func (a *app) runEvacuate(ctx context.Context, c *kube.Client, request state.Request, follow bool) (result ran, err error) {
	s, p, err := planEvacuation(ctx, c, request)
	if err != nil {
		return result, err
	}
	if s.Settings.Mode == config.Report {
		a.note("warning: mode is report, so no VM will move")
	}
	isLeaving := func(skip plan.Skip) bool { return skip.Passing || skip.Reason == plan.Migrating }
	hasWork := len(p.Moves) > 0 || slices.ContainsFunc(p.Skips, isLeaving)
	var runErr error
	if hasWork {
		job, err := a.startOrJoin(ctx, c, request, follow)
		if err != nil {
			return result, err
		}
		if follow {
			result.Run, runErr = a.follow(ctx, c, job)
		}
	}
	if !follow {
		result.Left = slices.DeleteFunc(p.Skips, isLeaving)
		return result, a.showLeft(s, request.Evacuate, result.Left, !hasWork)
	}
	result.Left, err = a.endEvacuation(ctx, c, request, runErr)
	return result, err
}

func planEvacuation(ctx context.Context, c *kube.Client, request state.Request) (*snapshot.Snapshot, plan.Plan, error) {
	if request.Evacuate == "" {
		return nil, plan.Plan{}, badInput(errors.New("the node's name is empty"))
	}
	s, err := look(ctx, c, gather.ForRun(request))
	if err != nil {
		return nil, plan.Plan{}, err
	}
	node, err := s.NodeNamed(request.Evacuate)
	switch {
	case s.Problem() != nil:
		return nil, plan.Plan{}, exitError{exitProblems, s.Problem()}
	case err != nil:
		return nil, plan.Plan{}, badInput(err)
	case !node.Spec.Unschedulable:
		return nil, plan.Plan{}, badInput(fmt.Errorf("node %s is not cordoned, so its VMs would come straight back; run `kubectl cordon %[1]s` first", node.Name))
	}
	return s, plan.Make(s, s.TakenAt, plan.Options{Request: request}), nil
}

// endEvacuation goes by what is on the node now: a move that failed may have been made good since.
func (a *app) endEvacuation(ctx context.Context, c *kube.Client, request state.Request, runErr error) ([]plan.Skip, error) {
	s, p, err := planEvacuation(ctx, c, request)
	if err != nil {
		return nil, cmp.Or(runErr, err)
	}
	left := report.LeftBehind(s, p)
	err = a.showLeft(s, request.Evacuate, left, true)
	for _, guest := range recovery.StillDown(s) {
		if guest.Move.Purpose == state.ForEvacuation && guest.Move.From == request.Evacuate {
			return left, errors.New(guest.String())
		}
	}
	if err != nil || len(left) == 0 {
		return left, err
	}
	return left, cmp.Or(runErr, fmt.Errorf("VMs left on %s: %d", request.Evacuate, len(left)))
}

func (a *app) showLeft(s *snapshot.Snapshot, node string, left []plan.Skip, over bool) error {
	return render(a.out, outputTable, left, func(t *table) {
		t.zone = s.Settings.TimeZone
		if len(left) == 0 {
			if over {
				t.line("No VM is left on " + node + ".")
			}
			return
		}
		t.line("These stay on " + node + ":")
		t.row("NAMESPACE", "NAME", "REASON", "MESSAGE")
		for _, row := range left {
			t.row(row.Namespace, row.Name, string(row.Reason), row.Message)
		}
		drawRemedies(t, left)
	})
}
