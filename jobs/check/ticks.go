package check

import (
	"context"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// tickObstacle says why boot-watch's latest Jobs do not start. It returns "" if they do, or no cause is known.
func (k checker) tickObstacle(ctx context.Context) (string, error) {
	ticks, err := k.ticks(ctx)
	if err != nil {
		return "", err
	}
	for _, tick := range ticks {
		if timedOut(tick.Job) && tick.Warning != "" {
			return "its Job ran out of time: " + tick.Warning, nil
		}
		if !tick.Active() {
			return "", nil
		}
		health := jobhealth.Of(tick, k.s.State, k.s.TakenAt)
		tooNewToTell := health == jobhealth.Health{Phase: jobhealth.Starting}
		if !tooNewToTell {
			return health.Cause, nil
		}
	}
	return "", nil
}

func timedOut(job *batchv1.Job) bool {
	end := objects.JobEnd(job)
	return end != nil && end.Reason == batchv1.JobReasonDeadlineExceeded
}

// ticks returns boot-watch's Jobs, newest first.
func (k checker) ticks(ctx context.Context) ([]snapshot.Job, error) {
	own := client.InNamespace(k.client.Namespace)
	var jobs batchv1.JobList
	if err := k.client.List(ctx, &jobs, own); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := k.client.List(ctx, &pods, own); err != nil {
		return nil, err
	}
	var warnings corev1.EventList
	if err := k.client.List(ctx, &warnings, own, client.MatchingFields{"type": corev1.EventTypeWarning}); err != nil {
		return nil, err
	}

	var ticks []snapshot.Job
	for _, job := range jobs.Items {
		if job.Spec.Template.Labels["app.kubernetes.io/component"] == "boot-watch" {
			ticks = append(ticks, snapshot.Job{Job: &job, Pod: podOf(&job, pods.Items), Warning: lastWarning(&job, warnings.Items)})
		}
	}
	slices.SortFunc(ticks, func(a, b snapshot.Job) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	return ticks, nil
}

func podOf(job *batchv1.Job, pods []corev1.Pod) *corev1.Pod {
	for _, pod := range pods {
		if pod.Labels[batchv1.ControllerUidLabel] == string(job.UID) {
			return &pod
		}
	}
	return nil
}

// lastWarning knows a Job's pod by its name, because the deadline deletes the pod and leaves its events.
func lastWarning(job *batchv1.Job, warnings []corev1.Event) string {
	var last *corev1.Event
	for _, event := range warnings {
		about := event.InvolvedObject
		ofPod := about.Kind == names.KindPod && strings.HasPrefix(about.Name, job.Name+"-")
		ofJob := about.UID == job.UID && event.Reason != batchv1.JobReasonDeadlineExceeded
		if (ofPod || ofJob) && (last == nil || !event.LastTimestamp.Time.Before(last.LastTimestamp.Time)) {
			last = &event
		}
	}
	if last == nil {
		return ""
	}
	return last.Reason + ": " + last.Message
}
