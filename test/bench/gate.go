package main

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/lab"
)

// opening is a last gate that opened under a waiting boot-watch, and the Job that came of it.
type opening struct {
	at, jobAt      time.Time
	job            *batchv1.Job
	bootWatchEnded <-chan error
}

// openLastGate has the first node return with one gate closed, and opens that once boot-watch is waiting.
// It returns as soon as the Job exists.
func (c *cluster) openLastGate(ctx context.Context, bootWatch *usage) (opening, error) {
	tick, err := c.installed(ctx, names.BootWatch)
	if err := errors.Join(err, c.rewind(ctx), c.setDiskPressure(ctx, corev1.ConditionTrue)); err != nil {
		return opening{}, err
	}
	jobs, err := c.Client.Watch(ctx, &batchv1.JobList{}, client.InNamespace(names.DefaultNamespace), client.MatchingFields{"metadata.name": names.Descheduler})
	if err != nil {
		return opening{}, err
	}
	defer jobs.Stop()
	ended := make(chan error, 1)
	go func() { ended <- bootWatch.measure(ctx, c.Lab, tick) }()
	if err := c.untilBootWatchWaits(ctx); err != nil {
		return opening{}, err
	}
	select {
	case <-jobs.ResultChan():
		return opening{}, errors.New("a Job started before the gate opened")
	default:
	}

	opened := time.Now()
	if err := c.setDiskPressure(ctx, corev1.ConditionFalse); err != nil {
		return opening{}, err
	}
	job, err := firstJob(jobs)
	return opening{at: opened, jobAt: time.Now(), job: job, bootWatchEnded: ended}, err
}

func (c *cluster) setDiskPressure(ctx context.Context, status corev1.ConditionStatus) error {
	return c.EditNode(ctx, nodeName(0), func(node *corev1.Node) {
		node.Status.Conditions = append(node.Status.Conditions[:1], corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: status})
	})
}

// untilBootWatchWaits must be called as boot-watch starts. That announces its wait, and then rests for as
// long as it has worked. Nothing shows the end of the rest, so it is given twice the time.
func (c *cluster) untilBootWatchWaits(ctx context.Context) error {
	started := time.Now()
	err := lab.Until(ctx, "boot-watch says that it waits", func() (bool, error) {
		var events corev1.EventList
		err := c.Client.List(ctx, &events, client.MatchingFields{"reason": "ReturnWaiting"})
		return len(events.Items) > 0, err
	})
	if err != nil {
		return err
	}
	rested := time.Now().Add(2*time.Since(started) + time.Second)
	return lab.Until(ctx, "boot-watch has rested", func() (bool, error) { return time.Now().After(rested), nil })
}

func firstJob(jobs watch.Interface) (*batchv1.Job, error) {
	select {
	case event := <-jobs.ResultChan():
		if job, ok := event.Object.(*batchv1.Job); ok {
			return job, nil
		}
		return nil, errors.New("the watch for the Job ended")
	case <-time.After(time.Minute):
		return nil, errors.New("boot-watch started no Job within a minute")
	}
}
