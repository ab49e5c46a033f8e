package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
)

// jobRunner stands in for the kubelet. It is made ahead of the Job, so that fetching a token is not timed.
type jobRunner struct {
	cluster    *cluster
	program    program
	policyFile string
}

func (c *cluster) newJobRunner(ctx context.Context) (jobRunner, error) {
	policyFile := filepath.Join(c.Dir, "policy.yaml")
	p, err := c.installed(ctx, names.Descheduler, "--policy-config-file="+policyFile)
	return jobRunner{c, p, policyFile}, err
}

// run runs the Job to its end, with the arguments, the environment and the policy that boot-watch gave it.
func (r jobRunner) run(ctx context.Context, job *batchv1.Job, u *usage) error {
	c, policy := r.cluster, &corev1.ConfigMap{}
	if err := c.Client.Get(ctx, c.Failback.Own(names.Policy), policy); err != nil {
		return err
	}
	if err := os.WriteFile(r.policyFile, []byte(policy.Data[config.KeyPolicy]), 0o600); err != nil {
		return err
	}
	container := job.Spec.Template.Spec.Containers[0]
	r.program.args, r.program.env = slices.Concat(container.Args, r.program.args), environment(container)
	return u.measure(ctx, c.Lab, r.program)
}

// trigger rewinds the cluster, and measures a boot-watch that must start the Job.
func (c *cluster) trigger(ctx context.Context, bootWatch *usage) (*batchv1.Job, error) {
	if err := c.rewind(ctx); err != nil {
		return nil, err
	}
	if err := c.tick(ctx, bootWatch); err != nil {
		return nil, err
	}
	job, err := trigger.Current(ctx, c.Failback)
	if job == nil {
		return nil, errors.Join(err, errors.New("boot-watch started no Job"))
	}
	return job, err
}

// serve measures boot-watch and then its Job, which must bring every VM home.
func (c *cluster) serve(ctx context.Context, bootWatch, job *usage) error {
	started, err := c.trigger(ctx, bootWatch)
	if err != nil {
		return err
	}
	runner, err := c.newJobRunner(ctx)
	if err != nil {
		return err
	}
	if err := runner.run(ctx, started, job); err != nil {
		return err
	}
	return c.checkAllHome(ctx)
}

// runStock measures the stock descheduler, which must ask to move every VM that is away.
func (c *cluster) runStock(ctx context.Context, stock program, u *usage) error {
	if err := c.rewind(ctx); err != nil {
		return err
	}
	if err := u.measure(ctx, c.Lab, stock); err != nil {
		return err
	}
	if evictions := c.virt.takeRecord().evictions; evictions != c.away {
		return fmt.Errorf("stock asked for %d evictions, not %d", evictions, c.away)
	}
	return nil
}
