package gather

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Job reads the Job, and then the state, which so holds all that a finished one did.
func Job(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	r := newReader(c)
	return r.read(ctx, r.job, r.state, func(context.Context) error { return r.s.StateErr })
}

// job reads the Job, and unless it is doing well, what may explain that.
func (r *reader) job(ctx context.Context) error {
	if err := r.bareJob(ctx); err != nil {
		return err
	}
	job := &r.s.Job
	if job.Job == nil || objects.JobSucceeded(job.Job) || job.Active() && ptr.Deref(job.Status.Ready, 0) > 0 {
		return nil
	}
	own := client.InNamespace(r.client.Namespace)
	err := kube.Each(ctx, r.client, &corev1.PodList{}, func(pod *corev1.Pod) {
		if job.Pod == nil || job.Pod.CreationTimestamp.Before(&pod.CreationTimestamp) {
			job.Pod = pod
		}
	}, own, client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)})
	if err != nil {
		return fmt.Errorf("reading the pods of Job %s: %w", job.Name, err)
	}
	about := job.UID
	if job.Pod != nil {
		about = job.Pod.UID
	}
	var latest metav1.Time
	// Events only word the cause, so failing to read them fails nothing.
	_ = kube.Each(ctx, r.client, &corev1.EventList{}, func(event *corev1.Event) {
		if event.Source.Component != names.ManagedByUs && !event.LastTimestamp.Before(&latest) {
			job.Warning, latest = event.Message, event.LastTimestamp
		}
	}, own, client.MatchingFields{"involvedObject.uid": string(about), "type": corev1.EventTypeWarning})
	return nil
}

func (r *reader) bareJob(ctx context.Context) error {
	job, err := trigger.Current(ctx, r.client)
	r.change(func(s *snapshot.Snapshot) { s.Job = snapshot.Job{Job: job} })
	return err
}
