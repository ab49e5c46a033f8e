package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/affinity"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

type homeFlags struct {
	nodes                                            []string
	selector                                         string
	here, all, allNamespaces, replace, clear, dryRun bool
	format                                           output
}

func (a *app) setHome() *cobra.Command {
	var f homeFlags
	cmd := &cobra.Command{
		Use:   "set-home ([vm/|vmirs/]NAME... | --all | -l SELECTOR) (--nodes NODE,... | --here | --clear)",
		Short: "Write the preferred node affinity of VMs and replica sets",
		Long: `Write the preferred node affinity of VMs and replica sets. Named nodes get the weights 100, 50, 25
and so on. Required affinity is kept. A VM that is then away goes home by the usual rules, and the
command says how. KubeVirt may mark a VM RestartRequired, but failback reads the template.`,
		Example: `  failback set-home db -n apps --nodes node-a,node-b
  failback set-home --all -A --here    # every VM is home where it runs now
  failback set-home db -n apps --here --dry-run -o yaml    # a patch for Git`,
		Annotations:       map[string]string{takesNamespace: ""},
		ValidArgsFunction: a.completeVMs,
		Args: func(_ *cobra.Command, args []string) error {
			if _, err := labels.Parse(f.selector); err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			switch {
			case (len(args) > 0) == (f.all || f.selector != ""):
				return errors.New("name VMs, or else give --all or --selector")
			case len(args) > 0 && f.allNamespaces:
				return errors.New("a name needs a namespace, not --all-namespaces")
			case f.clear && (len(f.nodes) > 0 || f.here):
				return errors.New("--clear removes a home, so it takes neither --nodes nor --here")
			case !f.clear && (len(f.nodes) > 0) == f.here:
				return errors.New("say where home is with either --nodes or --here")
			}
			return nil
		},
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			return a.runSetHome(cmd.Context(), c, f, args)
		}),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.nodes, "nodes", nil, "Homes, best first")
	flags.BoolVar(&f.here, "here", false, "Make each VM's present node its home")
	flags.BoolVar(&f.all, "all", false, "Every VM and replica set in the namespace")
	flags.StringVarP(&f.selector, "selector", "l", "", "The VMs and replica sets with these labels")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	flags.BoolVar(&f.clear, "clear", false, "Remove the preferred terms that name nodes")
	f.format.addTo(cmd)
	flags.BoolVar(&f.replace, "replace", false, "Also drop preferred terms that name no node, such as a zone")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Only show what would be written")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("nodes", a.completeNodes))
	return cmd
}

func (a *app) runSetHome(ctx context.Context, c *kube.Client, f homeFlags, args []string) error {
	s, err := gather.Nodes(ctx, c)
	if err != nil {
		return err
	}
	writer := &affinity.Writer{Client: c, Cluster: s, Clear: f.clear, Replace: f.replace, DryRun: f.dryRun}
	for _, name := range f.nodes {
		node, err := s.NodeNamed(strings.TrimSpace(name))
		if err != nil {
			return badInput(err)
		}
		writer.Homes = append(writer.Homes, node)
	}
	if _, err := home.RankerOf(s).Prefer(writer.Homes, nil); err != nil {
		return badInput(err)
	}
	targets, err := a.findTargets(ctx, c, f, args)
	if err != nil {
		return err
	}
	failures, written := 0, sets.New[affinity.Target]()
	for _, target := range targets {
		change, err := writer.Set(ctx, target)
		if apierrors.IsForbidden(err) && len(targets) == 1 {
			return err
		}
		if err != nil {
			failures++
			a.note(fmt.Sprintf("error: %s %s: %s", target.Kind, target.Name, text.OneLine(err)))
			continue
		}
		written.Insert(target)
		if err := a.showChange(f, target, change); err != nil {
			return err
		}
	}
	if len(written) > 0 && !f.dryRun {
		a.warnOf(a.startTheWayHome(ctx, c, written), "no move has been started, so run `failback run`")
	}
	if failures > 0 {
		return fmt.Errorf("%d of %d were left as they were", failures, len(targets))
	}
	return nil
}

func (a *app) startTheWayHome(ctx context.Context, c *kube.Client, written sets.Set[affinity.Target]) error {
	away, err := a.foretell(ctx, c, func(w *home.Workload) bool {
		owner := w.Subject()
		return written.Has(affinity.Target{Kind: owner.Kind, Name: snapshot.Name{Namespace: owner.Namespace, Name: owner.Name}})
	})
	if err == nil && len(away) > 0 {
		_, err = store.Update(ctx, c, func(st *state.State) { returns.OweNewHomes(st, away, time.Now()) })
	}
	return err
}

func (a *app) showChange(f homeFlags, target affinity.Target, change affinity.Change) error {
	if f.format == outputYAML {
		if err := a.say("---"); err != nil {
			return err
		}
	}
	return render(a.out, f.format, change.Patch, func(t *table) {
		what := "home is " + strings.Join(change.Homes, ", then ")
		if f.clear {
			what = "its affinity names no node"
		}
		t.line(fmt.Sprintf("%s %s: %s%s", target.Kind, target.Name, what, dryRunSuffix(f.dryRun)))
	})
}

// findTargets resolves every name before anything is written.
func (a *app) findTargets(ctx context.Context, c *kube.Client, f homeFlags, args []string) ([]affinity.Target, error) {
	namespace, _, err := a.clientConfig().Namespace()
	if err != nil {
		return nil, err
	}
	if f.allNamespaces {
		namespace = ""
	}
	if len(args) == 0 {
		targets, err := affinity.Find(ctx, c, "", kube.Query{Namespace: namespace, LabelSelector: f.selector})
		if err == nil && len(targets) == 0 {
			err = badInput(errors.New("no VM or replica set matches; check --namespace and --selector"))
		}
		return targets, err
	}
	var targets []affinity.Target
	for _, arg := range args {
		target, err := state.ParseTarget(arg)
		kind, name := target.Kind, target.Name
		if err != nil {
			return nil, badInput(err)
		}
		if kind == names.KindVMI {
			return nil, badInput(errors.New("a VMI's own affinity cannot be changed, so name its owner"))
		}
		switch found, err := affinity.Find(ctx, c, kind, kube.Query{Namespace: namespace, Name: name}); {
		case err != nil:
			return nil, err
		case len(found) == 0:
			return nil, badInput(fmt.Errorf("there is no VM or replica set %q in namespace %s; a VMI's own affinity cannot be changed, so name its owner", name, namespace))
		case len(found) > 1:
			return nil, badInput(fmt.Errorf("%q is both a VM and a replica set; write vm/%[1]s or vmirs/%[1]s", name))
		default:
			targets = append(targets, found[0])
		}
	}
	return targets, nil
}
