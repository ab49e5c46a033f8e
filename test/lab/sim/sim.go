// Package sim simulates what the lab cannot run: kubelets, guests, virt-handler and Longhorn. The files named
// standin play virt-controller and virt-api too, unless the real ones run. None of it is kinder than the real
// thing in the ways that matter to failback. It is steered by annotations on nodes and on VMIs.
package sim

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	// HeartbeatEvery is the time between virt-handler's heartbeats, such as 125s.
	HeartbeatEvery = "lab.vmfailback.io/heartbeat-every"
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
	// InstanceManager stalls leave the node without Longhorn's instance manager.
	InstanceManager Part = "instance-manager"
	// Migration stalls keep the migrations to the node from ending.
	Migration Part = "migration"
	// PreparingTarget stalls keep the migrations to the node in that phase, where a delete does not end them.
	PreparingTarget Part = "preparing-target"
	// DeadGuests stalls keep virt-handler from noticing that a guest has died, as in a reboot. Its VMI stays Running.
	DeadGuests Part = "dead-guests"
)

// Sim is the simulation of one cluster.
type Sim struct {
	client client.WithWatch
	config *rest.Config
	// dir holds the pods' logs and mounts, and bin the programs of failback's image.
	dir, bin string
	log      klog.Logger
	wake     chan struct{}
	lists    *lists
	// standIn is nil if the real virt-controller and virt-api run.
	standIn    *standIn
	asKubeVirt client.Client

	// mu is held for a whole pass.
	mu sync.Mutex
	// boots holds what each running node's kubelet knows of its boot.
	boots map[types.UID]boot
	// pods holds the pods that a kubelet has started.
	pods map[types.UID]*podState
	// guests holds the VMIs that a virt-handler has taken over, and handlers each node's client.
	guests   map[types.UID]*guest
	handlers map[string]client.Client

	// shared guards what the router, the taps and the webhooks use during a pass.
	shared    sync.Mutex
	journal   Journal
	endpoints map[types.UID]*Container
	tap       *Tap
}

// Options say where a simulation runs.
type Options struct {
	// Dir is for the pods' logs and mounts, and Bin holds the programs of failback's image.
	Dir, Bin string
	Log      klog.Logger
	// RealKubeVirt leaves the work of virt-controller and virt-api to them.
	RealKubeVirt bool
}

// New returns a simulation that has not started. The client and its config are the administrator's.
func New(c client.WithWatch, config *rest.Config, options Options) (s *Sim, err error) {
	s = &Sim{
		config: rest.CopyConfig(config), lists: &lists{kept: map[string]client.ObjectList{}}, dir: options.Dir, bin: options.Bin, log: options.Log, wake: make(chan struct{}, 1),
		boots: map[types.UID]boot{}, pods: map[types.UID]*podState{}, guests: map[types.UID]*guest{},
		handlers: map[string]client.Client{}, endpoints: map[types.UID]*Container{},
	}
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeNoter{next, s.lists} })
	if s.client, err = client.NewWithWatch(s.config, client.Options{Scheme: c.Scheme(), Mapper: c.RESTMapper()}); err != nil {
		return nil, err
	}
	s.asKubeVirt, err = s.impersonate(controllerUser, nil)
	if !options.RealKubeVirt {
		s.standIn = newStandIn(s.asKubeVirt)
	}
	return s, err
}

// Run simulates until ctx is cancelled, and then kills the pods' processes.
func (s *Sim) Run(ctx context.Context) {
	const idlePass = 500 * time.Millisecond
	var background sync.WaitGroup
	background.Go(func() { wait.UntilWithContext(ctx, s.renewLeases, leaseEvery) })
	for _, kind := range []string{"KubeVirt", "VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceReplicaSet", "VirtualMachineInstanceMigration"} {
		background.Go(func() { s.wakeOn(ctx, virtv1.GroupVersion.String(), kind) })
	}
	background.Go(func() { s.wakeOn(ctx, "v1", "Pod") })
	background.Go(func() { s.wakeOn(ctx, "v1", "Node") })
	for ctx.Err() == nil {
		if err := s.pass(ctx); err != nil && ctx.Err() == nil {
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
			s.lists.drop(resourceOf(kind))
			for range watcher.ResultChan() {
				s.lists.drop(resourceOf(kind))
				if kind != "Node" { // Heartbeats would ring all the time.
					s.ring()
				}
			}
		}
		s.lists.drop(resourceOf(kind))
	}, time.Second)
}

func (s *Sim) ring() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Sim) ringIn(delay time.Duration) { time.AfterFunc(delay, s.ring) }

func powered(node *corev1.Node) bool { return node != nil && node.Annotations[Power] != "off" }

func stalled(node *corev1.Node, part Part) bool {
	return node != nil && slices.Contains(strings.Split(node.Annotations[Stall], ","), string(part))
}

// Pass lets every simulated controller act once, on all that has been written so far.
func (s *Sim) Pass(ctx context.Context) error {
	s.lists.dropAll()
	return s.pass(ctx)
}

func (s *Sim) pass(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w, err := s.readWorld(ctx)
	if err != nil {
		return err
	}
	err = errors.Join(each(ctx, w, w.nodes.Items, s.syncNode), s.syncHandlers(ctx, w), s.syncPods(ctx, w))
	if s.standIn != nil {
		err = errors.Join(err, s.standIn.pass(ctx, w))
	}
	return errors.Join(err, s.syncPlatform(ctx, w))
}

// Frozen runs work while no simulated controller acts.
func (s *Sim) Frozen(work func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.lists.dropAll()
	return work()
}
