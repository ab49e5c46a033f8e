package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func (s *site) sharedClaim(name string) {
	claim, volume := fixture.Volume(name, "", corev1.ReadWriteMany)
	volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "127.0.0.1", Path: "/" + name}}
	s.create(claim, volume)
}

func TestOnlyAGuestThatComesBackAsItWasIsRestarted(t *testing.T) {
	s := newSite(t, lab.Settings{"method": "migrate-or-restart"})
	for _, name := range []string{"data", "blank", "shared"} {
		s.sharedClaim(name)
	}
	s.must(s.EditNode(s.ctx, "b", func(b *corev1.Node) { b.Labels["rack"] = "two" }))
	edited, rehomed := fixture.VM("edited").Bridged().Claim("data"), fixture.VM("rehomed").Bridged().Home("b")
	freed := fixture.VM("freed").With(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.NodeSelector = map[string]string{"rack": "two"} })
	paused := fixture.VM("paused").Bridged().With(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.StartStrategy = new(virtv1.StartStrategyPaused) })
	rerun := restartable("rerun").RunStrategy(virtv1.RunStrategyRerunOnFailure).Eviction(virtv1.EvictionStrategyLiveMigrate)
	s.away(edited, rehomed, freed, paused, rerun, fixture.VMIRS("replica").Bridged().Claim("shared"))

	s.kubectl("patch", "vm", "edited", "-n", fixture.Namespace, "--type=json",
		"-p", `[{"op":"replace","path":"/spec/template/spec/volumes/1/persistentVolumeClaim/claimName","value":"blank"}]`)
	s.untilField("vm/edited", conditionPath("RestartRequired", "status"), "True")
	s.must(s.Merge(s.ctx, freed.Object(), `{"spec":{"template":{"spec":{"nodeSelector":null}}}}`))
	s.untilField("vmi/freed", ".spec.nodeSelector.rack", "")
	s.cli("set-home", "rehomed", "-n", fixture.Namespace, "--nodes", "a")

	s.reboot("a")
	s.serveAll()
	assert.Equal(t, lab.Places{"edited": "b", "paused": "b", "replica": "b", "freed": "a", "rerun": "a", "rehomed": "a"}, s.places())
	journal := s.Sim.Journal()
	assert.Equal(t, [][]string{{"rehomed"}, {"freed"}, {"rerun"}}, [][]string{journal.Evictions, journal.Migrations, journal.Restarts})
	for name, reason := range map[string]string{"edited": "PendingChanges", "paused": "would start paused", "replica": "WouldLoseData"} {
		assert.Contains(t, s.why(name), reason)
	}
}

func TestAQuotaIsNamed(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), restartable("web"))
	s.undo("delete", "quota", "team", "-n", fixture.Namespace)
	s.kubectl("create", "quota", "team", "-n", fixture.Namespace, "--hard=pods=1")
	s.untilField("quota/team", ".status.used.pods", "2")
	s.cli("run", "--wait")
	assert.Regexp(t, "^MigrationRefused: .*ResourceQuota team", s.why("db"))
	assert.Contains(t, s.why("web"), "WouldNotReturn")
	assert.Empty(t, s.disturbed())
}

func TestPostCopyOutlastsMoveTimeout(t *testing.T) {
	s := newSite(t, lab.Settings{"moveTimeout": "5s"})
	s.away(fixture.VM("db").Annotate(sim.PostCopyAfter, "0s").Annotate(sim.MigrationTime, "9s"))
	s.holdJobAfter("/virtualmachineinstancemigrations", "db", func(vmi *virtv1.VirtualMachineInstance) bool {
		return vmi.Status.MigrationState != nil && vmi.Status.MigrationState.Mode == virtv1.MigrationPostCopy
	})
	assert.Contains(t, s.cli("run", "--wait"), "1 moved")
	assert.Equal(t, virtv1.MigrationPostCopy, s.vmi("db").Status.MigrationState.Mode)
	assert.False(t, s.vmi("db").Status.MigrationState.AbortRequested)
}

func TestARefusedStampIsQuoted(t *testing.T) {
	s := newSite(t)
	s.kubectl("label", "--overwrite", "namespace", fixture.Namespace, names.Enabled+"=false")
	s.undo("label", "--overwrite", "namespace", fixture.Namespace, names.Enabled+"=true")
	s.tick()
	s.away(fixture.VM("db"))
	s.deny("virtualmachines", admissionv1.Update, "its feature gate is off", func() error {
		return s.Client.Patch(s.ctx, fixture.VM("db").Object(), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"x":"y"}}}`)), client.DryRunAll)
	})
	s.kubectl("label", "--overwrite", "namespace", fixture.Namespace, names.Enabled+"=true")
	s.ended(s.startTick())
	assert.Regexp(t, "NotStamped: .* refuses to add it: .*its feature gate is off", s.why("db"))
}

// deny has admission refuse an operation on one of KubeVirt's kinds, and waits until the probe is refused.
func (s *site) deny(resource string, operation admissionv1.OperationType, message string, probe func() error) {
	meta := metav1.ObjectMeta{Name: "deny-" + resource}
	rule := admissionv1.Rule{APIGroups: []string{virtv1.GroupVersion.Group}, APIVersions: []string{"*"}, Resources: []string{resource}}
	s.undo("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", meta.Name)
	s.create(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			RuleWithOperations: admissionv1.RuleWithOperations{Operations: []admissionv1.OperationType{operation}, Rule: rule},
		}}},
		Validations: []admissionv1.Validation{{Expression: "false", Message: message}},
	}}, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	s.until("admission refuses", func() bool { return probe() != nil })
}
