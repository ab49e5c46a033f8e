package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

func (k checker) kubeVirt(context.Context) Result {
	if why := cmp.Or(k.s.Parts.KubeVirt.Unknown(), k.s.Parts.MigrationCRD.Unknown()); why != "" {
		return unreadable(errors.New(why))
	}
	if k.s.KubeVirt == nil {
		return warn("it is not installed", "Install KubeVirt v1.6 or later.")
	}
	running := cmp.Or(k.s.KubeVirt.Status.ObservedKubeVirtVersion, "of an unknown version")
	if v, err := version.ParseGeneric(running); k.s.CannotAim || err == nil && v.LessThan(version.MajorMinor(1, 6)) {
		return failed("KubeVirt "+running+" can neither aim a migration nor pass a stamp to a running VM", "Upgrade KubeVirt to v1.6 or later.")
	}
	return ok("KubeVirt " + running + " can aim a migration")
}

func (k checker) homes(context.Context) Result {
	if problem := report.HomesProblem(k.s); problem != "" {
		return failed(problem, "")
	}
	var findings []Result
	if homeless := home.Homeless(k.s); len(homeless) > 0 {
		remedy := "Set rememberHomes, or run `failback set-home`."
		if k.s.Settings.RememberHomes {
			remedy = "A set of several replicas gets its homes from `failback set-home`. Any other VM gets one once it runs."
		}
		findings = append(findings, warn("VMs with no home are never moved: "+text.Some(homeless), remedy))
	}
	if lost := home.NamingNoNode(k.s); len(lost) > 0 {
		findings = append(findings, warn("these prefer a node that does not exist: "+text.SomeOf(lost), "Mend each affinity, as `failback set-home` does."))
	}
	return together(findings, "every running VM in scope has one")
}

func (k checker) otherDeschedulers(ctx context.Context) Result {
	var others, unrecognised []string
	note := func(kind string, object metav1.Object, pod corev1.PodSpec) {
		isOther := object.GetNamespace() != k.client.Namespace && metav1.GetControllerOf(object) == nil && slices.ContainsFunc(pod.Containers, isDescheduler)
		if !isOther {
			return
		}
		name := kind + " " + snapshot.NameOf(object).String()
		others = append(others, name)
		if !strings.Contains(object.GetNamespace()+":"+pod.ServiceAccountName, "descheduler") {
			unrecognised = append(unrecognised, name)
		}
	}
	err := errors.Join(
		kube.Each(ctx, k.client, &appsv1.DeploymentList{}, func(d *appsv1.Deployment) {
			note("Deployment", &metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name}, d.Spec.Template.Spec) // An operator may own it.
		}),
		kube.Each(ctx, k.client, &batchv1.CronJobList{}, func(c *batchv1.CronJob) { note("CronJob", c, c.Spec.JobTemplate.Spec.Template.Spec) }),
		kube.Each(ctx, k.client, &batchv1.JobList{}, func(j *batchv1.Job) { note("Job", j, j.Spec.Template.Spec) }))
	switch {
	case err != nil:
		return unreadable(err)
	case len(unrecognised) > 0:
		return warn("the stamp lets these live-migrate VMs, and also shut them down if they are older than v0.34: "+text.SomeOf(unrecognised),
			`The guard knows an older one only by its user name: give each a ServiceAccount with "descheduler" in its name.`)
	case len(others) > 0:
		return warn("the stamp lets these live-migrate VMs, though not shut them down: "+text.SomeOf(others),
			"If they should move no VM, keep the namespaces in scope out of their policies.")
	}
	return ok("none was found")
}

func isDescheduler(c corev1.Container) bool {
	return strings.Contains(c.Image+" "+c.Name+" "+strings.Join(c.Command, " "), "descheduler")
}
