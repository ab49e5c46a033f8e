package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

// rewind puts the VMs that were away back there, and reboots their homes. Boot-watch itself
// records the nodes before that, because each build may have its own format of the state.
func (c *cluster) rewind(ctx context.Context) error {
	c.virt.takeRecord()
	err := inParallel(ctx, c.vms, func(ctx context.Context, i int) error {
		if _, second, away := c.place(i); away {
			return c.put(ctx, vmName(i), second)
		}
		return nil
	})
	err = errors.Join(err, c.forgetRuns(ctx),
		c.Client.DeleteAllOf(ctx, &virtv1.VirtualMachineInstanceMigration{}, client.InNamespace(fixture.Namespace)),
		c.Client.DeleteAllOf(ctx, &corev1.Event{}, client.InNamespace(corev1.NamespaceDefault))) // Those about nodes.
	if err != nil {
		return err
	}
	if err := c.tick(ctx, new(usage)); err != nil {
		return err
	}
	// The nodes' one heartbeat counts only for a boot that their Ready condition dates, and that has whole seconds.
	lookedAt := time.Now().Unix()
	if err := lab.Until(ctx, "the next second", func() (bool, error) { return time.Now().Unix() > lookedAt, nil }); err != nil {
		return err
	}
	return inParallel(ctx, c.returned(), func(ctx context.Context, i int) error {
		return c.EditNode(ctx, nodeName(i), func(node *corev1.Node) {
			node.Status.NodeInfo.BootID = rand.String(32)
			ready := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
			node.Status.Conditions[ready].LastTransitionTime = metav1.Now()
		})
	})
}

// forgetRuns deletes the state and the Job, which no controller here ever marks as finished.
func (c *cluster) forgetRuns(ctx context.Context) error {
	_, err := c.Kubectl(ctx, "delete", "--ignore-not-found", "-n", names.DefaultNamespace, "job/"+names.Descheduler, "configmap/"+names.State)
	return err
}

// tick runs boot-watch to its end.
func (c *cluster) tick(ctx context.Context, u *usage) error {
	bootWatch, err := c.installed(ctx, names.BootWatch)
	if err != nil {
		return err
	}
	return u.measure(ctx, c.Lab, bootWatch)
}

// checkAllHome rules out a run that is quick or small because it gives up early.
func (c *cluster) checkAllHome(ctx context.Context) error {
	return inParallel(ctx, c.vms, func(ctx context.Context, i int) error {
		home, _, wasAway := c.place(i)
		if !wasAway {
			return nil
		}
		vmi := &virtv1.VirtualMachineInstance{}
		if err := c.Client.Get(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: vmName(i)}, vmi); err != nil {
			return err
		}
		if vmi.Status.NodeName != home {
			return fmt.Errorf("%s is on %s, not at home on %s", vmi.Name, vmi.Status.NodeName, home)
		}
		return nil
	})
}
