// Package mover is the loop that the Job runs. Package moves decides each of its steps.
package mover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/moves"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/apply"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/migration"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Evictor is the descheduler's say in a move.
type Evictor interface {
	// Allows runs the profile's filters.
	Allows(pod *corev1.Pod) bool
	// Evict returns the API server's error, or action.ErrLimit, wrapped.
	Evict(ctx context.Context, pod *corev1.Pod) error
}

// Options say what kind of run this is.
type Options struct {
	Trigger state.Trigger
	Request state.Request
	// JobUID is the Job that this process belongs to, if any.
	JobUID  types.UID
	Evictor Evictor
	// DryRun logs the plan and writes nothing.
	DryRun bool
}

type loop struct {
	Options
	client *kube.Client
	seen   action.Observed
	waker  *kube.Waker
}

// Run moves VMs home until none can move. It fails if any move did.
func Run(ctx context.Context, c *kube.Client, options Options) error {
	self := names.Self()
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("run", self.Name, "kubernetesNode", self.KubernetesNode)))
	defer stop()
	l := &loop{Options: options, client: c, waker: kube.NewWaker()}
	if options.DryRun {
		return l.preview(ctx)
	}
	migration.WakeAtEnds(ctx, c, l.waker)
	run, exit := l.run(ctx, moves.NewRun(self, options.JobUID, options.Trigger, options.Request, time.Now()), nil)
	if exit == nil { // It was told to stop, and gets a moment to record that.
		const patience = 15 * time.Second
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		run, actions := moves.Stop(run, time.Now())
		_, exit = l.run(ctx, run, actions)
	}
	return cmp.Or(exit, &action.Exit{Err: ctx.Err()}).Err
}

// run performs the actions, and then steps until the run exits or ctx ends.
func (l *loop) run(ctx context.Context, run moves.Run, actions []action.Action) (moves.Run, *action.Exit) {
	for {
		exit := apply.All(ctx, l.client, actions, &l.seen, l.apply)
		if exit != nil || ctx.Err() != nil {
			return run, exit
		}
		run, actions = moves.Step(run, l.seen, time.Now())
	}
}

func (l *loop) apply(ctx context.Context, next action.Action) error {
	switch a := next.(type) {
	case action.AskFilters:
		return l.askFilters(ctx, a.Pod)
	case action.AskWebhook:
		steers, err := store.Steers(ctx, l.client)
		l.seen.Steers = steers
		return err
	case action.Recheck:
		err := gather.Refresh(ctx, l.client, l.seen.Cluster, a.Workload, a.Nodes, l.JobUID != "")
		l.seen.State = l.seen.Cluster.Stored
		return err
	case action.ReadMoves:
		s, err := gather.Moves(ctx, l.client, a.Migrations, l.JobUID != "")
		if err == nil {
			l.seen.Moves, l.seen.State = s, s.Stored
		}
		return err
	case action.Migrate:
		ctx, cancel := context.WithTimeout(ctx, action.RequestTimeout)
		defer cancel()
		return migration.Create(ctx, l.client, a.Move, a.Hostname)
	case action.Evict:
		ctx, cancel := context.WithTimeout(ctx, action.RequestTimeout)
		defer cancel()
		return l.Evictor.Evict(ctx, a.Pod)
	case action.Restart:
		ctx, cancel := context.WithTimeout(ctx, action.RequestTimeout)
		defer cancel()
		return l.client.KubeVirt.VirtualMachines(a.Move.Namespace).Restart(ctx, a.Move.Subject.Name, &virtv1.RestartOptions{})
	case action.Cancel:
		return migration.Cancel(ctx, l.client, a.Migration, a.UID)
	case action.Wait:
		return l.waker.Wait(ctx, a.Least, a.Longest)
	}
	return fmt.Errorf("the Job cannot perform %T", next)
}

// askFilters gives them the whole pod, not the snapshot's trimmed one.
func (l *loop) askFilters(ctx context.Context, name snapshot.Name) error {
	l.seen.Pod, l.seen.Allowed = nil, false
	pod := &corev1.Pod{}
	if err := l.client.Get(ctx, name, pod); err != nil {
		return client.IgnoreNotFound(err)
	}
	l.seen.Pod, l.seen.Allowed = pod, l.Evictor.Allows(pod)
	return nil
}

func (l *loop) preview(ctx context.Context) error {
	s, err := gather.ForRun(l.Request)(ctx, l.client)
	if err != nil {
		return err
	}
	s = returns.CaughtUp(s)
	p := plan.Make(s, time.Now(), moves.Options(s, l.Trigger, l.Request))
	logs := p.Logs()
	for _, move := range p.Moves {
		logs = append(logs, action.Info("Would move, but this is a dry run", move.LogValues()...))
	}
	apply.All(ctx, l.client, logs, &l.seen, l.apply)
	return s.Problem()
}
