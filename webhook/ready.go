package webhook

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
)

// readiness keeps a new replica out of the Service until it steers as the others do. A restart is probed through
// one replica, and its pod may be admitted by another.
type readiness struct {
	cluster *cluster
	// reached is never taken back: switching rememberHomes on would take all replicas out at once.
	reached atomic.Bool
}

func (r *readiness) check(ctx context.Context) error {
	if r.reached.Load() {
		return nil
	}
	if !r.cluster.synced() {
		return errors.New("the settings and namespaces have not been read yet")
	}
	if err := r.steeringIsLoaded(ctx); err != nil {
		return err
	}
	r.reached.Store(true)
	return nil
}

// steeringIsLoaded does not wait for what may never exist: good settings, the state, the record of homes or KubeVirt.
func (r *readiness) steeringIsLoaded(ctx context.Context) error {
	settings, p, c := r.cluster.settings.Load(), r.cluster.placements.Load(), r.cluster.client
	if settings == nil || !settings.RememberHomes {
		return nil
	}
	if p == nil || !p.synced() {
		err := c.List(ctx, metadataOf(virtv1.VirtualMachineInstanceGroupVersionKind), client.Limit(1))
		if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			return nil
		}
		return errors.Join(errors.New("the nodes and VMs have not been read yet"), err)
	}
	if p.record.Load().resourceVersion != "" {
		return nil
	}
	err := c.Get(ctx, c.Own(names.Homes), &corev1.ConfigMap{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return errors.Join(fmt.Errorf("%s has not been read yet", names.Homes), err)
}
