package main

import (
	"slices"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/check"
	"vmfailback.io/failback/jobs/kube"
)

type checks struct {
	Checks []check.Result `json:"checks"`
}

func (a *app) check() *cobra.Command {
	var format output
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Prove that the install works; exit 3 if a check fails",
		Example: "  failback check",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			results, err := check.Run(cmd.Context(), c)
			if err != nil {
				return err
			}
			all := checks{results}
			if err := render(a.out, format, all, all.draw); err != nil {
				return err
			}
			if slices.ContainsFunc(results, func(r check.Result) bool { return r.Status == check.Failed }) {
				return exitError{code: exitProblems}
			}
			return nil
		}),
	}
	format.addTo(cmd)
	return cmd
}

func (c checks) draw(t *table) {
	t.row("CHECK", "STATUS", "MESSAGE")
	for _, r := range c.Checks {
		if r.Remedy != "" {
			r.Message += ". " + r.Remedy
		}
		t.row(r.Name, string(r.Status), r.Message)
	}
}
