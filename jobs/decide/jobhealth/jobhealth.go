// Package jobhealth says whether the descheduler Job is doing its work, and if not, why.
package jobhealth

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// StartWithin is how long a Job's pod may take to start, before the Job is replaced.
const StartWithin = 5 * time.Minute

// Phase is how a Job is doing.
type Phase int

// The phases.
const (
	None Phase = iota
	Starting
	// Stuck means that it has not started within StartWithin.
	Stuck
	Running
	// Died means that it was killed, or failed before it got to any move.
	Died
	// Done means that it did its work, although some moves may have failed.
	Done
)

// Health is a Job's phase, with the cause of any trouble.
type Health struct {
	Phase Phase
	Cause string
}

// Of judges the snapshot's Job.
func Of(job snapshot.Job, st *state.State, now time.Time) Health {
	if job.Job == nil || job.DeletionTimestamp != nil {
		return Health{}
	}
	run := st.RunOf(job.UID)
	if !job.Active() {
		didItsWork := run != nil && !run.FinishedAt.IsZero() && len(run.Outcomes) > 0
		if didItsWork || objects.JobSucceeded(job.Job) {
			return Health{Phase: Done}
		}
		return Health{Died, "it died: " + causeOfDeath(job, run)}
	}
	podHasStarted := job.Pod != nil && job.Pod.Status.Phase != corev1.PodPending && job.Pod.Status.Phase != ""
	switch cause := obstacle(job); {
	case podHasStarted || ptr.Deref(job.Status.Ready, 0) > 0:
		return Health{Phase: Running}
	case now.Sub(job.CreationTimestamp.Time) > StartWithin:
		return Health{Stuck, fmt.Sprintf("it did not start within %s%s", StartWithin, text.Because(cause))}
	case cause != "":
		return Health{Starting, "it cannot start: " + cause}
	}
	return Health{Phase: Starting}
}

// obstacle says what keeps the pod from starting, if anything is known to.
func obstacle(job snapshot.Job) string {
	if job.Pod == nil {
		return job.Warning
	}
	for _, c := range job.Pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return c.Reason + text.Because(c.Message)
		}
	}
	for _, c := range slices.Concat(job.Pod.Status.InitContainerStatuses, job.Pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" {
			return waiting.Reason + text.Because(waiting.Message)
		}
	}
	return job.Warning
}

func causeOfDeath(job snapshot.Job, run *state.Run) string {
	if run != nil && run.Error != "" {
		return run.Error
	}
	if job.Pod == nil {
		return cmp.Or(objects.JobEnd(job.Job).Message, "its pod is gone")
	}
	for _, c := range slices.Concat(job.Pod.Status.InitContainerStatuses, job.Pod.Status.ContainerStatuses) {
		if ended := c.State.Terminated; ended != nil && ended.ExitCode != 0 {
			log := strings.TrimSpace(ended.Message)
			lastLine := log[strings.LastIndex(log, "\n")+1:]
			return fmt.Sprintf("%s, exit code %d%.300s", cmp.Or(ended.Reason, "Error"), ended.ExitCode, text.Because(lastLine))
		}
	}
	return cmp.Or(job.Pod.Status.Message, objects.JobEnd(job.Job).Message, "its pod failed")
}

// Recovered reports whether the Job is newer than the failures on record, and has got some work done.
func Recovered(job snapshot.Job, st *state.State, now time.Time) bool {
	phase := Of(job, st, now).Phase
	if phase == None || job.CreationTimestamp.Time.Before(st.JobFailures.At) {
		return false
	}
	run := st.RunOf(job.UID)
	return phase == Done || phase == Running && run != nil && len(run.Outcomes) > 0
}

// Trouble says why Jobs are failing, or returns "". It needs no boot-watch to have recorded the latest failure.
func Trouble(s *snapshot.Snapshot, now time.Time) string {
	health, failures := Of(s.Job, s.State, now), s.State.JobFailures
	switch {
	case health.Phase == Running:
		return ""
	case health.Cause != "" && (health.Phase != Died || s.Job.UID != failures.JobUID):
		return "the Job is failing: " + health.Cause
	case failures.Count == 0 || failures.Expired(now) || Recovered(s.Job, s.State, now):
		return ""
	case now.Before(failures.RetryAt()):
		return fmt.Sprintf("the Job has failed %d times in a row, and the next try is after %s: %s", failures.Count, text.Time(failures.RetryAt()), failures.Cause)
	}
	return "the Job is failing: " + failures.Cause
}
