// Package trigger starts the descheduler Job. However many callers race, there is exactly one Job,
// and Start never deletes an unfinished one.
package trigger

import (
	"context"
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Request describes the run that is wanted.
type Request struct {
	Trigger  state.Trigger
	Settings config.Settings
	// Asked is what an operator wants of this run alone.
	Asked state.Request
	// Serves names the nodes whose returns an operator's own policy is run for.
	Serves []string
	// SelfHeal restores the Job's ServiceAccount, ClusterRole and binding if they are missing.
	SelfHeal bool
}

// Result is the Job that exists after Start.
type Result struct {
	Job *batchv1.Job
	// Created is false if an unfinished Job was already there.
	Created bool
}

// Start makes sure that a Job is running.
func Start(ctx context.Context, c *kube.Client, request Request) (Result, error) {
	template := &corev1.PodTemplate{}
	if err := c.Get(ctx, c.Own(names.Descheduler), template); err != nil {
		return Result{}, fmt.Errorf("reading PodTemplate %s, which `kubectl apply -k` installs: %w", names.Descheduler, err)
	}
	if err := ensureAccess(ctx, c, request.SelfHeal); err != nil {
		return Result{}, err
	}
	if active, err := writePolicy(ctx, c, request.policy()); err != nil || active != nil {
		return Result{Job: active}, err
	}
	// Each round ends with a Job or removes a finished one, so only a rival's progress costs another.
	const rounds = 10
	for range rounds {
		job := newJob(template, request)
		err := c.Create(ctx, job)
		if err == nil {
			return Result{Job: job, Created: true}, nil
		}
		if !apierrors.IsAlreadyExists(err) {
			return Result{}, fmt.Errorf("creating Job %s: %w", names.Descheduler, err)
		}
		job, err = Current(ctx, c)
		if err != nil || objects.JobActive(job) {
			return Result{Job: job}, err
		}
		if job == nil {
			continue
		}
		if err := Delete(ctx, c, job.UID); err != nil {
			return Result{}, err
		}
	}
	return Result{}, errors.New("the finished Job " + names.Descheduler + " does not go away; look for a finalizer on it")
}

// Current returns the Job, or nil if there is none.
func Current(ctx context.Context, c *kube.Client) (*batchv1.Job, error) {
	job := &batchv1.Job{}
	switch err := c.Get(ctx, c.Own(names.Descheduler), job); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading Job %s: %w", names.Descheduler, err)
	}
	return job, nil
}

// Delete deletes exactly the Job with this UID: a rival may have replaced it since it was seen.
// Background deletion frees the name at once, even if the pod is on a dead node.
func Delete(ctx context.Context, c *kube.Client, uid types.UID) error {
	job := &batchv1.Job{ObjectMeta: c.OwnMeta(names.Descheduler)}
	err := c.Delete(ctx, job, client.Preconditions{UID: &uid}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting Job %s: %w", names.Descheduler, err)
	}
	return nil
}
