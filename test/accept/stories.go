package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/config"
)

// copies is one more than failback moves at once, as shipped.
const copies = 3

type story struct {
	name, summary string
	// event is the one that failback must act on.
	event       config.Event
	switchesOff bool
	// trouble drives the VMs away, and ends when the node is back.
	trouble func(*run, context.Context) error
}

var allStories = []story{
	{"drain", "cordon it, evict the copies, uncordon it", config.Uncordon, false, (*run).drain},
	{"quota", "the same, and the copies return under a quota of their own with room for one more pod", config.Uncordon, false, (*run).drainUnderQuota},
	{"reboot", "cordon it, evict the copies, SHUT IT DOWN, switch it on, uncordon it", config.Boot, true, (*run).reboot},
	{"power-cut", "CUT ITS POWER, taint it out-of-service until the copies run elsewhere, switch it on", config.Boot, true, (*run).powerCut},
}

func chooseStories(o options) (chosen []story, err error) {
	possible := func(s story) bool { return !s.switchesOff || o.powerOff != "" }
	if o.stories == "" {
		return slices.DeleteFunc(slices.Clone(allStories), func(s story) bool { return !possible(s) }), nil
	}
	for name := range strings.SplitSeq(o.stories, ",") {
		i := slices.IndexFunc(allStories, func(s story) bool { return s.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no story %q; choose from drain, quota, reboot and power-cut", name)
		}
		if !possible(allStories[i]) {
			return nil, fmt.Errorf("story %s needs POWER_OFF and POWER_ON (--power-off and --power-on)", name)
		}
		chosen = append(chosen, allStories[i])
	}
	return chosen, nil
}

// setUp creates what all stories share. The PriorityClass scopes the quota, and keeps the copies from preempting anything.
func (r *run) setUp(ctx context.Context) error {
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: r.id}, PreemptionPolicy: new(corev1.PreemptNever)}
	if err := r.create(ctx, "PriorityClass", class); err != nil {
		return err
	}
	for _, c := range r.model.companions {
		if err := r.create(ctx, c.kind, c.object); err != nil {
			return err
		}
	}
	return nil
}

// play takes fresh VMs, since one that failback has just moved must rest. It returns how long their way home took.
func (r *run) play(ctx context.Context, s story) (time.Duration, error) {
	if err := r.startGuests(ctx, s.name); err != nil {
		return 0, err
	}
	if err := s.trouble(r, ctx); err != nil {
		return 0, err
	}
	backAt := time.Now()
	err := r.until(ctx, "failback has brought the VMs home", r.allHome)
	return time.Since(backAt), err
}

// whileDrained runs meanwhile when the node is cordoned and the copies have left it.
func (r *run) whileDrained(ctx context.Context, meanwhile func(context.Context) error) error {
	cordon, err := r.cordon(ctx)
	if err != nil {
		return err
	}
	if err := r.until(ctx, "the evicted VMs run elsewhere", r.evicted); err != nil {
		return err
	}
	if err := r.until(ctx, "their old pods have ended", r.onePodEach); err != nil {
		return err
	}
	if err := meanwhile(ctx); err != nil {
		return err
	}
	return cordon.undo(ctx)
}

func (r *run) drain(ctx context.Context) error {
	return r.whileDrained(ctx, func(context.Context) error { return nil })
}

func (r *run) drainUnderQuota(ctx context.Context) error { return r.whileDrained(ctx, r.imposeQuota) }

func (r *run) imposeQuota(ctx context.Context) error {
	quota := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: r.id},
		Spec: corev1.ResourceQuotaSpec{
			Hard: corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(copies+1, resource.DecimalSI)},
			ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
				{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{r.id}},
			}},
		},
	}
	if err := r.create(ctx, "ResourceQuota", quota); err != nil {
		return err
	}
	return r.until(ctx, "the quota has room for just one more pod", func(ctx context.Context) error {
		if err := r.client.Get(ctx, client.ObjectKeyFromObject(quota), quota); err != nil {
			return err
		}
		if used := quota.Status.Used.Pods().Value(); used != copies {
			return fmt.Errorf("it counts %d pods, not %d", used, copies)
		}
		return nil
	})
}

func (r *run) reboot(ctx context.Context) error {
	return r.whileDrained(ctx, func(ctx context.Context) error {
		outage, err := r.switchOff(ctx, r.shutdown)
		if err != nil {
			return err
		}
		return outage.undo(ctx)
	})
}

func (r *run) powerCut(ctx context.Context) error {
	outage, err := r.switchOff(ctx, r.powerOff)
	if err != nil {
		return err
	}
	fence, err := r.fence(ctx)
	if err != nil {
		return err
	}
	if err := r.until(ctx, "the VMs have started elsewhere", r.failedOver); err != nil {
		return err
	}
	return errors.Join(fence.undo(ctx), outage.undo(ctx))
}
