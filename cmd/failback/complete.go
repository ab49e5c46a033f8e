package main

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/kube/gather"
)

func (a *app) completeNodes(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	c, err := a.connect(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	s, err := gather.Nodes(cmd.Context(), c)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(s.Nodes)), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeVMs(cmd *cobra.Command, _ []string, _ string) (vms []string, _ cobra.ShellCompDirective) {
	c, err := a.connect(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	targets, _ := a.findTargets(cmd.Context(), c, homeFlags{}, nil) // A failure offers nothing.
	for _, target := range targets {
		vms = append(vms, target.Name.Name)
	}
	return vms, cobra.ShellCompDirectiveNoFileComp
}
