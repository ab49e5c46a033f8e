package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/rights"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// requestFlags are those that `run` and `plan` share.
type requestFlags struct {
	state.Request
}

func (a *app) addRequestFlags(cmd *cobra.Command, f *requestFlags) {
	flags := cmd.Flags()
	flags.VarP(filter{&f.Selector}, "selector", "l", "Only the VMs with these labels")
	flags.Var(filter{&f.Node}, "node", "Only the moves to this node")
	flags.BoolVar(&f.AllowRestart, "allow-restart", false, "Consent, for this run, to restart the named VMs if they cannot migrate")
	flags.BoolVar(&f.AllowDataLoss, "allow-data-loss", false, "Consent, for this run, that a restart of the named VMs loses what they wrote to local disks")
	flags.BoolVar(&f.IgnoreCooldown, "ignore-cooldown", false, "Move VMs that are resting, also to a node that is flapping")
	flags.BoolVar(&f.IgnoreWindow, "ignore-window", false, "Move VMs outside the window")
	acceptAllNamespaces(cmd)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", a.completeNodes))
	cmd.Annotations, cmd.ValidArgsFunction = map[string]string{takesNamespace: ""}, a.completeVMs
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if _, err := labels.Parse(f.Selector); err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		if (f.AllowRestart || f.AllowDataLoss) && len(args) == 0 {
			return errors.New("--allow-restart and --allow-data-loss need VMs by name")
		}
		return nil
	}
}

// request returns what was asked for. It refuses a name that the snapshot does not know.
func (a *app) request(s *snapshot.Snapshot, f requestFlags, args []string) (state.Request, error) {
	request := f.Request
	request.Namespace = a.namespaceFor(args)
	if _, err := s.Pick(request.Namespace, args); err != nil {
		return request, badInput(err)
	}
	if _, err := s.NodeNamed(request.Node); request.Node != "" && err != nil {
		return request, badInput(fmt.Errorf("--node: %w", err))
	}
	for _, arg := range args {
		target, _ := state.ParseTarget(arg) // Pick has checked it.
		request.VMs = append(request.VMs, target)
	}
	return request, nil
}

// namespaceFor returns the one that -n names. Without -n, names are in the kubeconfig's, and no names mean all.
func (a *app) namespaceFor(names []string) string {
	if len(names) == 0 || a.overrides.Context.Namespace != "" {
		return a.overrides.Context.Namespace
	}
	namespace, _, _ := a.clientConfig().Namespace() // A file can be planned with no kubeconfig.
	return cmp.Or(namespace, metav1.NamespaceDefault)
}

// look reads the cluster for a command that only looks. A right that is missing would show as a closed gate, so it fails instead.
func look(ctx context.Context, c *kube.Client, read func(context.Context, *kube.Client) (*snapshot.Snapshot, error)) (*snapshot.Snapshot, error) {
	s, err := read(ctx, c)
	if err == nil {
		err = s.Parts.Forbidden()
		if err == nil {
			return returns.CaughtUp(s), nil
		}
	} else if !apierrors.IsForbidden(err) {
		return nil, err
	}
	return nil, cmp.Or(rights.OfAViewer(ctx, c), err)
}
