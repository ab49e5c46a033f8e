package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"vmfailback.io/failback/test/lab"
)

const maxParallel = 5

// size describes a cluster. The VMs that are away are those of its first few nodes, which have just returned.
type size struct{ nodes, vms, away int }

var (
	edge          = size{3, 12, 4}
	small         = size{50, 1000, 50}
	medium        = size{100, 3000, 30}
	mediumTenfold = size{100, 3000, 300}
	large         = size{500, 10_000, 500}
)

func (s size) returned() int { return (s.away*s.nodes + s.vms - 1) / s.vms }

func (s size) String() string {
	return fmt.Sprintf("%d nodes, %d VMs, %d away", s.nodes, s.vms, s.away)
}

func nodeName(i int) string { return fmt.Sprintf("node-%03d", i) }

func vmName(i int) string { return fmt.Sprint("vm-", i) }

// place returns a VM's first and second choice, and whether it has failed over to the second.
func (s size) place(vm int) (home, second string, away bool) {
	first, round := vm%s.nodes, vm/s.nodes
	next := s.returned() + (round+vm)%(s.nodes-s.returned())
	if next == first {
		next = (next + 1) % s.nodes
	}
	return nodeName(first), nodeName(next), first*(s.vms/s.nodes)+round < s.away
}

// cluster is a real API server full of objects, with the bundle applied. Nothing runs in it but what is measured.
type cluster struct {
	*lab.Lab
	size
	virt *kubeVirt
	// build is the one whose manifests are applied.
	build build
}

// keepOnly stops the other clusters, which would compete for the processor.
func (b *bench) keepOnly(sizes ...size) {
	for s, c := range b.clusters {
		if !slices.Contains(sizes, s) {
			c.Stop()
			delete(b.clusters, s)
		}
	}
}

// cluster returns one of the given size, with this tree's build installed.
func (b *bench) cluster(ctx context.Context, s size) (*cluster, error) {
	if c := b.clusters[s]; c != nil {
		return c, c.use(ctx, b.own)
	}
	fmt.Fprintln(os.Stderr, "bench: Filling a cluster of", s)
	l, err := lab.Start(ctx, b.tools, lab.Options{StoreOnly: true})
	if err != nil {
		return nil, err
	}
	c := &cluster{Lab: l, size: s}
	b.clusters[s] = c
	if err := errors.Join(c.fill(ctx), c.playKubeVirt(ctx)); err != nil {
		return nil, err
	}
	return c, c.use(ctx, b.own)
}

func inParallel(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}
