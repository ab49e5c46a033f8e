package main

import (
	"cmp"
	"context"
	"io"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/rights"
)

// acting adapts a command that needs an operator's rights. If one is missing, it names all that are.
func (a *app) acting(run func(cmd *cobra.Command, c *kube.Client, args []string) error) func(*cobra.Command, []string) error {
	return a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		err := run(cmd, c, args)
		if apierrors.IsForbidden(err) {
			return cmp.Or(rights.OfAnOperator(cmd.Context(), c), err)
		}
		return err
	})
}

// user returns the caller's name for the record, which can do without it.
func (a *app) user(ctx context.Context, c *kube.Client) string {
	name, err := c.User(ctx)
	a.warnOf(err, "the record will not say who did this")
	return name
}

// reserveOutput returns the standard output. If that is to hold data, whatever else the command says goes to standard error.
func (a *app) reserveOutput(format output) io.Writer {
	out := a.out
	if format != outputTable {
		a.out = a.errOut
	}
	return out
}
