package snapshot

import (
	"cmp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Job is the descheduler Job, with what explains a failure to start. The zero value means that there is none.
type Job struct {
	*batchv1.Job
	// Pod is its newest pod, and Warning the latest warning event of either. Neither is read for a Job that is doing well.
	Pod     *corev1.Pod
	Warning string
}

// Active reports whether there is a Job that has yet to finish.
func (j Job) Active() bool { return objects.JobActive(j.Job) }

func (j Job) env(name string) string {
	for _, container := range j.Spec.Template.Spec.Containers {
		for _, variable := range container.Env {
			if variable.Name == name {
				return variable.Value
			}
		}
	}
	return ""
}

// Trigger says what started the Job.
func (j Job) Trigger() state.Trigger {
	return cmp.Or(state.Trigger(j.env(names.EnvTrigger)), state.TriggerManual)
}

// Request returns what an operator has asked of the Job.
func (j Job) Request() state.Request {
	request, _ := state.ParseRequest(j.env(names.EnvRequest)) // The Job itself reports a bad one.
	return request
}

// Serves reports whether the Job was started to run an operator's own policy for this return of the node.
func (j Job) Serves(node string, pending *state.Return) bool {
	return j.Job != nil && !j.CreationTimestamp.Time.Before(pending.Since) &&
		slices.Contains(strings.Split(j.Annotations[names.ServesReturnsOf], ","), node)
}

// Deadline returns when Kubernetes will kill the Job, or the zero time if it never will.
func (j Job) Deadline() time.Time {
	if j.Job == nil || j.Spec.ActiveDeadlineSeconds == nil {
		return time.Time{}
	}
	return j.CreationTimestamp.Add(time.Duration(*j.Spec.ActiveDeadlineSeconds) * time.Second)
}
