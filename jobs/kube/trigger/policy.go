package trigger

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

func (r Request) policy() string {
	if r.ownPolicy() {
		return r.Settings.Policy.Text
	}
	return config.BuiltinPolicy
}

// ownPolicy is false for a run that is asked for something in particular: stock strategies would move other VMs.
func (r Request) ownPolicy() bool {
	return r.Settings.Policy != nil && r.Trigger != state.TriggerFollowUp && r.Asked.IsZero()
}

// PolicyDigest is what a Job is told of its policy. A Job's arguments suit one policy only: with another it
// could evict in report mode. So it refuses to run if a rival trigger has replaced the file.
func PolicyDigest(policy string) string { return string(state.KeyOf(policy)) }

// writePolicy leaves the policy alone under an active Job, whose pod may have yet to read it. It returns that Job.
func writePolicy(ctx context.Context, c *kube.Client, policy string) (active *batchv1.Job, err error) {
	err = retry.OnError(retry.DefaultRetry, objects.Raced, func() error {
		cm := &corev1.ConfigMap{ObjectMeta: c.OwnMeta(names.Policy)}
		_, err := controllerutil.CreateOrUpdate(ctx, c, cm, func() error {
			if cm.Data[config.KeyPolicy] == policy {
				return nil
			}
			job, err := Current(ctx, c)
			if objects.JobActive(job) && cm.ResourceVersion != "" {
				active = job
			} else {
				cm.Data = map[string]string{config.KeyPolicy: policy}
			}
			return err
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("writing ConfigMap %s: %w", names.Policy, err)
	}
	return active, nil
}
