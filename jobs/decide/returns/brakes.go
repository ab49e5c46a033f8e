package returns

import (
	"cmp"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// reviewDown lifts the halt on restarts as guests come back. It announces one that has crashed on probation.
func reviewDown(s *snapshot.Snapshot) (news []action.Action) {
	stillDown := recovery.StillDown(s)
	if len(s.State.Down) > 0 && len(stillDown) == 0 {
		news = append(news, action.Info("No restarted VM is down any more"))
	}
	s.State.Down = nil
	for _, guest := range stillDown {
		if guest.Move.Phase != state.Down {
			news = append(news, action.Emit{Events: []objects.Event{guest.Halt()}})
		}
		s.State.MarkDown(guest.Move)
	}
	s.State.EndProbation(s.TakenAt)
	return news
}

// reviewJob counts a Job that is stuck or has died, once, and deletes one that is stuck.
func reviewJob(s *snapshot.Snapshot, now time.Time) (news []action.Action) {
	health, failures := jobhealth.Of(s.Job, s.State, now), &s.State.JobFailures
	failed := health.Phase == jobhealth.Stuck || health.Phase == jobhealth.Died
	switch {
	case failed && s.Job.UID != failures.JobUID:
		failures.JobUID = s.Job.UID
		run := state.Run{JobUID: s.Job.UID, Trigger: s.Job.Trigger(), Mode: s.Settings.Mode, StartedAt: s.Job.CreationTimestamp.UTC()}
		run.Name, run.Request, run.By = s.Job.Name, s.Job.Request(), s.Job.Request().By
		if pod := s.Job.Pod; pod != nil {
			run.Identity = names.Identity{Name: pod.Name, KubernetesNode: pod.Spec.NodeName}
		}
		news = countJobFailure(s, run, health.Cause, now)
	case failures.Count > 0 && (failures.Expired(now) || jobhealth.Recovered(s.Job, s.State, now)):
		*failures = state.JobFailures{JobUID: failures.JobUID}
	}
	if health.Phase == jobhealth.Stuck {
		news = append(news, action.DeleteJob{UID: s.Job.UID})
	}
	return news
}

// countJobFailure records a failure in the brakes and in the history, and announces it.
func countJobFailure(s *snapshot.Snapshot, run state.Run, cause string, now time.Time) []action.Action {
	failures := &s.State.JobFailures
	failures.Count++
	failures.At, failures.Cause = state.Stamp(now), fmt.Sprintf("%.500s", cause)
	record := s.State.RunOf(run.JobUID)
	if run.JobUID == "" || record == nil {
		record = s.State.Open(run)
	}
	record.FinishedAt, record.Error = cmp.Or(record.FinishedAt, failures.At), string(plan.JobFailing)+": "+failures.Cause

	job := corev1.ObjectReference{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Namespace: s.Namespace, Name: names.Descheduler, UID: run.JobUID}
	event := objects.Event{About: job, Warning: true, Reason: string(plan.JobFailing),
		Message: fmt.Sprintf("No VM can come home, because the Job is failing (%d in a row): %s", failures.Count, failures.Cause)}
	return []action.Action{action.Info("The Job is failing", "inARow", failures.Count, "cause", failures.Cause), action.Emit{Events: []objects.Event{event}}}
}
