package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
)

func TestWhatEachRoleMayDoWithJobs(t *testing.T) {
	s := newSite(t)
	s.asOperator()
	s.noAccountReachesTheKeys()
	s.mayStartOnlyTheJob(s.impersonate("operator"))
	s.bootWatchPatchesOnlyItsDeadline()

	own, withKey := s.Failback.Namespace, s.shippedJob()
	withKey.Name, withKey.Spec.Template.Spec.Volumes[0].VolumeSource = "other", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "failback-ca"}}
	create := func(user string) error {
		return s.impersonate(user).Create(s.ctx, withKey.DeepCopy(), client.DryRunAll)
	}
	assert.NoError(t, create("system:serviceaccount:kube-system:cronjob-controller"))

	s.undo("delete", "role,rolebinding", "-n", own, "batch", "failback-ca", "failback-webhook-tls")
	grant := func(role string, rule ...string) {
		s.kubectl(append([]string{"create", "role", "-n", own, role}, rule...)...)
		s.kubectl("create", "rolebinding", "-n", own, role, "--role", role, "--user=keeper")
	}
	grant("batch", "--verb=create,patch", "--resource=jobs,cronjobs")
	grant("failback-ca", "--verb=get", "--resource=secrets", "--resource-name=failback-ca")
	keeper := s.impersonate("keeper")
	s.untilRefused("one Secret is not enough", "failback-jobs", func() error { return create("keeper") })
	assert.NoError(t, s.patchCronJob(keeper, types.MergePatchType, `{"spec":{"suspend":false}}`))
	assert.ErrorContains(t, s.patchCronJob(keeper, types.JSONPatchType, newImage), "jobTemplate")
	another := &batchv1.CronJob{ObjectMeta: s.Failback.OwnMeta("other"), Spec: batchv1.CronJobSpec{Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: withKey.Spec}}}
	assert.ErrorContains(t, keeper.Create(s.ctx, another, client.DryRunAll), "jobTemplate")

	grant("failback-webhook-tls", "--verb=get", "--resource=secrets", "--resource-name=failback-webhook-tls")
	s.until("whoever may read both Secrets is not restricted", func() bool { return create("keeper") == nil })
	assert.NoError(t, s.patchCronJob(keeper, types.JSONPatchType, newImage))

	s.undo("delete", "role,rolebinding", "-n", fixture.Namespace, "batch")
	s.kubectl("create", "role", "-n", fixture.Namespace, "batch", "--verb=create", "--resource=jobs")
	s.kubectl("create", "rolebinding", "-n", fixture.Namespace, "batch", "--role=batch", "--user=tenant")
	withKey.Namespace = fixture.Namespace
	s.until("other namespaces are left alone", func() bool { return create("tenant") == nil })
}

func (s *site) bootWatchPatchesOnlyItsDeadline() {
	tick, other := s.startTick(), s.shippedJob()
	other.Name = "not-a-tick"
	other.Spec.Suspend = new(true)
	s.create(other)
	bootWatch := s.connect(s.as(names.BootWatch))
	patch := func(job *batchv1.Job, text string) error {
		return bootWatch.Patch(s.ctx, job.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(text)), client.DryRunAll)
	}
	const deadline = `{"spec":{"activeDeadlineSeconds":3600}}`
	assert.NoError(s.t, patch(tick, deadline))
	assert.ErrorContains(s.t, patch(other, deadline), "only of its own Jobs")
	for _, text := range []string{`{"spec":{"parallelism":2}}`, `{"spec":{"ttlSecondsAfterFinished":0}}`, `{"metadata":{"finalizers":["example.com/hold"]}}`} {
		assert.ErrorContains(s.t, patch(tick, text), "only activeDeadlineSeconds", text)
	}
}

const newImage = `[{"op":"replace","path":"/spec/jobTemplate/spec/template/spec/containers/0/image","value":"other"}]`

func (s *site) impersonate(user string) *kube.Client {
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName, config.WarningHandler = user, rest.NoWarnings{}
	return s.connect(config)
}

// untilRefused polls, because policies and roles take a moment to become active.
func (s *site) untilRefused(what, policy string, request func() error) {
	s.t.Helper()
	s.until(what, func() bool { return strings.Contains(fmt.Sprint(request()), "ValidatingAdmissionPolicy '"+policy+"'") })
}

func (s *site) shippedJob() *batchv1.Job {
	template := &corev1.PodTemplate{}
	s.must(s.Client.Get(s.ctx, s.Failback.Own(names.Descheduler), template))
	return &batchv1.Job{ObjectMeta: s.Failback.OwnMeta(names.Descheduler), Spec: batchv1.JobSpec{Template: template.Template}}
}

func (s *site) patchCronJob(c *kube.Client, kind types.PatchType, patch string) error {
	options := []client.PatchOption{client.DryRunAll, client.FieldOwner("test")}
	if kind == types.ApplyPatchType {
		options = append(options, client.ForceOwnership)
	}
	return c.Patch(s.ctx, &batchv1.CronJob{ObjectMeta: c.OwnMeta(names.BootWatch)}, client.RawPatch(kind, []byte(patch)), options...)
}

// noAccountReachesTheKeys makes only dry runs, under the real ServiceAccounts. There must be no Job yet.
func (s *site) noAccountReachesTheKeys() {
	s.mayStartOnlyTheJob(s.connect(s.as(names.BootWatch)))

	webhook := s.connect(s.as(names.Webhook))
	apply := func(spec string) error {
		const head = `{"apiVersion":"batch/v1","kind":"CronJob","metadata":{"name":"failback-boot-watch"},"spec":`
		return s.patchCronJob(webhook, types.ApplyPatchType, head+spec+"}")
	}
	s.untilRefused("the webhook may not change the image", "failback-cronjobs", func() error { return s.patchCronJob(webhook, types.JSONPatchType, newImage) })
	assert.ErrorContains(s.t, apply(`{"jobTemplate":{"spec":{"template":{"spec":{"serviceAccountName":"failback-descheduler"}}}}}`), "jobTemplate")
	assert.ErrorContains(s.t, apply(`{"concurrencyPolicy":"Forbid"}`), "only the CronJob's schedule and timeZone")
	for _, patch := range []string{`{"spec":{"startingDeadlineSeconds":1}}`, `{"metadata":{"finalizers":["example.com/hold"]}}`, `{"metadata":{"labels":null}}`} {
		assert.ErrorContains(s.t, s.patchCronJob(webhook, types.MergePatchType, patch), "only the CronJob's schedule and timeZone", patch)
	}
	assert.NoError(s.t, apply(`{"schedule":"@daily","timeZone":"Europe/Berlin"}`))
}

func (s *site) mayStartOnlyTheJob(c *kube.Client) {
	shipped, key := s.shippedJob(), corev1.LocalObjectReference{Name: "failback-ca"}
	create := func(edit func(*batchv1.Job, *corev1.PodSpec)) error {
		job := shipped.DeepCopy()
		edit(job, &job.Spec.Template.Spec)
		return c.Create(s.ctx, job, client.DryRunAll)
	}
	s.untilRefused("a Job of another name is refused", "failback-jobs", func() error {
		return create(func(job *batchv1.Job, _ *corev1.PodSpec) { job.Name = "other" })
	})
	assert.NoError(s.t, create(func(*batchv1.Job, *corev1.PodSpec) {}))

	refused := func(message string, edit func(*batchv1.Job, *corev1.PodSpec)) {
		s.t.Helper()
		assert.ErrorContains(s.t, create(edit), message)
	}
	for _, account := range []string{names.Webhook, ""} {
		refused("must run as", func(_ *batchv1.Job, pod *corev1.PodSpec) {
			pod.ServiceAccountName, pod.DeprecatedServiceAccount = account, account
		})
	}
	for _, source := range []corev1.VolumeSource{
		{Secret: &corev1.SecretVolumeSource{SecretName: key.Name}},
		{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: key}}}}},
		{CSI: &corev1.CSIVolumeSource{Driver: "example.com", NodePublishSecretRef: &key}},
	} {
		refused("no volume", func(_ *batchv1.Job, pod *corev1.PodSpec) {
			pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "key", VolumeSource: source})
		})
	}
	for _, container := range []corev1.Container{
		{Env: []corev1.EnvVar{{Name: "KEY", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: key, Key: "tls.key"}}}}},
		{EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: key}}}},
	} {
		container.Name, container.Image = "other", "other"
		refused("no variable", func(_ *batchv1.Job, pod *corev1.PodSpec) { pod.Containers = append(pod.Containers, container) })
		refused("no variable", func(_ *batchv1.Job, pod *corev1.PodSpec) { pod.InitContainers = append(pod.InitContainers, container) })
	}
	refused("on its node", func(_ *batchv1.Job, pod *corev1.PodSpec) { pod.HostPID = true })
	refused("on its node", func(_ *batchv1.Job, pod *corev1.PodSpec) {
		pod.Containers[0].SecurityContext.Capabilities.Add = []corev1.Capability{"SYS_ADMIN"}
	})
	refused("the webhook's requests", func(job *batchv1.Job, _ *corev1.PodSpec) {
		metav1.SetMetaDataLabel(&job.Spec.Template.ObjectMeta, "app.kubernetes.io/component", "webhook")
	})
}
