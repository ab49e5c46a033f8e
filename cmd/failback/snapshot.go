package main

import (
	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/kube/gather"
)

func (a *app) snapshot() *cobra.Command {
	format := outputYAML
	cmd := &cobra.Command{
		Use:     "snapshot",
		Short:   "Write what `failback plan -f` needs, with no cloud-init data or environment values",
		Example: "  failback snapshot > site.yaml",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			s, err := gather.ForForecast(cmd.Context(), c)
			if err != nil {
				return err
			}
			if problem := s.Problem(); problem != nil {
				a.note("warning: " + problem.Error())
			}
			if format == outputJSON {
				return dump.WriteJSON(a.out, s)
			}
			return dump.WriteYAML(a.out, s)
		}),
	}
	format.addTo(cmd)
	return cmd
}
