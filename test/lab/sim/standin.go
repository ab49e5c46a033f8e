package sim

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
)

// standIn plays virt-controller and virt-api in a lab that does not run the real ones.
type standIn struct {
	client client.Client
	// startedWith holds the spec that each VM's latest VMI was made from.
	startedWith map[types.UID]*virtv1.VirtualMachineInstanceSpec
	// refusals holds the VMIs and migrations whose pod the API server refuses.
	refusals map[types.UID]refusal
}

type refusal struct {
	cause          error
	since, retryAt time.Time
}

func newStandIn(c client.Client) *standIn {
	return &standIn{client: c, startedWith: map[types.UID]*virtv1.VirtualMachineInstanceSpec{}, refusals: map[types.UID]refusal{}}
}

func (k *standIn) pass(ctx context.Context, w *world) error {
	return errors.Join(
		k.syncMigrations(ctx, w),
		each(ctx, w, w.vmis.Items, k.syncVMI),
		each(ctx, w, w.vmis.Items, k.evacuate),
		each(ctx, w, w.vms.Items, k.syncVM),
		each(ctx, w, w.sets.Items, k.syncReplicaSet))
}

// createWithBackoff returns the latest refusal until it is time to try again. The pause doubles, as in a work queue.
func (k *standIn) createWithBackoff(ctx context.Context, owner types.UID, object client.Object) error {
	last, refused := k.refusals[owner]
	now := time.Now()
	if now.Before(last.retryAt) {
		return last.cause
	}
	err := k.client.Create(ctx, object)
	if err == nil {
		delete(k.refusals, owner)
		return nil
	}
	if !refused {
		last.since = now
	}
	k.refusals[owner] = refusal{cause: err, since: last.since, retryAt: now.Add(now.Sub(last.since))}
	return err
}

func (k *standIn) deleteOnce(ctx context.Context, object client.Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	return client.IgnoreNotFound(k.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
}

// mirror copies the descheduler's two annotations downstream, and deletes them there if they are missing upstream.
func mirror(from, to *metav1.ObjectMeta) {
	for _, key := range []string{names.Evict, names.PreferNoEvict} {
		if value, present := from.Annotations[key]; present {
			metav1.SetMetaDataAnnotation(to, key, value)
		} else {
			delete(to.Annotations, key)
		}
	}
}
