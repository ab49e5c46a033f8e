package webhook

import (
	"context"
	"strings"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
)

// syncSchedule keeps the CronJob's schedule and zone equal to the settings. Both replicas do it:
// they write the same values, so they need no leader.
func syncSchedule(ctx context.Context, cl *cluster) error {
	const retryAfter = 5 * time.Second
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-cl.changed:
		}
		if err := cl.copySchedule(ctx); err != nil {
			klog.ErrorS(err, "Could not copy the schedule to the CronJob; trying again")
			time.AfterFunc(retryAfter, cl.signal)
		}
	}
}

func (cl *cluster) copySchedule(ctx context.Context) error {
	settings, have := cl.settings.Load(), cl.cronJob.Load()
	if settings == nil || have == nil || cl.settingsBad.Load() {
		return nil
	}
	// An equal value is left as kustomize spelled it, so that a repeated apply changes nothing.
	want := have.DeepCopy()
	if !strings.EqualFold(strings.Join(strings.Fields(have.Spec.Schedule), " "), settings.Schedule.Text) {
		want.Spec.Schedule = settings.Schedule.Text
	}
	want.Spec.TimeZone = new(settings.TimeZone.String())
	if want.Spec.Schedule == have.Spec.Schedule && ptr.Equal(want.Spec.TimeZone, have.Spec.TimeZone) {
		return nil
	}
	if err := cl.client.Patch(ctx, want, client.MergeFrom(have), client.FieldOwner(names.Webhook)); err != nil {
		return err
	}
	klog.InfoS("Copied the schedule to the CronJob", "schedule", want.Spec.Schedule, "timeZone", *want.Spec.TimeZone)
	return nil
}
