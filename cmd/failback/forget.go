package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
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
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			return a.runForget(cmd.Context(), c, args, allNamespaces)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "Every VM in the namespace")
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	return cmd
}

func (a *app) runForget(ctx context.Context, c *kube.Client, args []string, allNamespaces bool) error {
	s, err := look(ctx, c, gather.ForStatus)
	switch {
	case err != nil:
		return err
	case cmp.Or(s.SettingsErr, s.HomesErr) != nil:
		return exitError{exitProblems, cmp.Or(s.SettingsErr, s.HomesErr)}
	case !s.Settings.RememberHomes:
		return errors.New("rememberHomes is off, so there is nothing to forget; `failback set-home` changes a node affinity")
	}
	namespace := ""
	if !allNamespaces {
		if namespace, _, err = a.clientConfig().Namespace(); err != nil {
			return err
		}
	}
	places, err := pick(s, namespace, args)
	if err != nil {
		return err
	}
	var forgotten []snapshot.Placement
	err = store.UpdateHomes(ctx, c, func(record *homes.Record) {
		forgotten = remember.Forget(record, places)
	})
	if err != nil {
		return err
	}
	return render(a.out, outputTable, forgotten, func(t *table) {
		for _, place := range forgotten {
			t.line(fmt.Sprintf("%s/%s: its remembered home is now %s", place.Namespace, place.Name, cmp.Or(place.Node, "wherever it starts next")))
		}
		if len(forgotten) == 0 {
			t.line("No remembered home has changed.")
		}
	})
}
