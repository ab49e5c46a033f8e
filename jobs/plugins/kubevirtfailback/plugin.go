// Package kubevirtfailback is the descheduler strategy that brings VMs home.
package kubevirtfailback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/descheduler/pkg/descheduler/evictions"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/jobs/mover"
	"vmfailback.io/failback/jobs/plugins/internal/cluster"
)

type plugin struct {
	handle frameworktypes.Handle
	client *kube.Client
	dryRun bool
}

var _ frameworktypes.DeschedulePlugin = &plugin{}

// Register adds the plugin to a registry.
func Register(registry pluginregistry.Registry) {
	var connector cluster.Connector
	build := func(ctx context.Context, _ runtime.Object, handle frameworktypes.Handle) (frameworktypes.Plugin, error) {
		client, dryRun, err := connector.Connect(ctx, handle)
		return &plugin{handle: handle, client: client, dryRun: dryRun}, err
	}
	pluginregistry.Register(names.PluginFailback, build, &plugin{}, &args{}, nil, func(runtime.Object) {}, registry)
}

func (*plugin) Name() string { return names.PluginFailback }

// Deschedule moves VMs from the given nodes to their homes, and waits until they are there.
func (p *plugin) Deschedule(ctx context.Context, nodes []*corev1.Node) *frameworktypes.Status {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("plugin", names.PluginFailback))
	request, err := state.ParseRequest(os.Getenv(names.EnvRequest))
	if err != nil {
		return &frameworktypes.Status{Err: err}
	}
	err = mover.Run(ctx, p.client, mover.Options{
		Request: request,
		Trigger: cmp.Or(state.Trigger(os.Getenv(names.EnvTrigger)), state.TriggerManual),
		JobUID:  types.UID(os.Getenv(names.EnvJobUID)),
		Evictor: evictor{p.handle.Evictor(), nodes},
		DryRun:  p.dryRun,
	})
	if err != nil {
		return &frameworktypes.Status{Err: errors.New(text.OneLine(err))}
	}
	return nil
}

// evictor lets the profile have its say.
type evictor struct {
	profile frameworktypes.Evictor
	// nodes are those that the policy's nodeSelector lets pods be taken from.
	nodes []*corev1.Node
}

func (e evictor) Allows(pod *corev1.Pod) bool {
	return slices.ContainsFunc(e.nodes, func(n *corev1.Node) bool { return n.Name == pod.Spec.NodeName }) &&
		e.profile.Filter(pod) && e.profile.PreEvictionFilter(pod)
}

func (e evictor) Evict(ctx context.Context, pod *corev1.Pod) error {
	err := e.profile.Evict(ctx, pod, evictions.EvictOptions{StrategyName: names.PluginFailback})
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*evictions.EvictionNodeLimitError)), errors.As(err, new(*evictions.EvictionNamespaceLimitError)),
		errors.As(err, new(*evictions.EvictionTotalLimitError)):
		return fmt.Errorf("%w: %w", action.ErrLimit, err)
	case strings.Contains(err.Error(), "(ignoring)"): // The descheduler turns a 429 into this text.
		return apierrors.NewTooManyRequests(err.Error(), 0)
	}
	return err
}
