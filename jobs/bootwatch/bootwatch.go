// Package bootwatch is the loop that the CronJob runs. Package returns decides each of its steps.
package bootwatch

import (
	"context"
	"fmt"
	"os"
	"time"

	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/apply"
	"vmfailback.io/failback/jobs/kube/backfill"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/lease"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

// Options are what the manifests decide.
type Options struct {
	// SelfHeal restores the Job's ServiceAccount, ClusterRole and binding if they are missing.
	SelfHeal bool
}

type loop struct {
	client  *kube.Client
	options Options
	seen    action.Observed
	watches gateWatches
	jobs    int
}

// Run does one tick's work. It returns nil if another boot-watch is at work, or if ctx is cancelled.
func Run(ctx context.Context, c *kube.Client, options Options) error {
	self, started := names.Self(), time.Now()
	log := klog.FromContext(ctx).WithValues("run", self.Name, "kubernetesNode", self.KubernetesNode)
	l := &loop{client: c, options: options, watches: gateWatches{client: c, waker: kube.NewWaker()}}
	held, err := lease.Hold(klog.NewContext(ctx, log), c, self, func(ctx context.Context) error {
		stop := extendDeadline(ctx, c, c.Own(os.Getenv(names.EnvJob)))
		defer stop()
		return l.run(ctx, returns.NewTick(self, started))
	})
	switch {
	case ctx.Err() != nil:
		log.Info("Boot-watch was told to stop; the returns that are pending stay so")
	case err != nil:
		return err
	case !held:
		log.Info("Another boot-watch is at work")
	default:
		log.Info("Boot-watch finished", "jobsStarted", l.jobs, "took", time.Since(started).Round(time.Millisecond).String())
	}
	return nil
}

func (l *loop) run(ctx context.Context, tick returns.Tick) error {
	for {
		var actions []action.Action
		tick, actions = returns.Step(tick, l.seen, time.Now())
		if exit := apply.All(ctx, l.client, actions, &l.seen, l.apply); exit != nil {
			return exit.Err
		}
	}
}

func (l *loop) apply(ctx context.Context, next action.Action) error {
	log := klog.FromContext(ctx)
	switch a := next.(type) {
	case action.ReadGates:
		return gather.Gates(ctx, l.client, l.seen.Cluster, a.Nodes)
	case action.EndPause:
		return endPauseIfOver(ctx, l.client)
	case action.Backfill:
		result, err := backfill.Run(ctx, l.client, a.Scope, false)
		log.Info("Backfilled", "stamped", result.Stamped, "unstamped", result.Unstamped, "failed", result.Failed, "error", text.OneLine(err))
		l.seen.BackfillFailed, l.seen.StampsRefused = err != nil, result.Refused
		return ctx.Err()
	case action.StartJob:
		result, err := trigger.Start(ctx, l.client, trigger.Request{Trigger: a.Trigger, Settings: a.Settings, Serves: a.Serves, SelfHeal: l.options.SelfHeal})
		if result.Created {
			l.jobs++
			log.Info("Started the Job", "job", result.Job.Name, "trigger", a.Trigger)
		}
		l.seen.StartErr = err
		return ctx.Err()
	case action.DeleteJob:
		return trigger.Delete(ctx, l.client, a.UID)
	case action.Wait:
		l.watches.set(ctx, a.Nodes)
		return l.watches.waker.Wait(ctx, a.Least, a.Longest)
	}
	return fmt.Errorf("boot-watch cannot perform %T", next)
}
