package simulator

import (
	"encoding/json"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// jobFault is what goes wrong with every Job for a while.
type jobFault int

const (
	jobsRun jobFault = iota
	jobsAreUnschedulable
	jobsDieAtStart
)

type job struct {
	uid       types.UID
	trigger   state.Trigger
	request   state.Request
	createdAt time.Time
	lifetime  time.Duration
	started   bool
	// end is the condition that finished it.
	end batchv1.JobConditionType
}

func (j *job) active() bool { return j != nil && j.end == "" }

func (s *simulation) startJob(trigger state.Trigger) {
	if s.job.active() {
		return
	}
	// A short life makes runs meet their deadlines.
	j := &job{uid: types.UID(s.name("job-")), trigger: trigger, createdAt: state.Stamp(s.now), lifetime: pick(s.random, 8*time.Minute, 2*time.Hour)}
	s.job = j
	s.changes++
	s.tally["Job"]++
	s.after(between(s.random, time.Second, 10*time.Second), func() { s.startPod(j) })
}

func (s *simulation) startPod(j *job) {
	if s.job != j {
		return
	}
	s.changes++
	switch s.jobFault {
	case jobsAreUnschedulable:
		s.judge.jobFailedAt = s.now
		s.after(time.Minute, func() { s.startPod(j) })
	case jobsDieAtStart:
		j.started = true
		s.endJob(j, errors.New("out of memory"))
	case jobsRun:
		j.started = true
		s.startRun(j, j.trigger)
	}
}

func (s *simulation) endJob(j *job, err error) {
	s.changes++
	j.end = batchv1.JobComplete
	if err != nil {
		j.end, s.judge.jobFailedAt = batchv1.JobFailed, s.now
	}
}

// deleteJob leaves the process running, as on a node that is cut off.
func (s *simulation) deleteJob(uid types.UID) {
	if s.job != nil && s.job.uid == uid {
		s.job = nil
		s.changes++
	}
}

func (j *job) render() snapshot.Job {
	object := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: names.Descheduler, UID: j.uid, CreationTimestamp: metav1.NewTime(j.createdAt)}}
	object.Spec.ActiveDeadlineSeconds = new(int64(j.lifetime.Seconds()))
	request, _ := json.Marshal(j.request) // It cannot fail.
	object.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: names.EnvTrigger, Value: string(j.trigger)}, {Name: names.EnvRequest, Value: string(request)}}}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: string(j.uid)}, Status: corev1.PodStatus{Phase: corev1.PodPending}}
	if j.started {
		pod.Status.Phase = corev1.PodRunning
	}
	if j.end != "" {
		object.Status.Conditions = []batchv1.JobCondition{{Type: j.end, Status: corev1.ConditionTrue}}
	}
	return snapshot.Job{Job: object, Pod: pod}
}
