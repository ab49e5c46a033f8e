package check

import (
	"context"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/trigger"
)

// tickGrace is how late a tick may be: its pod has to start, perhaps after a dead holder's Lease expires.
const tickGrace = 3 * time.Minute

func (k checker) settings(context.Context) Result {
	settings := k.s.Settings
	edit := fmt.Sprintf("Run `kubectl -n %s edit configmap %s`.", k.client.Namespace, names.Config)
	switch {
	case k.s.SettingsErr != nil:
		return failed(k.s.SettingsErr.Error(), edit)
	case settings.Policy != nil && len(settings.Policy.StockStrategies) > 0:
		return warn("policy.yaml enables "+some(settings.Policy.StockStrategies)+", which may move a VM for nothing or stop it for good",
			"Remove policy.yaml, unless you accept that.")
	case len(settings.Events) == 0:
		return warn(config.KeyEvents+" is empty, so only `failback run` moves VMs", edit)
	case settings.Mode != config.Active:
		return warn(fmt.Sprintf("mode is %s, so no VM moves", settings.Mode), "Run `failback resume`.")
	}
	return ok("the settings are valid")
}

func (k checker) state(context.Context) Result {
	if k.s.StateErr != nil {
		return failed(k.s.StateErr.Error(), "")
	}
	return ok(fmt.Sprintf("it records %d nodes", len(k.s.State.Nodes)))
}

func (k checker) bootWatch(ctx context.Context) Result {
	cronJob := &batchv1.CronJob{}
	if err := k.client.Get(ctx, k.client.Own(names.BootWatch), cronJob); err != nil {
		return unreadable(err)
	}
	settings, last := k.s.Settings, k.s.State.SucceededAt
	logs := fmt.Sprintf("Read `kubectl -n %s logs -l app.kubernetes.io/component=boot-watch`.", k.client.Namespace)
	overdue := func(since time.Time) bool { return time.Since(settings.NextTick(since)) > tickGrace }
	switch schedule := strings.Join(strings.Fields(cronJob.Spec.Schedule), " "); {
	case ptr.Deref(cronJob.Spec.Suspend, false):
		return failed("the CronJob is suspended, so returns go unnoticed", "Set its spec.suspend to false. To stop moves, use `failback pause`.")
	case k.s.SettingsErr == nil && (!strings.EqualFold(schedule, settings.Schedule.Text) || ptr.Deref(cronJob.Spec.TimeZone, "") != settings.TimeZone.String()):
		return failed("the CronJob's schedule or time zone is not that of the settings", "The webhook Deployment copies them: see that its pods run.")
	case last.IsZero() && !overdue(cronJob.CreationTimestamp.Time):
		return warn("it has not run yet", "Wait for its first tick.")
	case last.IsZero():
		return failed("it has never succeeded", logs)
	case overdue(last):
		return failed("it last succeeded at "+gates.Format(last)+", and has missed a tick", logs)
	}
	return ok("it last succeeded at " + gates.Format(last))
}

func (k checker) job(ctx context.Context) Result {
	if err := k.client.Get(ctx, k.client.Own(names.Descheduler), &corev1.PodTemplate{}); err != nil {
		return unreadable(err)
	}
	if err := k.client.Get(ctx, k.client.Own(names.Descheduler), &corev1.ServiceAccount{}); err != nil {
		return unreadable(err)
	}
	switch job, err := trigger.Current(ctx, k.client); {
	case err != nil:
		return unreadable(err)
	case job == nil:
		return ok("none has been needed")
	case trigger.Active(job):
		return ok("one is running")
	case !kube.JobSucceeded(job):
		return warn("the last one failed", fmt.Sprintf("Read `failback history` and `kubectl -n %s logs job/%s`.", job.Namespace, job.Name))
	}
	return ok("the last one succeeded")
}
