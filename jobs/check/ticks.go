package check

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// tickObstacle says why boot-watch's newest Job does not start. It returns "" if that has started, or no cause is known.
func (k checker) tickObstacle(ctx context.Context) (string, error) {
	own := client.InNamespace(k.client.Namespace)
	var jobs batchv1.JobList
	if err := k.client.List(ctx, &jobs, own); err != nil {
		return "", err
	}
	ticks := slices.DeleteFunc(jobs.Items, func(job batchv1.Job) bool {
		return job.Spec.Template.Labels["app.kubernetes.io/component"] != "boot-watch"
	})
	if len(ticks) == 0 {
		return "", nil
	}
	newest := slices.MaxFunc(ticks, func(a, b batchv1.Job) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if !objects.JobActive(&newest) {
		return "", nil
	}

	var pods corev1.PodList
	if err := k.client.List(ctx, &pods, own, client.MatchingLabels{batchv1.ControllerUidLabel: string(newest.UID)}); err != nil {
		return "", err
	}
	tick, subject := snapshot.Job{Job: &newest}, newest.UID
	if len(pods.Items) > 0 {
		tick.Pod, subject = &pods.Items[0], pods.Items[0].UID
	}
	var warnings corev1.EventList
	if err := k.client.List(ctx, &warnings, own, client.MatchingFields{"involvedObject.uid": string(subject), "type": corev1.EventTypeWarning}); err != nil {
		return "", err
	}
	if len(warnings.Items) > 0 {
		last := slices.MaxFunc(warnings.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
		tick.Warning = last.Reason + ": " + last.Message
	}
	return jobhealth.Of(tick, k.s.State, k.s.TakenAt).Cause, nil
}
