package trigger

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// workTime is about how long a Job goes on starting moves. It stops in time for them to end, and the next one takes over.
const workTime = 2 * time.Hour

const containerName = "descheduler"

// lifetime is the Job's deadline. Unless moveTimeout is set, a copy or a shutdown takes as long as it takes.
// One that outlasts even this is handed over to the next Job.
func lifetime(settings config.Settings) time.Duration {
	const unboundedMoves = 10 * time.Hour
	if settings.MoveTimeoutSet {
		return workTime + 2*settings.MoveTimeout
	}
	return workTime + unboundedMoves
}

func newJob(template *corev1.PodTemplate, request Request) *batchv1.Job {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: template.Namespace, Name: names.Descheduler,
			Labels: labels.Merge(template.Template.Labels, labels.Set{names.ManagedBy: names.ManagedByUs}),
		},
		Spec: batchv1.JobSpec{
			// Boot-watch plans again before any retry.
			BackoffLimit:          new(int32(0)),
			ActiveDeadlineSeconds: new(int64(lifetime(request.Settings).Seconds())),
			Template:              *template.Template.DeepCopy(),
		},
	}
	if len(request.Serves) > 0 {
		metav1.SetMetaDataAnnotation(&job.ObjectMeta, names.ServesReturnsOf, strings.Join(request.Serves, ","))
	}
	containers := job.Spec.Template.Spec.Containers
	main := &containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == containerName }))]
	main.Env = append(main.Env, corev1.EnvVar{Name: names.EnvTrigger, Value: string(request.Trigger)},
		corev1.EnvVar{Name: names.EnvPolicy, Value: PolicyDigest(request.policy())})
	if request.Trigger == state.TriggerManual {
		asked, _ := json.Marshal(request.Asked) // It cannot fail.
		main.Env = append(main.Env, corev1.EnvVar{Name: names.EnvRequest, Value: string(asked)})
	}
	switch {
	case !request.ownPolicy():
		main.Args = append(main.Args, "--"+names.FlagNarrowCache)
	case request.Settings.Mode == config.Report:
		main.Args = append(main.Args, "--dry-run") // Stock strategies know nothing of the mode.
	}
	return job
}
