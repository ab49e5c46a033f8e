package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/lab/sim"
)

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
	tick, err := c.installed(ctx, names.BootWatch)
	if err := errors.Join(err, c.forgetRuns(ctx)); err != nil {
		return err
	}
	var first, idle usage
	err = first.measure(ctx, c.Lab, tick) // The baseline and the first backfill.
	before, beforeErr := store.Load(ctx, c.Failback)
	for err == nil && len(idle.peak) < b.rounds {
		err = idle.measure(ctx, c.Lab, tick)
	}
	requests, tapErr := c.requestsOf(ctx, tick)
	after, afterErr := store.Load(ctx, c.Failback)
	if err := errors.Join(err, beforeErr, tapErr, afterErr); err != nil {
		return err
	}
	before.ObservedAt, before.SucceededAt, before.Origin = after.ObservedAt, after.SucceededAt, after.Origin
	if !reflect.DeepEqual(before, after) {
		return errors.New("an idle tick changed more of the state than its times")
	}
	b.table.add(fmt.Sprintf("An idle tick, %d nodes", c.nodes), idle.peak.in("MiB")+", "+idle.cpu.in("s of CPU"), "")
	b.table.add("The same: its requests", strings.Join(sets.List(requests), ", "), "")
	return nil
}

// requestsOf runs a program through a proxy, and returns the method and last path element of its requests.
func (c *cluster) requestsOf(ctx context.Context, p program) (sets.Set[string], error) {
	proxy, err := sim.ProxyTo(c.Config)
	if err != nil {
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
	err = new(usage).measure(ctx, c.Lab, p)
	return requests, err
}
