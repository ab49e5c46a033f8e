package webhook

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
)

// tickMargin is how long before a tick a success still counts for that tick. A boot-watch that is at
// work shuts the tick out and may end without storing its time again, and its node's clock may be behind.
const tickMargin = time.Minute

// bootWatchDue returns the first tick that a healthy boot-watch is sure to answer with a new success.
// Any argument may be nil. The time is zero if nothing says that boot-watch will ever run.
func bootWatchDue(settings *config.Settings, st *state.Summary, cronJob *batchv1.CronJob) time.Time {
	if settings == nil {
		return time.Time{}
	}
	var excusedUntil time.Time
	switch {
	case st != nil && !st.SucceededAt.IsZero():
		excusedUntil = st.SucceededAt
		if st.Pending > 0 {
			// One that waits on gates shuts out the ticks, and stores its time only when it wakes.
			excusedUntil = excusedUntil.Add(min(settings.PollInterval, settings.ReadyTimeout))
		}
	case cronJob != nil && cronJob.Status.LastSuccessfulTime != nil:
		excusedUntil = cronJob.Status.LastSuccessfulTime.Time // The state has been deleted since.
	}
	// A new CronJob, or a new schedule, has had no ticks in the past.
	if edited := lastEdit(cronJob); edited.After(excusedUntil) {
		excusedUntil = edited
	}
	if excusedUntil.IsZero() {
		return time.Time{}
	}
	return settings.NextTick(excusedUntil.Add(tickMargin))
}

// lastEdit returns when the CronJob was created or last changed, its status aside.
func lastEdit(cronJob *batchv1.CronJob) time.Time {
	if cronJob == nil {
		return time.Time{}
	}
	last := cronJob.CreationTimestamp.Time
	for _, edit := range cronJob.ManagedFields {
		if edit.Subresource == "" && edit.Time != nil && edit.Time.After(last) {
			last = edit.Time.Time
		}
	}
	return last
}
