package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/text"
)

// install looks for a second one, which takes over the first one's bindings and hooks.
func (k checker) install(ctx context.Context) Result {
	var found corev1.ConfigMapList
	if err := k.client.List(ctx, &found, client.MatchingFields{"metadata.name": names.Config}); err != nil {
		return unreadable(err)
	}
	slices.SortStableFunc(found.Items, func(a, b corev1.ConfigMap) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var namespaces []string
	for _, cm := range found.Items {
		if cm.Namespace == k.client.Namespace || cm.Labels["app.kubernetes.io/name"] == names.ManagedByUs {
			namespaces = append(namespaces, cm.Namespace)
		}
	}
	switch len(namespaces) {
	case 0:
		return failed("there is none in any namespace", "Install failback.")
	case 1:
		return ok("there is one, in namespace " + namespaces[0])
	}
	return failed("there are several, of which only one can have the bindings and the hooks: "+text.SomeOf(namespaces),
		fmt.Sprintf("To keep the oldest, in %s, see that the others' namespaces hold nothing else, and run `kubectl delete namespace %s`. Then apply the oldest one's overlay again.",
			namespaces[0], strings.Join(namespaces[1:], " ")))
}

func (k checker) settings(context.Context) Result {
	settings := k.s.Settings
	edit := fmt.Sprintf("Run `kubectl -n %s edit configmap %s`.", k.client.Namespace, names.Config)
	switch {
	case k.s.SettingsErr != nil:
		return failed(k.s.SettingsErr.Error(), edit)
	case settings.Policy != nil && len(settings.Policy.StockStrategies) > 0:
		return warn("policy.yaml enables "+text.SomeOf(settings.Policy.StockStrategies)+", which may move a VM for nothing or stop it for good",
			"Remove policy.yaml, unless you accept that.")
	case len(settings.Events) == 0:
		return warn(config.KeyEvents+" is empty, so only `failback run` moves VMs", edit)
	case settings.Mode == config.Paused:
		return warn("mode is paused, so no VM moves", plan.Paused.Remedy(k.client.Namespace))
	case settings.Mode == config.Report:
		return warn("mode is report, so no VM moves", plan.ReportOnly.Remedy(k.client.Namespace))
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
	obstacle, err := k.tickObstacle(ctx)
	if err != nil {
		return unreadable(err)
	}
	settings, last := k.s.Settings, k.s.State.SucceededAt
	logs := fmt.Sprintf("Read `kubectl -n %s logs -l app.kubernetes.io/component=boot-watch`.", k.client.Namespace)
	overdue := func(since time.Time) bool { return report.BootWatchOverdue(k.s, since, k.s.TakenAt) }
	switch schedule := strings.Join(strings.Fields(cronJob.Spec.Schedule), " "); {
	case obstacle != "":
		return failed(strings.TrimRight(obstacle, "."), fmt.Sprintf("Mend that. For more, run `kubectl -n %s describe jobs,pods -l app.kubernetes.io/component=boot-watch`.", k.client.Namespace))
	case ptr.Deref(cronJob.Spec.Suspend, false):
		return failed("the CronJob is suspended, so returns go unnoticed", "Set its spec.suspend to false. To stop moves, use `failback pause`.")
	case k.s.SettingsErr == nil && (!strings.EqualFold(schedule, settings.Schedule.Text) || ptr.Deref(cronJob.Spec.TimeZone, "") != settings.TimeZone.String()):
		return failed("the CronJob's schedule or time zone is not that of the settings", "The webhook Deployment copies them: see that its pods run.")
	case last.IsZero() && !overdue(cronJob.CreationTimestamp.Time):
		return warn("it has not run yet", "Wait for its first run.")
	case last.IsZero():
		return failed("it has never succeeded", logs)
	case overdue(last):
		return failed("it last succeeded at "+text.Time(last)+", and has missed a run", logs)
	}
	return ok("it last succeeded at " + text.Time(last))
}

func (k checker) job(ctx context.Context) Result {
	if err := k.client.Get(ctx, k.client.Own(names.Descheduler), &corev1.PodTemplate{}); err != nil {
		return unreadable(err)
	}
	if err := k.client.Get(ctx, k.client.Own(names.Descheduler), &corev1.ServiceAccount{}); err != nil {
		return unreadable(err)
	}
	logs := fmt.Sprintf("read `failback history` and `kubectl -n %s logs job/%s`", k.client.Namespace, names.Descheduler)
	switch job, trouble := k.s.Job, jobhealth.Trouble(k.s, k.s.TakenAt); {
	case trouble != "":
		return failed(string(plan.JobFailing)+": "+trouble, "Mend that, then run `failback run`. For more, "+logs+".")
	case job.Job == nil:
		return ok("none has been needed")
	case job.Active():
		return ok("one is running")
	case !objects.JobSucceeded(job.Job):
		return warn("the last one failed", "To see why, "+logs+".")
	}
	return ok("the last one succeeded")
}

func (k checker) restarts(context.Context) Result {
	if down := recovery.StillDown(k.s); len(down) > 0 {
		return failed(string(plan.RestartsHalted)+": "+text.Some(down), plan.RestartsHalted.Remedy(k.client.Namespace))
	}
	return ok("no VM that failback restarted is down")
}
