package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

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

// place returns a VM's home, and where it runs.
func (s size) place(vm int) (home, now string) {
	home = nodeName(vm % s.nodes)
	if vm%s.nodes*(s.vms/s.nodes)+vm/s.nodes >= s.away {
		return home, home
	}
	return home, nodeName(s.returned() + (vm/s.nodes+vm)%(s.nodes-s.returned()))
}

// cluster is a real API server full of objects, with the bundle applied. Nothing runs in it but what is measured.
type cluster struct {
	*lab.Lab
	size
	virt *instantKubeVirt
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

func (b *bench) cluster(ctx context.Context, s size) (*cluster, error) {
	if c := b.clusters[s]; c != nil {
		return c, nil
	}
	fmt.Fprintln(os.Stderr, "bench: Filling a cluster of", s)
	l, err := lab.Start(ctx, b.tools, lab.Options{StoreOnly: true})
	if err != nil {
		return nil, err
	}
	c := &cluster{Lab: l, size: s}
	b.clusters[s] = c
	if err := errors.Join(inParallel(ctx, s.nodes, c.addNode), inParallel(ctx, s.vms, c.addVM), c.playKubeVirt(ctx)); err != nil {
		return nil, err
	}
	if _, err := l.Kubectl(ctx, "apply", "-k", lab.DefaultOverlay); err != nil {
		return nil, err
	}
	return c, l.Set(ctx, lab.Settings{"settleTime": "0", "maxParallel": "5"})
}

func inParallel(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

func (c *cluster) addNode(ctx context.Context, i int) error {
	node := fixture.Node(nodeName(i), time.Now().Add(-time.Hour))
	node.Annotations = map[string]string{virtv1.VirtHandlerHeartbeat: gates.Format(time.Now().Add(24 * time.Hour))}
	// A real node has a label for every CPU feature, and lists its images.
	for feature := range 100 {
		node.Labels[fmt.Sprint(virtv1.CPUFeatureLabel, "feature", feature)] = "true"
	}
	for range 30 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{"image@sha256:" + rand.String(64), "image:" + rand.String(40)}})
	}
	return c.Client.Create(ctx, node)
}

func (c *cluster) addVM(ctx context.Context, i int) error {
	home, now := c.place(i)
	vm := fixture.VM(fmt.Sprint("vm-", i)).Home(home).Eviction(virtv1.EvictionStrategyLiveMigrate).Stamped().Object()
	if err := c.Client.Create(ctx, vm); err != nil {
		return err
	}
	vmi := fixture.Instance(vm)
	fixture.MarkRunning(vmi, now, true, time.Now())
	if err := c.Client.Create(ctx, vmi); err != nil {
		return err
	}
	pod := fixture.Launcher(vmi)
	pod.Spec.NodeName = now
	if err := c.Client.Create(ctx, pod); err != nil {
		return err
	}
	pod.Status = fixture.RunningStatus(pod, time.Now(), true)
	return c.Client.Status().Update(ctx, pod)
}
