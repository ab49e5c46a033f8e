package main

import (
	"cmp"
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/descheduler/pkg/descheduler/evictions"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/mover"
)

// restrain sends the evictions of every strategy but failback's own through the planner's rules. The stamp has switched
// off the descheduler's protections, and the webhook's guard lets this program's ServiceAccount pass.
func restrain(registry pluginregistry.Registry, c *kube.Client, dryRun bool) {
	restraint, options := &mover.Restraint{}, mover.Options{JobUID: types.UID(os.Getenv(names.EnvJobUID)), DryRun: dryRun}
	for name, entry := range registry {
		if name == names.PluginFailback {
			continue
		}
		build := entry.PluginBuilder
		entry.PluginBuilder = func(ctx context.Context, args runtime.Object, handle frameworktypes.Handle) (frameworktypes.Plugin, error) {
			return build(ctx, args, restrainedHandle{handle, restrainedEvictor{handle.Evictor(), restraint, c, options}})
		}
		registry[name] = entry
	}
}

type restrainedHandle struct {
	frameworktypes.Handle
	evictor restrainedEvictor
}

func (h restrainedHandle) Evictor() frameworktypes.Evictor { return h.evictor }

type restrainedEvictor struct {
	frameworktypes.Evictor
	restraint *mover.Restraint
	client    *kube.Client
	options   mover.Options
}

func (e restrainedEvictor) Evict(ctx context.Context, pod *corev1.Pod, options evictions.EvictOptions) error {
	var answer error
	err := e.restraint.Evict(ctx, e.client, e.options, pod, func() error {
		answer = e.Evictor.Evict(ctx, pod, options)
		return answer
	})
	// Strategies tell a limit by the error's own type, so the evictor's answer is not wrapped.
	return cmp.Or(answer, err)
}
