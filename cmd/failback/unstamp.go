package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/backfill"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/text"
)

func (a *app) unstamp() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:     "unstamp",
		Short:   "Remove the stamps that failback added, and no others; no VM restarts",
		Example: "  kubectl label namespace apps vmfailback.io/enabled- && failback unstamp",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			s, err := gather.Basics(cmd.Context(), c)
			if err == nil && s.SettingsErr == nil && len(s.Scope()) > 0 {
				a.note("warning: failback will stamp the VMs of these namespaces again, since they are in scope: " + text.SomeOf(sets.List(s.Scope())))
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
