// Package lease lets one boot-watch work at a time.
package lease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
)

// client-go's elector does not fit a one-shot process: it must watch a Lease for a whole term before
// it takes it. Two holders at once would only waste work, since the state is written by compare-and-swap.
const (
	leaseTerm  = 30 * time.Second
	renewEvery = leaseTerm / 4
	podPrefix  = "pod/"
)

var errLeaseLost = errors.New("another boot-watch took the Lease")

type lease struct {
	client *kube.Client
	holder string
	object *coordinationv1.Lease
}

// Hold runs work unless another boot-watch holds the Lease. It does not wait for it.
func Hold(ctx context.Context, c *kube.Client, self names.Identity, work func(context.Context) error) (held bool, err error) {
	l := &lease{client: c, holder: self.Name}
	if self.KubernetesNode != "" {
		l.holder = podPrefix + self.Name
	}
	held, err = l.take(ctx)
	if err != nil || !held {
		return false, err
	}
	working, stop := context.WithCancelCause(ctx)
	renewing := make(chan struct{})
	go func() {
		defer close(renewing)
		stop(l.keep(working))
	}()
	err = work(working)
	stop(nil)
	<-renewing
	if errors.Is(context.Cause(working), errLeaseLost) {
		return false, nil
	}
	l.release(ctx)
	return true, err
}

func (l *lease) take(ctx context.Context) (bool, error) {
	object := &coordinationv1.Lease{ObjectMeta: l.client.OwnMeta(names.BootWatch)}
	if err := l.client.Get(ctx, l.client.Own(names.BootWatch), object); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading Lease %s: %w", names.BootWatch, err)
	}
	holder := ptr.Deref(object.Spec.HolderIdentity, "")
	heldByAnother := holder != "" && holder != l.holder && current(object)
	if heldByAnother && !l.ended(ctx, holder) {
		return false, nil
	}
	object.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: &l.holder, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(leaseTerm.Seconds())),
	}
	var err error
	if object.ResourceVersion == "" {
		err = l.client.Create(ctx, object)
	} else {
		err = l.client.Update(ctx, object)
	}
	if err != nil && !objects.Raced(err) {
		return false, fmt.Errorf("writing Lease %s: %w", names.BootWatch, err)
	}
	if err == nil {
		l.object = object
	}
	return err == nil, nil
}

// current refuses a renewal from the future too, or one wrong clock could stop failback for years.
func current(object *coordinationv1.Lease) bool {
	return object.Spec.RenewTime != nil && time.Since(object.Spec.RenewTime.Time).Abs() < leaseTerm
}

// ended reports whether the holder is a pod that is known to have stopped.
func (l *lease) ended(ctx context.Context, holder string) bool {
	name, isPod := strings.CutPrefix(holder, podPrefix)
	if !isPod {
		return false
	}
	pod := &corev1.Pod{}
	err := l.client.Get(ctx, l.client.Own(name), pod)
	return apierrors.IsNotFound(err) || err == nil && objects.PodEnded(pod)
}

func (l *lease) keep(ctx context.Context) error {
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if held, err := l.take(ctx); err == nil && !held {
			return errLeaseLost
		}
	}
}

func (l *lease) release(ctx context.Context) {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	l.object.Spec.HolderIdentity = nil
	if err := l.client.Update(ctx, l.object); err != nil && !objects.Raced(err) {
		klog.FromContext(ctx).Error(err, "Could not release the Lease; it will expire")
	}
}
