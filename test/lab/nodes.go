package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab/sim"
)

// Workers returns nodes that have been up for an hour.
func Workers(names ...string) (nodes []*corev1.Node) {
	for _, name := range names {
		nodes = append(nodes, fixture.Node(name, time.Now().Add(-time.Hour)))
	}
	return nodes
}

// AddNodes joins nodes, and waits until they can take VMs.
func (l *Lab) AddNodes(ctx context.Context, nodes ...*corev1.Node) error {
	for _, node := range nodes {
		if err := l.Client.Create(ctx, node); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := l.untilUsable(ctx, node.Name); err != nil {
			return err
		}
	}
	return l.untilDaemonsRun(ctx)
}

// UntilNode waits for a condition of a node.
func (l *Lab) UntilNode(ctx context.Context, name, what string, holds func(*corev1.Node) bool) error {
	return Until(ctx, "node "+name+" "+what, func() (bool, error) {
		node := &corev1.Node{}
		err := l.Client.Get(ctx, client.ObjectKey{Name: name}, node)
		return holds(node), err
	})
}

// untilUsable waits until the taints that mirror a node's state have caught up with it.
func (l *Lab) untilUsable(ctx context.Context, name string) error {
	return l.UntilNode(ctx, name, "is usable", func(node *corev1.Node) bool {
		ready, _ := objects.NodeReady(node)
		return ready && node.Spec.Unschedulable == hasTaint(node, corev1.TaintNodeUnschedulable) &&
			!hasTaint(node, corev1.TaintNodeNotReady) && !hasTaint(node, corev1.TaintNodeUnreachable)
	})
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func (l *Lab) untilDaemonsRun(ctx context.Context) error {
	return Until(ctx, "KubeVirt's and Longhorn's pods run", func() (bool, error) {
		var workers corev1.NodeList
		var sets appsv1.DaemonSetList
		kv := &virtv1.KubeVirt{}
		if err := l.Client.List(ctx, &workers, client.HasLabels{fixture.Worker}); err != nil {
			return false, err
		}
		if err := l.Client.List(ctx, &sets); err != nil {
			return false, err
		}
		if slices.ContainsFunc(sets.Items, func(ds appsv1.DaemonSet) bool { return int(ds.Status.NumberReady) != len(workers.Items) }) {
			return false, nil
		}
		if err := l.Sim.Pass(ctx); err != nil {
			return false, err
		}
		err := l.Client.Get(ctx, client.ObjectKey{Namespace: sim.KubeVirtNamespace, Name: "kubevirt"}, kv)
		return objects.KubeVirtCondition(kv, virtv1.KubeVirtConditionAvailable).Status == corev1.ConditionTrue, err
	})
}

// EditNode changes a node's metadata, spec and status.
func (l *Lab) EditNode(ctx context.Context, name string, edit func(*corev1.Node)) error {
	for _, write := range []func(*corev1.Node) error{
		func(node *corev1.Node) error { return l.Client.Update(ctx, node) },
		func(node *corev1.Node) error { return l.Client.Status().Update(ctx, node) },
	} {
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			node := &corev1.Node{}
			if err := l.Client.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
				return err
			}
			edit(node)
			return write(node)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// annotate sets one of the simulation's annotations, and lets the simulation see it.
func (l *Lab) annotate(ctx context.Context, name, key, value string) error {
	if err := l.Merge(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)); err != nil {
		return err
	}
	_ = l.Sim.Pass(ctx) // What it left undone is done by the next.
	return nil
}

// Cordon cordons or uncordons a node that is up.
func (l *Lab) Cordon(ctx context.Context, name string, cordoned bool) error {
	if err := l.Merge(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, fmt.Sprintf(`{"spec":{"unschedulable":%t}}`, cordoned)); err != nil {
		return err
	}
	return l.untilUsable(ctx, name)
}

// Taint adds a taint or, if it has no effect, removes those with its key.
func (l *Lab) Taint(ctx context.Context, name string, taint corev1.Taint) error {
	return l.EditNode(ctx, name, func(node *corev1.Node) {
		if node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key }); taint.Effect != "" {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	})
}

// Stall stalls the given parts of a node, and releases all others.
func (l *Lab) Stall(ctx context.Context, name string, parts ...sim.Part) error {
	var list []string
	for _, part := range parts {
		list = append(list, string(part))
	}
	return l.annotate(ctx, name, sim.Stall, strings.Join(list, ","))
}

// PowerOff cuts the nodes' power, and waits until the cluster has noticed.
func (l *Lab) PowerOff(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := l.annotate(ctx, name, sim.Power, "off"); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := l.UntilNode(ctx, name, "is seen down", func(node *corev1.Node) bool { return hasTaint(node, corev1.TaintNodeUnreachable) }); err != nil {
			return err
		}
	}
	return nil
}

// PowerOn boots nodes that are off, and waits until they are Ready.
func (l *Lab) PowerOn(ctx context.Context, names ...string) error {
	return l.boot(ctx, names, sim.Power, "on")
}

// Reboot reboots nodes so fast that they never show NotReady.
func (l *Lab) Reboot(ctx context.Context, names ...string) error {
	return l.boot(ctx, names, sim.Reboot, rand.Text())
}

func (l *Lab) boot(ctx context.Context, names []string, key, value string) error {
	for _, name := range names {
		before := &corev1.Node{}
		if err := l.Client.Get(ctx, client.ObjectKey{Name: name}, before); err != nil {
			return err
		}
		if err := l.annotate(ctx, name, key, value); err != nil {
			return err
		}
		err := l.UntilNode(ctx, name, "has booted", func(node *corev1.Node) bool { return node.Status.NodeInfo.BootID != before.Status.NodeInfo.BootID })
		if err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := l.untilUsable(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// Drain runs `kubectl drain` for the guests.
func (l *Lab) Drain(ctx context.Context, name string) error {
	_, err := l.Kubectl(ctx, "drain", name, "--pod-selector="+virtv1.AppLabel+"=virt-launcher", "--delete-emptydir-data", "--timeout=3m")
	return err
}
