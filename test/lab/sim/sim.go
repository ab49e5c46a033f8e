// Package sim simulates what the lab cannot run: kubelets, KubeVirt and Longhorn. It is no kinder than
// the real ones in the ways that matter to failback. It is steered by annotations on nodes.
package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Annotations on a node.
const (
	// Power is "off" while the node has no power. Removing it boots the node.
	Power = "lab.vmfailback.io/power"
	// Reboot reboots the node whenever its value changes, so fast that it never shows NotReady.
	Reboot = "lab.vmfailback.io/reboot"
	// Stall lists the Parts that make no progress on the node.
	Stall = "lab.vmfailback.io/stall"
)

// Part is something on a node that can stall.
type Part string

// The parts.
const (
	// PodStatus stalls leave every pod's status as it was, even across a boot.
	PodStatus Part = "pod-status"
	// Heartbeat stalls leave virt-handler's label and heartbeat as they were.
	Heartbeat Part = "heartbeat"
	// Handler stalls keep virt-handler's pod unready, and so KubeVirt from being Available.
	Handler Part = "virt-handler"
	// LonghornNode stalls keep the Longhorn Node from being Ready.
	LonghornNode Part = "longhorn-node"
	// Driver stalls keep Longhorn's driver out of the CSINode.
	Driver Part = "csi-driver"
	// Migration stalls keep the migrations to the node from ending.
	Migration Part = "migration"
)

// Sim is the simulation of one cluster.
type Sim struct {
	client client.WithWatch
	config *rest.Config
	// dir holds the pods' logs and mounts, and bin the programs of failback's image.
	dir, bin string
	log      klog.Logger
	wake     chan struct{}

	// mu is held for a whole pass.
	mu sync.Mutex
	// boots holds what each running node's kubelet knows of its boot.
	boots map[types.UID]boot
	// pods holds the pods that a kubelet has started.
	pods map[types.UID]*podState
	// startedVMs holds the VMs that have had their one start.
	startedVMs map[types.UID]bool
	// migrating holds when each running migration began.
	migrating map[types.UID]time.Time
	journal   Journal

	// shared guards what the router and the taps read during a pass.
	shared    sync.Mutex
	endpoints map[types.UID]*Container
	tap       *Tap
}

// Journal is what has happened to guests.
type Journal struct {
	// Evictions lists the VMI of each eviction that was asked for, and Migrations of each migration that was created.
	Evictions, Migrations []string
	// MostMigrations is the largest number of migrations that were unfinished at once.
	MostMigrations int
}

// New returns a simulation that has not started.
func New(c client.WithWatch, config *rest.Config, dir, bin string, log klog.Logger) *Sim {
	return &Sim{
		client: c, config: config, dir: dir, bin: bin, log: log, wake: make(chan struct{}, 1),
		boots: map[types.UID]boot{}, pods: map[types.UID]*podState{}, startedVMs: map[types.UID]bool{},
		migrating: map[types.UID]time.Time{}, endpoints: map[types.UID]*Container{},
	}
}

// Run simulates until ctx is cancelled, and then kills the pods' processes.
func (s *Sim) Run(ctx context.Context) {
	const idlePass = 500 * time.Millisecond
	var background sync.WaitGroup
	background.Go(func() { wait.UntilWithContext(ctx, s.renewLeases, leaseEvery) })
	for _, kind := range []string{"VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceReplicaSet", "VirtualMachineInstanceMigration"} {
		background.Go(func() { s.wakeOn(ctx, virtv1.GroupVersion.String(), kind) })
	}
	background.Go(func() { s.wakeOn(ctx, "v1", "Pod") })
	for ctx.Err() == nil {
		if err := s.Pass(ctx); err != nil && ctx.Err() == nil {
			s.log.Info("A pass was incomplete", "cause", err)
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-time.After(idlePass):
		}
	}
	background.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for uid := range s.pods {
		s.forget(uid)
	}
}

func (s *Sim) wakeOn(ctx context.Context, apiVersion, kind string) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind + "List"}}
		if watcher, err := s.client.Watch(ctx, list); err == nil {
			defer watcher.Stop()
			for range watcher.ResultChan() {
				s.ring()
			}
		}
	}, time.Second)
}

func (s *Sim) ring() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// world is the cluster as one pass sees it. It is read live, so no controller acts twice on stale data.
type world struct {
	nodes      corev1.NodeList
	pods       corev1.PodList
	vms        virtv1.VirtualMachineList
	sets       virtv1.VirtualMachineInstanceReplicaSetList
	vmis       virtv1.VirtualMachineInstanceList
	migrations virtv1.VirtualMachineInstanceMigrationList
}

func (w *world) node(name string) *corev1.Node {
	if i := slices.IndexFunc(w.nodes.Items, func(n corev1.Node) bool { return n.Name == name }); i >= 0 {
		return &w.nodes.Items[i]
	}
	return nil
}

func powered(node *corev1.Node) bool { return node != nil && node.Annotations[Power] != "off" }

func stalled(node *corev1.Node, part Part) bool {
	return node != nil && slices.Contains(strings.Split(node.Annotations[Stall], ","), string(part))
}

// Pass lets every simulated controller act once.
func (s *Sim) Pass(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &world{}
	var group errgroup.Group
	for _, list := range []client.ObjectList{&w.nodes, &w.pods, &w.vms, &w.sets, &w.vmis, &w.migrations} {
		group.Go(func() error { return s.client.List(ctx, list) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return errors.Join(
		each(ctx, w, w.nodes.Items, s.syncNode), each(ctx, w, w.migrations.Items, s.syncMigration), each(ctx, w, w.vmis.Items, s.syncVMI),
		each(ctx, w, w.vms.Items, s.syncVM), each(ctx, w, w.sets.Items, s.syncVMIRS), s.syncPods(ctx, w), s.syncPlatform(ctx, w))
}

// each ignores lost races: the write that won causes another pass.
func each[T any](ctx context.Context, w *world, items []T, sync func(context.Context, *world, *T) error) (errs error) {
	for i := range items {
		if err := sync(ctx, w, &items[i]); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}

// Frozen runs work while no simulated controller acts.
func (s *Sim) Frozen(work func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return work()
}

// Journal returns what has happened to guests since ClearJournal.
func (s *Sim) Journal() Journal {
	s.shared.Lock()
	defer s.shared.Unlock()
	return Journal{slices.Clone(s.journal.Evictions), slices.Clone(s.journal.Migrations), s.journal.MostMigrations}
}

// ClearJournal starts the journal afresh.
func (s *Sim) ClearJournal() { s.note(func(j *Journal) { *j = Journal{} }) }

func (s *Sim) note(write func(*Journal)) {
	s.shared.Lock()
	defer s.shared.Unlock()
	write(&s.journal)
}
