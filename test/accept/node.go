package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
)

func (r *run) readNode(ctx context.Context) (*corev1.Node, error) {
	node := &corev1.Node{}
	return node, r.client.Get(ctx, client.ObjectKey{Name: r.node}, node)
}

func (r *run) editNode(ctx context.Context, edit func(*corev1.NodeSpec)) error {
	ctx = context.WithoutCancel(ctx)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := r.readNode(ctx)
		if err != nil {
			return err
		}
		patch := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
		edit(&node.Spec)
		return r.client.Patch(ctx, node, patch)
	})
}

// mark edits the node until the change is undone.
func (r *run) mark(ctx context.Context, what string, set, unset func(*corev1.NodeSpec)) (*change, error) {
	what += " of node " + r.node
	mark := r.willUndo(what, func(ctx context.Context) error {
		return r.until(ctx, what+" is removed", func(ctx context.Context) error { return r.editNode(ctx, unset) })
	})
	note("  setting %s", what)
	return mark, r.editNode(ctx, set)
}

func (r *run) cordon(ctx context.Context) (*change, error) {
	if _, err := r.stillFree(ctx, false); err != nil {
		return nil, err
	}
	return r.mark(ctx, "the cordon",
		func(spec *corev1.NodeSpec) { spec.Unschedulable = true },
		func(spec *corev1.NodeSpec) { spec.Unschedulable = false })
}

// fence leaves alone a taint that a fencing operator has set first.
func (r *run) fence(ctx context.Context) (*change, error) {
	ours := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: r.id, Effect: corev1.TaintEffectNoExecute}
	return r.mark(ctx, "the out-of-service taint",
		func(spec *corev1.NodeSpec) {
			if !slices.ContainsFunc(spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&ours) }) {
				spec.Taints = append(spec.Taints, ours)
			}
		},
		func(spec *corev1.NodeSpec) {
			spec.Taints = slices.DeleteFunc(spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&ours) && t.Value == ours.Value })
		})
}

// switchOff returns once the cluster has seen the node go down. Undoing it boots the node.
func (r *run) switchOff(ctx context.Context, command string) (*change, error) {
	before, err := r.stillFree(ctx, true)
	if err != nil {
		return nil, err
	}
	seenDown, switchedOn := false, false
	outage := r.willUndo("node "+r.node+" may be off", func(ctx context.Context) error {
		if !seenDown && !switchedOn {
			seenDown = r.goesDown(ctx)
		}
		if !switchedOn {
			if err := r.shell(ctx, r.powerOn); err != nil {
				return err
			}
			switchedOn = true
		}
		return r.until(ctx, "node "+r.node+" is Ready", func(ctx context.Context) error { return r.isUp(ctx, before, seenDown) })
	})
	if err := r.shell(ctx, command); err != nil {
		return nil, err
	}
	err = r.until(ctx, "node "+r.node+" is seen down", r.isDown)
	seenDown = err == nil
	return outage, err
}

// goesDown gives a shutdown time to finish: a node that is still on would ignore being switched on.
func (r *run) goesDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	return r.until(ctx, "node "+r.node+" is seen down", r.isDown) == nil
}

func (r *run) isDown(ctx context.Context) error {
	node, err := r.readNode(ctx)
	if err != nil {
		return err
	}
	// A kubelet that is shutting down reports False, and only silence makes it Unknown.
	silent := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
	if !silent {
		return errors.New("its kubelet has not been missed yet")
	}
	return nil
}

func (r *run) isUp(ctx context.Context, before *corev1.Node, wasDown bool) error {
	node, err := r.readNode(ctx)
	if err != nil {
		return err
	}
	if ready, _ := objects.NodeReady(node); !ready {
		return errors.New("it is not Ready")
	}
	if wasDown && node.Status.NodeInfo.BootID == before.Status.NodeInfo.BootID {
		return hopeless{errors.New("it is Ready, but has not rebooted: check that the command switches it off")}
	}
	return nil
}

// shell runs one of the user's commands to its end, in a process group that Ctrl-C does not reach.
func (r *run) shell(ctx context.Context, command string) error {
	note("  $ %s", command)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("running `%s`: %w", command, err)
	}
	return nil
}
