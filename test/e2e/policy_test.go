package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

const stockPolicy = `apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: own
  pluginConfig:
  - name: KubevirtMigrationAware
    args: {migrationCooldown: 1h}
  - name: RemovePodsViolatingNodeAffinity
    args: {nodeAffinityType: [preferredDuringSchedulingIgnoredDuringExecution]}
  plugins:
    filter: {enabled: [KubevirtMigrationAware]}
    preevictionfilter: {enabled: [KubevirtMigrationAware]}
    deschedule: {enabled: [RemovePodsViolatingNodeAffinity]}
`

// descheduler runs the program outside the cluster, with the Job's ServiceAccount.
func (s *site) descheduler(policy string, args ...string) result {
	policyFile, kubeconfig := filepath.Join(s.t.TempDir(), "policy.yaml"), filepath.Join(s.t.TempDir(), "kubeconfig")
	s.must(os.WriteFile(policyFile, []byte(policy), 0o600))
	s.must(sim.WriteKubeconfig(kubeconfig, s.as(names.Descheduler)))
	return s.exec("descheduler", append(args, "--policy-config-file", policyFile, "--kubeconfig", kubeconfig, "--secure-port=0")...)
}

func TestMigrationAwareBesideAStockStrategy(t *testing.T) {
	s := newSite(t, lab.Settings{config.KeyPolicy: stockPolicy})
	consents := func(g *fixture.Guest) *fixture.Guest { return g.Annotate(names.Method, "migrate-or-restart") }
	s.away(consents(fixture.VM("cooling")), consents(fixture.VM("queued")), consents(fixture.VMIRS("free")),
		fixture.VM("unasked"), consents(fixture.VM("manual").RunStrategy(virtv1.RunStrategyManual)), consents(fixture.VMI("bare")))
	s.must(s.Taint(s.ctx, "a", repair)) // The stock strategy evicts all the same.
	queued := fixture.Migration("queued", "queued")
	queued.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "nowhere"}
	s.create(queued, fixture.Migration("done", "cooling"))
	s.until("cooling has migrated", func() bool { return s.places()["cooling"] == "c" })

	s.reboot("a")
	s.serveAll()
	evictions := s.Sim.Journal().Evictions
	if assert.Len(t, evictions, 1) {
		assert.Contains(t, evictions[0], "free")
	}
	assert.Regexp(t, `a strategy of policy.yaml +active +1 +0`, s.cli("history"))
	assert.Contains(t, s.exec("failback", "check").out, "policy.yaml enables RemovePodsViolatingNodeAffinity")

	s.until("free runs again", func() bool {
		return len(s.places()["free"]) == 1 && !strings.Contains(s.kubectl("get", "vmi", "-A"), evictions[0])
	})
	second := s.descheduler(stockPolicy, "-v=1")
	assert.Zero(t, second.code, second.errOut)
	assert.Regexp(t, `virt-launcher-free.*reason="cooldown"`, second.errOut)
	assert.Regexp(t, `virt-launcher-queued.*reason="migration_in_progress"`, second.errOut)
	assert.Equal(t, evictions, s.Sim.Journal().Evictions)
}

func TestADryRunWritesNothing(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), restartable("web"))
	version := func() string {
		return s.kubectl("get", "cm", "-n", names.DefaultNamespace, names.State, "-o", "jsonpath={.metadata.resourceVersion}")
	}
	before := version()
	own := s.descheduler(config.BuiltinPolicy, "--dry-run", "--logging-format=json")
	assert.Zero(t, own.code, own.errOut)
	assert.Equal(t, 2, strings.Count(own.errOut, "Would move"))
	for line := range strings.Lines(own.errOut) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
	assert.Zero(t, s.descheduler(stockPolicy, "--dry-run").code)
	assert.Empty(t, s.disturbed())
	assert.Equal(t, before, version())
	assert.Empty(t, s.events("db"))

	assert.Zero(t, s.descheduler(config.BuiltinPolicy).code)
	assert.Equal(t, 2, s.on("a"))
	assert.Empty(t, s.state().Runs[0].KubernetesNode, "it ran off cluster")
}

func TestTheProfilesFiltersAreHonoured(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	run := s.descheduler(config.BuiltinPolicy + "nodeSelector: kubernetes.io/hostname!=b\n")
	assert.Contains(t, run.errOut, "the policy's filters forbid it")
	assert.Empty(t, s.disturbed())
}
