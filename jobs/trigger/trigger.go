// Package trigger starts the descheduler Job. However many callers race, there is exactly one Job,
// and one that is running is never deleted.
package trigger

import (
	"context"
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/state"
)

// Request describes the run that is wanted.
type Request struct {
	Trigger  state.Trigger
	Settings config.Settings
	Lead     Lead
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
	if err := writePolicy(ctx, c, request.policy()); err != nil {
		return Result{}, err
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
		if job, err = Current(ctx, c); err != nil || Active(job) {
			return Result{Job: job}, err
		}
		if err := remove(ctx, c, job); err != nil {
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

// Active reports whether a Job has yet to finish. One that has no pod yet is active too.
func Active(job *batchv1.Job) bool {
	return job != nil && job.DeletionTimestamp == nil && kube.JobEnd(job) == nil
}

// remove deletes exactly the Job that was seen finished: a rival may have replaced it since.
// Background deletion frees the name at once, even if the pod is on a dead node.
func remove(ctx context.Context, c *kube.Client, job *batchv1.Job) error {
	if job == nil {
		return nil
	}
	err := c.Delete(ctx, job, client.Preconditions{UID: &job.UID}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting the finished Job %s: %w", names.Descheduler, err)
	}
	return nil
}

func (r Request) policy() string {
	if r.Settings.Policy == nil || r.Trigger == state.FollowUp {
		return config.BuiltinPolicy
	}
	return r.Settings.Policy.Text
}

func writePolicy(ctx context.Context, c *kube.Client, text string) error {
	err := retry.OnError(retry.DefaultRetry, kube.Raced, func() error {
		cm := &corev1.ConfigMap{ObjectMeta: c.OwnMeta(names.Policy)}
		_, err := controllerutil.CreateOrUpdate(ctx, c, cm, func() error {
			cm.Data = map[string]string{config.KeyPolicy: text}
			return nil
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("writing ConfigMap %s: %w", names.Policy, err)
	}
	return nil
}
