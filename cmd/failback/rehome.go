package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
)

type rehomeFlags struct {
	selector, from, to, file string
	here, dryRun             bool
}

func (a *app) rehome() *cobra.Command {
	var f rehomeFlags
	cmd := &cobra.Command{
		Use:   "rehome ([VM...] [-l SELECTOR] [--from NODE] (--to NODE | --here) | -f FILE)",
		Short: "Set remembered homes; the VMs then go there",
		Example: `  failback rehome db -n apps --to node-b
  failback rehome --from old-node --to new-node
  failback status --homes -o json > homes.json && failback rehome -f homes.json`,
		Annotations:       map[string]string{takesNamespace: ""},
		ValidArgsFunction: a.completeVMs,
		Args:              func(_ *cobra.Command, args []string) error { return f.validate(args) },
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			return a.runRehome(cmd.Context(), c, f, args)
		}),
	}
	flags := cmd.Flags()
	flags.VarP(filter{&f.selector}, "selector", "l", "The VMs with these labels")
	flags.Var(filter{&f.from}, "from", "The VMs whose home is this node, even if it is gone")
	flags.Var(filter{&f.to}, "to", "The new home")
	flags.BoolVar(&f.here, "here", false, "Make each VM's present node its home")
	flags.VarP(filter{&f.file}, "filename", "f", "Set the homes in this JSON output of status --homes; - is stdin")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Only show what would change")
	acceptAllNamespaces(cmd)
	cobra.CheckErr(errors.Join(cmd.RegisterFlagCompletionFunc("from", a.completeNodes), cmd.RegisterFlagCompletionFunc("to", a.completeNodes)))
	return cmd
}

func (f rehomeFlags) validate(args []string) error {
	picks := len(args) > 0 || f.selector != "" || f.from != ""
	switch {
	case f.file != "" && (picks || f.to != "" || f.here):
		return errors.New("a file names the VMs and their homes, so -f takes no VM, --selector, --from, --to or --here")
	case f.file != "":
		return nil
	case !picks:
		return errors.New("name VMs, or give --selector, --from or -f")
	case (f.to != "") == f.here:
		return errors.New("say where home is with either --to or --here")
	}
	return nil
}

func (a *app) runRehome(ctx context.Context, c *kube.Client, f rehomeFlags, args []string) error {
	s, err := lookAtHomes(ctx, c)
	if err != nil {
		return err
	}
	namespace := a.namespaceFor(args)
	places, err := s.Pick(namespace, args)
	var orders home.Orders
	switch {
	case err != nil:
	case f.file != "":
		orders, err = a.restoring(s, namespace, f.file)
	default:
		orders, err = home.Rehoming(s, places, f.selector, f.from, f.to)
	}
	if err != nil {
		return badInput(err)
	}
	return a.setHomes(ctx, c, s, orders, f.dryRun)
}

func (a *app) restoring(s *snapshot.Snapshot, namespace, path string) (home.Orders, error) {
	saved, err := dump.ReadHomes(path, a.in)
	if err != nil {
		return home.Orders{}, err
	}
	return home.Restoring(s, slices.DeleteFunc(saved, func(p snapshot.Placement) bool { return namespace != "" && p.Namespace != namespace }))
}

func lookAtHomes(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	s, err := look(ctx, c, gather.ForStatus)
	switch {
	case err != nil:
		return nil, err
	case cmp.Or(s.SettingsErr, s.HomesErr) != nil:
		return nil, exitError{exitProblems, cmp.Or(s.SettingsErr, s.HomesErr)}
	case !s.Settings.RememberHomes:
		return nil, errors.New("rememberHomes is off, so no home is remembered; `failback set-home` changes a node affinity")
	}
	return s, nil
}

// setHomes changes all in one write, or none.
func (a *app) setHomes(ctx context.Context, c *kube.Client, s *snapshot.Snapshot, orders home.Orders, dryRun bool) error {
	var changed []home.Order
	orders.By = a.user(ctx, c)
	err := store.UpdateHomes(ctx, c, func(record *homes.Record) bool {
		changed = orders.Apply(record, s.TakenAt)
		return len(changed) > 0 && !dryRun
	})
	if err != nil {
		return err
	}
	for _, note := range orders.Left {
		a.note("warning: " + note)
	}
	owners := sets.New[types.UID]()
	err = render(a.out, outputTable, changed, func(t *table) {
		for _, o := range changed {
			owners.Insert(o.Owner.UID)
			t.line(fmt.Sprintf("%s/%s: its remembered home is now %s%s", o.Namespace, o.Name, cmp.Or(o.To, "wherever it starts next"), dryRunSuffix(dryRun)))
		}
		if len(changed) == 0 {
			t.line("No remembered home has changed.")
		}
	})
	if !dryRun && slices.ContainsFunc(changed, func(o home.Order) bool { return o.To != o.Node }) {
		_, lookErr := a.foretell(ctx, c, func(w *home.Workload) bool { return owners.Has(homes.OwnerOf(w)) })
		a.warnOf(lookErr, "could not find out what will happen next")
	}
	return err
}

// foretell says what will become of the VMs whose homes have changed, and returns those that are away.
func (a *app) foretell(ctx context.Context, c *kube.Client, changed func(*home.Workload) bool) ([]*home.Workload, error) {
	s, err := look(ctx, c, gather.Narrow)
	if err != nil {
		return nil, err
	}
	lines, away := report.Prospects(s, changed)
	for _, line := range lines {
		a.note(line)
	}
	return away, s.Problem()
}
