package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func (c *cluster) baseline(ctx context.Context) error {
	s, err := gather.Basics(ctx, c.Failback)
	if err != nil {
		return err
	}
	for i := range c.returned() {
		s.Nodes[nodeName(i)].Status.NodeInfo.BootID = "earlier"
	}
	_, err = store.Update(ctx, c.Failback, func(st *state.State) { returns.Observe(st, s.Nodes, &s.Settings, time.Now().Add(-time.Minute)) })
	return err
}

// jobUsage adds the seconds from the start to the first move.
type jobUsage struct {
	usage
	firstMove series
}

// measure runs the program on the rewound cluster. If triggered, boot-watch runs first, and the program gets its Job's environment.
func (u *jobUsage) measure(ctx context.Context, c *cluster, p program, triggered bool) error {
	if err := c.rewind(ctx); err != nil {
		return err
	}
	if triggered {
		job, err := c.trigger(ctx, new(usage))
		if err != nil {
			return err
		}
		p.env = environment(job.Spec.Template.Spec.Containers[0])
	}
	started, err := u.usage.measure(ctx, c.Lab, p)
	moves := c.virt.moves()
	if err != nil || len(moves) != c.away {
		return errors.Join(err, fmt.Errorf("%s asked for %d moves, not %d", p.path, len(moves), c.away))
	}
	u.firstMove = append(u.firstMove, moves[0].Sub(started).Seconds())
	return nil
}

// trigger measures a boot-watch that must start the Job.
func (c *cluster) trigger(ctx context.Context, u *usage) (*batchv1.Job, error) {
	watch, err := installed(ctx, c.Lab, names.BootWatch)
	if err == nil {
		_, err = u.measure(ctx, c.Lab, watch)
	}
	job, getErr := trigger.Current(ctx, c.Failback)
	if err != nil || job == nil {
		return nil, errors.Join(err, getErr, errors.New("boot-watch started no Job"))
	}
	return job, nil
}

func (b *bench) job(ctx context.Context) error {
	b.keepOnly()
	few, err := b.cluster(ctx, medium)
	if err != nil {
		return err
	}
	many, err := b.cluster(ctx, mediumTenfold)
	if err != nil {
		return err
	}
	ourProgram, stockProgram, err := b.deschedulers(ctx, few.Lab)
	tenfoldProgram, _, tenfoldErr := b.deschedulers(ctx, many.Lab)
	var ours, byHand, entangled, stock, tenfold jobUsage
	// One such VMI, anywhere, means no lead and a list of all pods.
	farReaching := fixture.VMI("far").Home().With(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Affinity.PodAntiAffinity = fixture.Avoid("far", corev1.LabelTopologyZone)
	})
	for err = errors.Join(err, tenfoldErr); err == nil && len(ours.peak) < b.rounds; {
		err = errors.Join(ours.measure(ctx, few, ourProgram, true), stock.measure(ctx, few, stockProgram, false),
			byHand.measure(ctx, few, ourProgram, false),
			few.Client.Create(ctx, farReaching.Object()), entangled.measure(ctx, few, ourProgram, true), few.Client.Delete(ctx, farReaching.Object()))
		if len(ours.peak)%2 == 1 { // It takes minutes, at the Job's rate limit.
			err = errors.Join(err, tenfold.measure(ctx, many, tenfoldProgram, true))
		}
	}
	if err != nil {
		return err
	}
	b.table.compare(medium.String()+": Job start to first move", "s", ours.firstMove, "stock", stock.firstMove, 1.5)
	b.table.compare("The same, started by `failback run`", "s", byHand.firstMove, "stock", stock.firstMove, 1.5)
	b.table.compare("The same, if some VM has zone anti-affinity", "s", entangled.firstMove, "stock", stock.firstMove, 1.5)
	b.table.compare("The same: peak memory of the whole run", "MiB", ours.peak, "stock", stock.peak, 1)
	b.table.compare("Ten times the VMs away: start to first move", "s", tenfold.firstMove, "30 away", ours.firstMove, 0)
	b.table.compare("The same: CPU of the whole run", "s", tenfold.cpu, "30 away", ours.cpu, 12)
	return nil
}

func (c *cluster) cli(args ...string) program {
	return program{filepath.Join(c.Bin, "failback"), args, []string{"KUBECONFIG=" + c.Kubeconfig}}
}

// plansEveryMove rules out a plan that is cheap because it gives up early.
func (c *cluster) plansEveryMove(ctx context.Context) error {
	var p plan.Plan
	out, err := c.Command(ctx, filepath.Join(c.Bin, "failback"), "plan", "-o", "json").Output()
	if err = errors.Join(err, json.Unmarshal(out, &p)); err != nil || len(p.Moves) != c.away {
		return errors.Join(err, fmt.Errorf("the plan for %s has %d moves", c.size, len(p.Moves)))
	}
	return nil
}

// allPods gives the last VM to move a rule about other pods, so that every plan must hold them all.
func (b *bench) allPods(ctx context.Context) error {
	b.keepOnly(large)
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	last := fixture.VM(fmt.Sprint("vm-", c.vms-c.nodes+c.returned()-1)).Object()
	setRule := func(rule string) error {
		return c.Merge(ctx, last, `{"spec":{"template":{"spec":{"affinity":{"podAntiAffinity":`+rule+`}}}}}`)
	}
	jobProgram, _, err := b.deschedulers(ctx, c.Lab)
	if err := errors.Join(err, setRule("{}"), c.rewind(ctx)); err != nil {
		return err
	}
	var watch usage
	var job jobUsage
	_, err = c.trigger(ctx, &watch)
	if err := errors.Join(err, job.measure(ctx, c, jobProgram, true), setRule("null")); err != nil {
		return err
	}
	b.table.add(large.String()+", all pods held: peak memory (one run)", "boot-watch "+watch.peak.in("MiB")+", the Job "+job.peak.in("MiB"), "", "", true)
	return nil
}

func (b *bench) large(ctx context.Context) error {
	b.keepOnly(large)
	tenth, err := b.cluster(ctx, small)
	if err != nil {
		return err
	}
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	jobProgram, stockProgram, err := b.deschedulers(ctx, c.Lab)
	var stock, job jobUsage
	var watch, status, planAll, planTenth usage
	measure := func(u *usage, c *cluster, p program) error {
		_, err := u.measure(ctx, c.Lab, p)
		return err
	}
	for err == nil && len(stock.peak) < b.rounds {
		err = stock.measure(ctx, c, stockProgram, false)
		_, watchErr := c.trigger(ctx, &watch)
		err = errors.Join(err, watchErr, measure(&status, c, c.cli("status")), measure(&planAll, c, c.cli("plan")), measure(&planTenth, tenth, tenth.cli("plan")))
	}
	if err := errors.Join(err, c.plansEveryMove(ctx), tenth.plansEveryMove(ctx), job.measure(ctx, c, jobProgram, true)); err != nil {
		return err
	}
	b.table.compare(large.String()+": boot-watch's peak memory", "MiB", watch.peak, "stock", stock.peak, 0.25)
	b.table.compare("The same: peak memory of `status`", "MiB", status.peak, "stock", stock.peak, 0.25)
	b.table.compare("The same: the Job's peak memory (one run)", "MiB", job.peak, "stock", stock.peak, 0)
	b.table.compare("The same: Job start to first move (one run)", "s", job.firstMove, "stock", stock.firstMove, 0)
	b.table.compare("The same: CPU of `plan`", "s", planAll.cpu, small.String(), planTenth.cpu, 12)
	return nil
}
