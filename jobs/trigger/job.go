package trigger

import (
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/state"
)

// workTime is how long a Job may go on starting moves. The next one takes over where it was cut off.
const workTime = 2 * time.Hour

const containerName = "descheduler"

func newJob(template *corev1.PodTemplate, request Request) *batchv1.Job {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: template.Namespace, Name: names.Descheduler,
			Labels: labels.Merge(template.Template.Labels, labels.Set{names.ManagedBy: names.ManagedByUs}),
		},
		Spec: batchv1.JobSpec{
			// Boot-watch plans again before any retry.
			BackoffLimit:          new(int32(0)),
			ActiveDeadlineSeconds: new(int64((workTime + 2*request.Settings.MoveTimeout).Seconds())),
			Template:              *template.Template.DeepCopy(),
		},
	}
	if len(request.Serves) > 0 {
		metav1.SetMetaDataAnnotation(&job.ObjectMeta, names.ServesReturnsOf, strings.Join(request.Serves, ","))
	}
	containers := job.Spec.Template.Spec.Containers
	main := &containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == containerName }))]
	main.Env = append(main.Env, corev1.EnvVar{Name: names.EnvTrigger, Value: string(request.Trigger)})
	if !request.Lead.PlannedAt.IsZero() {
		main.Env = append(main.Env, corev1.EnvVar{Name: names.EnvLead, Value: request.Lead.String()})
	}
	if request.Settings.Mode == config.Report && request.policy() != config.BuiltinPolicy {
		main.Args = append(main.Args, "--dry-run") // Stock strategies know nothing of the mode.
	}
	return job
}

// Serves reports whether the Job was started to run an operator's own policy for this return of the node.
func Serves(job *batchv1.Job, node string, owed *state.Owed) bool {
	return job != nil && !job.CreationTimestamp.Time.Before(owed.Since) &&
		slices.Contains(strings.Split(job.Annotations[names.ServesReturnsOf], ","), node)
}
