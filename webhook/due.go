package webhook

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
)

// bootWatchDue returns the first tick that a healthy boot-watch is sure to answer with a new success.
// Any argument may be nil. The time is zero if nothing says that boot-watch will ever run.
func bootWatchDue(settings *config.Settings, st *state.Summary, cronJob *batchv1.CronJob) time.Time {
	if settings == nil {
		return time.Time{}
	}
	var due time.Time
	switch {
	case st != nil && !st.SucceededAt.IsZero():
		due = report.BootWatchDue(*settings, st.SucceededAt, st.MayWait)
	case cronJob != nil && cronJob.Status.LastSuccessfulTime != nil: // The state has been deleted since.
		due = report.BootWatchDue(*settings, cronJob.Status.LastSuccessfulTime.Time, false)
	}
	// A new CronJob, or a new schedule, has had no ticks in the past.
	edited := lastEdit(cronJob)
	if first := report.BootWatchDue(*settings, edited, false); !edited.IsZero() && first.After(due) {
		return first
	}
	return due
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
