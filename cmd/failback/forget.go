package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
)

func (a *app) forget() *cobra.Command {
	var all, allNamespaces bool
	cmd := &cobra.Command{
		Use:   "forget ([vm/|vmirs/|vmi/]NAME... | --all)",
		Short: "Make each VM's present node its remembered home",
		Example: `  failback forget db -n apps
  failback forget --all -A`,
		Annotations:       map[string]string{takesNamespace: ""},
		ValidArgsFunction: a.completeVMs,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case (len(args) > 0) == all:
				return errors.New("name VMs, or else give --all")
			case len(args) > 0 && allNamespaces:
				return errors.New("a name needs a namespace, not --all-namespaces")
			}
			return nil
		},
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			return a.runForget(cmd.Context(), c, args, allNamespaces)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "Every VM in the namespace")
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	return cmd
}

func (a *app) runForget(ctx context.Context, c *kube.Client, args []string, allNamespaces bool) error {
	s, err := lookAtHomes(ctx, c)
	if err != nil {
		return err
	}
	namespace := ""
	if !allNamespaces {
		if namespace, _, err = a.clientConfig().Namespace(); err != nil {
			return err
		}
	}
	places, err := s.Pick(namespace, args)
	if err != nil {
		return badInput(err)
	}
	return a.setHomes(ctx, c, s, home.Forgetting(s, places), false)
}
