package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

// ownOverlay writes the example from the install page, with this tree in place of its URL.
func (s *site) ownOverlay(base string) string {
	dir := s.t.TempDir()
	tree, err := filepath.Rel(dir, s.Root)
	s.must(err)
	_, example, _ := strings.Cut(s.read("docs/install.md"), "```yaml\n# kustomization.yaml\n")
	example, _, _ = strings.Cut(example, "```")
	example = strings.NewReplacer("REPOSITORY//", tree+"/", "?ref=VERSION", "", "overlays/default", "overlays/"+base).Replace(example)
	s.must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(example), 0o600))
	return dir
}

func TestAnOwnOverlayFromInstallToRemoval(t *testing.T) {
	s := emptySite(t, lab.Options{})
	s.Failback.Namespace = "platform"
	overlay := s.ownOverlay("eve")
	s.kubectl("create", "namespace", "eve-kube-app")
	s.must(s.AddNodes(s.ctx, lab.Workers("a", "b", "c")...))
	s.away(fixture.VM("db"), fixture.VMIRS("web").Bridged(), fixture.VMI("bare"))

	s.untilStamps(true, func() {
		s.must(s.Install(s.ctx, overlay))
		s.tick()
	})
	assert.Empty(t, s.disturbed(), "the first run is a baseline")
	assert.NotRegexp(t, ` (failed|warning) `, s.cli("check"))
	assert.ErrorContains(t, s.Set(s.ctx, lab.Settings{"mode": "off"}), "is not one of")
	assert.NotContains(t, s.kubectl("kustomize", overlay), names.DefaultNamespace)
	s.repeatedApplyChangesNothing(overlay)
	s.aSecondInstallFailsTheCheck(overlay)
	s.noAccountReachesTheKeys()
	s.selfHealRestoresTheJobsAccess()

	// With cert-manager and all of failback gone, VMs still start.
	s.KillCertManager()
	s.untilStamps(false, func() {
		s.kubectl("delete", "-k", overlay)
		s.cli("unstamp")
	})
	s.must(s.Create(s.ctx, fixture.VM("later")))
	left := s.kubectl("get", "ns,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings", "-o", "name")
	assert.NotRegexp(t, "failback|platform", left)
	assert.NotContains(t, s.kubectl("get", "vm,vmi,vmirs", "-A", "-o", "yaml"), names.Stamped)
}

func (s *site) aSecondInstallFailsTheCheck(overlay string) {
	assert.Contains(s.t, s.exec("failback", "status", "--failback-namespace=typo").out, "do not install it again")
	s.kubectl("apply", "-k", lab.DefaultOverlay)
	check := s.exec("failback", "check")
	assert.Equal(s.t, 3, check.code)
	s.runPrinted(regexp.MustCompile("(?m)^install +failed .*To keep the oldest, in platform.*").FindString(check.out))
	s.must(s.Install(s.ctx, overlay))
	s.until("the first install is whole again", func() bool { return s.exec("failback", "check").code == 0 })
}

func (s *site) repeatedApplyChangesNothing(overlay string) {
	s.cli("pause")
	specs := func() string {
		return s.kubectl("get", "-k", overlay, "-o", `jsonpath={range .items[*]}{.metadata.name} {.metadata.generation} {.data} {.spec} {.rules} {.subjects} {.webhooks} {.template}{"\n"}{end}`)
	}
	before := specs()
	assert.Contains(s.t, s.kubectl("get", "cronjob", "-n", "platform"), "*/2 * * * *")
	assert.NotContains(s.t, s.kubectl("apply", "-k", overlay), "configured")
	assert.Equal(s.t, before, specs())

	s.kubectl("apply", "--server-side", "-k", overlay) // The first one takes over the last-applied annotation.
	before = specs()
	s.kubectl("apply", "--server-side", "-k", overlay)
	assert.Contains(s.t, before, `"mode":"paused"`)
	assert.Equal(s.t, before, specs())
	s.cli("resume")
}

func (s *site) selfHealRestoresTheJobsAccess() {
	s.must(s.Set(s.ctx, lab.Quick))
	template := fixture.Pod("native", "", "1Gi")
	template.Spec.Affinity = fixture.Prefer("b")
	set := &appsv1.ReplicaSet{ObjectMeta: template.ObjectMeta, Spec: appsv1.ReplicaSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
	}}
	s.create(set)
	native := func() string {
		return s.kubectl("get", "pods", "-A", "-l", "app=native", "--field-selector=status.phase=Running", "-o", "jsonpath={.items[*].spec.nodeName}")
	}
	s.until("the pod runs", func() bool { return native() == "b" })
	s.must(errors.Join(s.Client.Get(s.ctx, client.ObjectKeyFromObject(set), set), s.Merge(s.ctx, set,
		`{"spec":{"template":{"spec":{"affinity":{"nodeAffinity":{"preferredDuringSchedulingIgnoredDuringExecution":[
		{"weight":100,"preference":{"matchFields":[{"key":"metadata.name","operator":"In","values":["a"]}]}}]}}}}}}`)))

	s.kubectl("delete", "serviceaccount,clusterrole,clusterrolebinding", "-n", "platform", names.Descheduler)
	s.reboot("a")
	s.serveAll()
	assert.Equal(s.t, 3, s.on("a"))
	assert.Equal(s.t, "a", native())
	other := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "other"}}
	assert.True(s.t, apierrors.IsForbidden(s.connect(s.as(names.BootWatch)).Create(s.ctx, other)))

	s.must(s.Client.Delete(s.ctx, set))
	s.until("only live launchers are left", func() bool {
		s.kubectl("delete", "pods", "-n", fixture.Namespace, "--field-selector=status.phase=Succeeded")
		return len(s.pods()) == 3
	})
}

func TestEveryOverlayIsAcceptedAndSetsNoMode(t *testing.T) {
	s := newSite(t)
	s.kubectl("apply", "-k", lab.DefaultOverlay) // Otherwise an apply warns that it resets the test's settings.
	for _, name := range []string{"default", "all-namespaces", "eve"} {
		overlay := "kustomize/overlays/" + name
		s.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-k", overlay) // Pod Security warns of any pod below restricted.
		assert.NotRegexp(t, `(?m)^  mode:`, s.kubectl("kustomize", overlay))
	}
}

func TestEachServiceAccountIsRefusedWhatItDoesNotNeed(t *testing.T) {
	s := newSite(t)
	for _, account := range []string{names.Webhook, names.BootWatch, names.Descheduler} {
		c := s.connect(s.as(account))
		for what, err := range map[string]error{
			"list Secrets":    c.List(s.ctx, &corev1.SecretList{}),
			"read its Secret": c.Get(s.ctx, c.Own("failback-webhook-tls"), &corev1.Secret{}),
			"delete a VM":     c.Delete(s.ctx, fixture.VM("db").Object()),
			"delete a VMI":    c.Delete(s.ctx, fixture.VMI("db").Object()),
			"delete a pod":    c.Delete(s.ctx, fixture.Pod("db", "", "1Gi")),
			"update a Node":   c.Update(s.ctx, infraNode("a")),
			"patch a Node":    c.Patch(s.ctx, infraNode("a"), client.Merge),
		} {
			assert.True(t, apierrors.IsForbidden(err), "%s may %s: %v", account, what, err)
		}
		endsPauses := account == names.BootWatch
		assert.Equal(t, !endsPauses, apierrors.IsForbidden(c.Update(s.ctx, fixture.Config(), client.DryRunAll)), "%s and the settings", account)
	}
}
