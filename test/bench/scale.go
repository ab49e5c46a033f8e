package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
	"vmfailback.io/failback/test/lab/sim"
)

func (c *cluster) baseline(ctx context.Context) error {
	s, err := snapshot.Basics(ctx, c.Failback)
	if err != nil {
		return err
	}
	for i := range c.returned() {
		s.Nodes[nodeName(i)].Status.NodeInfo.BootID = "earlier"
	}
	_, err = state.Update(ctx, c.Failback, func(st *state.State) { st.Observe(s.Nodes, &s.Settings, time.Now().Add(-time.Minute)) })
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
	var ours, byHand, stock, tenfold jobUsage
	for err = errors.Join(err, tenfoldErr); err == nil && len(ours.peak) < b.rounds; {
		err = errors.Join(ours.measure(ctx, few, ourProgram, true), stock.measure(ctx, few, stockProgram, false),
			byHand.measure(ctx, few, ourProgram, false))
		if len(ours.peak)%2 == 1 { // It takes minutes, at the Job's rate limit.
			err = errors.Join(err, tenfold.measure(ctx, many, tenfoldProgram, true))
		}
	}
	if err != nil {
		return err
	}
	b.table.compare(medium.String()+": Job start to first move", "s", ours.firstMove, "stock", stock.firstMove, 1.5)
	b.table.compare("The same, started by `failback run`", "s", byHand.firstMove, "stock", stock.firstMove, 1.5)
	b.table.compare("The same: peak memory of the whole run", "MiB", ours.peak, "stock", stock.peak, 1)
	b.table.compare("Ten times the VMs away: start to first move", "s", tenfold.firstMove, "30 away", ours.firstMove, 0)
	b.table.compare("The same: CPU of the whole run", "s", tenfold.cpu, "30 away", ours.cpu, 12)
	return nil
}

func (c *cluster) cli(args ...string) program {
	return program{filepath.Join(c.Bin, "failback"), args, []string{"KUBECONFIG=" + c.Kubeconfig}}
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
	var watch, status, plan, planTenth usage
	measure := func(u *usage, c *cluster, p program) error {
		_, err := u.measure(ctx, c.Lab, p)
		return err
	}
	for err == nil && len(stock.peak) < b.rounds {
		err = stock.measure(ctx, c, stockProgram, false)
		_, watchErr := c.trigger(ctx, &watch)
		err = errors.Join(err, watchErr, measure(&status, c, c.cli("status")), measure(&plan, c, c.cli("plan")), measure(&planTenth, tenth, tenth.cli("plan")))
	}
	if err := errors.Join(err, job.measure(ctx, c, jobProgram, true)); err != nil {
		return err
	}
	b.table.compare(large.String()+": boot-watch's peak memory", "MiB", watch.peak, "stock", stock.peak, 0.25)
	b.table.compare("The same: peak memory of `status`", "MiB", status.peak, "stock", stock.peak, 0.25)
	b.table.compare("The same: the Job's peak memory (one run)", "MiB", job.peak, "stock", stock.peak, 0)
	b.table.compare("The same: Job start to first move (one run)", "s", job.firstMove, "stock", stock.firstMove, 0)
	b.table.compare("The same: CPU of `plan`", "s", plan.cpu, small.String(), planTenth.cpu, 12)
	return nil
}

func (b *bench) idle(ctx context.Context) error {
	b.keepOnly(large)
	for _, s := range []size{edge, large} {
		c, err := b.cluster(ctx, s)
		if err != nil {
			return err
		}
		if err := b.idleTicks(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) idleTicks(ctx context.Context, c *cluster) error {
	tick, err := installed(ctx, c.Lab, names.BootWatch)
	if err := errors.Join(err, c.ForgetState(ctx)); err != nil {
		return err
	}
	var first, idle usage
	_, err = first.measure(ctx, c.Lab, tick) // The baseline and the first backfill.
	for err == nil && len(idle.peak) < b.rounds {
		_, err = idle.measure(ctx, c.Lab, tick)
	}
	requests, tapErr := c.requestsOf(ctx, tick)
	if err != nil || tapErr != nil {
		return errors.Join(err, tapErr)
	}
	allowed := sets.New("GET failback-boot-watch", "GET failback-config", "GET failback-state", "GET namespaces", "GET nodes", "PUT failback-boot-watch", "PUT failback-state")
	b.table.add(fmt.Sprintf("An idle tick, %d nodes", c.nodes), idle.peak.in("MiB")+", "+idle.cpu.in("s of CPU"), "",
		"reads no pod or VM, writes only its Lease and state", allowed.HasAll(slices.Collect(maps.Keys(requests))...))
	return nil
}

// requestsOf runs a program through a proxy, and returns the method and last path element of its requests.
func (c *cluster) requestsOf(ctx context.Context, p program) (sets.Set[string], error) {
	upstream, err := url.Parse(c.Config.Host)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	if proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(c.Config)); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	requests := sets.New[string]()
	server := c.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		requests.Insert(r.Method + " " + path.Base(r.URL.Path))
		mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	kubeconfig := filepath.Join(c.Dir, "proxy.kubeconfig")
	err = sim.WriteKubeconfig(kubeconfig, &rest.Config{Host: server.URL, BearerToken: c.Config.BearerToken, TLSClientConfig: rest.TLSClientConfig{CAData: sim.CertificateOf(server)}})
	if err != nil {
		return nil, err
	}
	p.args = append(slices.Clone(p.args), "--kubeconfig="+kubeconfig)
	_, err = new(usage).measure(ctx, c.Lab, p)
	return requests, err
}
