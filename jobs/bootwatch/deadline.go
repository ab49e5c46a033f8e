package bootwatch

import (
	"context"
	"fmt"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// ExtendAfter spares an idle tick the write. It is also the pause between tries.
	ExtendAfter = 10 * time.Second
	// workingDeadline outlasts the longest wait on gates.
	workingDeadline = time.Hour
)

// extendDeadline raises the deadline of a tick's own Job, unless stop is called within ExtendAfter.
// The CronJob sets a short one, so that pods that cannot start do not pile up. Outside a Job, the name is empty.
func extendDeadline(ctx context.Context, c client.Writer, job client.ObjectKey) (stop func()) {
	if job.Name == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var trying sync.WaitGroup
	trying.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(ExtendAfter):
			}
			err := patchDeadline(ctx, c, job)
			if err == nil || ctx.Err() != nil {
				return
			}
			klog.FromContext(ctx).Error(err, "Could not extend the deadline of this tick; if it is ended, the next one takes over", "job", job.Name)
		}
	})
	return func() {
		cancel()
		trying.Wait()
	}
}

func patchDeadline(ctx context.Context, c client.Writer, key client.ObjectKey) error {
	job := &batchv1.Job{}
	job.Namespace = key.Namespace
	job.Name = key.Name
	patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, int(workingDeadline.Seconds()))
	return c.Patch(ctx, job, client.RawPatch(types.MergePatchType, patch))
}
