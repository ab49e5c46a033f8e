package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	batchv1 "k8s.io/api/batch/v1"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/backfill"
	"vmfailback.io/failback/jobs/model/names"
)

func (a *app) unstamp() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:     "unstamp",
		Short:   "Remove the stamps that failback added, and no others; no VM restarts",
		Example: "  kubectl delete -k kustomize/overlays/default && failback unstamp",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			if c.Get(cmd.Context(), c.Own(names.BootWatch), &batchv1.CronJob{}) == nil {
				a.note("warning: failback is still installed, so it will stamp the VMs in scope again")
			}
			result, err := backfill.Run(cmd.Context(), c, nil, dryRun)
			return errors.Join(a.say(fmt.Sprintf("%d objects unstamped%s", result.Unstamped, dryRunSuffix(dryRun))), err)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Only count them")
	return cmd
}

func dryRunSuffix(dryRun bool) string {
	if dryRun {
		return " (dry run)"
	}
	return ""
}
