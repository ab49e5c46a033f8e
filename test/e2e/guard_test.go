package e2e

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/descheduler/cmd/descheduler/app/options"
	"sigs.k8s.io/descheduler/pkg/descheduler"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab/sim"
)

// upstreamPolicy evicts every pod that would rather be elsewhere, with the default protections.
const upstreamPolicy = `apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: stock
  pluginConfig:
  - name: RemovePodsViolatingNodeAffinity
    args: {nodeAffinityType: [preferredDuringSchedulingIgnoredDuringExecution]}
  plugins:
    deschedule: {enabled: [RemovePodsViolatingNodeAffinity]}
`

// rival returns a connection with the Job's rights, under another ServiceAccount.
func (s *site) rival(account string) *rest.Config {
	own := s.Failback.Namespace
	s.undo("delete", "serviceaccount,rolebinding,clusterrolebinding", "-n", own, account)
	s.kubectl("create", "serviceaccount", "-n", own, account)
	s.kubectl("create", "rolebinding", "-n", own, account, "--role", names.Descheduler, "--serviceaccount", own+":"+account)
	s.kubectl("create", "clusterrolebinding", account, "--clusterrole", names.Descheduler, "--serviceaccount", own+":"+account)
	return s.as(account)
}

func (s *site) tempFile(content string) string {
	file := filepath.Join(s.t.TempDir(), "file")
	s.must(os.WriteFile(file, []byte(content), 0o600))
	return file
}

// runUpstream runs upstream's descheduler once, in this process, with nothing of failback's in it.
func (s *site) runUpstream(as *rest.Config) {
	descheduler.SetupPlugins()
	server, err := options.NewDeschedulerServer()
	s.must(err)
	server.Client, server.DisableMetrics, server.SecureServing.BindPort = kubernetes.NewForConfigOrDie(as), true, 0
	s.must(server.Apply())
	policy, err := descheduler.LoadPolicyConfig(s.tempFile(upstreamPolicy), server.Client, pluginregistry.PluginRegistry)
	s.must(err)
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	s.must(descheduler.RunDeschedulerStrategies(ctx, server, policy, "policy/v1"))
}

// evictUnmarked posts an Eviction without annotations, as kubectl and a descheduler before v0.34 do.
func (s *site) evictUnmarked(as *rest.Config, pod string) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: pod}}
	return kubernetes.NewForConfigOrDie(as).PolicyV1().Evictions(fixture.Namespace).Evict(s.ctx, eviction)
}

// launchers maps each guest to a pod of its own that is not being deleted.
func (s *site) launchers() map[string]string {
	launchers := map[string]string{}
	for _, pod := range slices.DeleteFunc(s.pods(), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }) {
		launchers[pod.Labels["app"]] = pod.Name
	}
	return launchers
}

func TestAnotherDeschedulerStopsNoGuestAndADrainNeverMeetsTheGuard(t *testing.T) {
	s := newSite(t)
	balancer, old := s.rival("balancer"), s.rival("old-descheduler")
	s.away(
		fixture.VM("manual").RunStrategy(virtv1.RunStrategyManual),
		fixture.VM("rerun").RunStrategy(virtv1.RunStrategyRerunOnFailure).Bridged().Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible),
		fixture.VM("once").RunStrategy(virtv1.RunStrategyOnce).Bridged(), fixture.VMI("bare").Bridged(), fixture.VMIRS("replica").Bridged(), restartable("consents"),
		fixture.VM("live").Eviction(virtv1.EvictionStrategyLiveMigrate))
	// As if it had been running before the install: then only its template has the marker.
	s.kubectl("annotate", "vmi", "-n", fixture.Namespace, "manual", names.Stamped+"-")
	before := s.launchers()

	s.runUpstream(balancer)
	s.until("live has migrated", func() bool { return s.places()["live"] == "a" })
	refusal := s.evictUnmarked(old, before["manual"])
	require.ErrorContains(t, refusal, "VM apps/manual, but not shut it down, and its evictionStrategy is None; set that")
	assert.True(t, apierrors.IsNotFound(s.evictUnmarked(old, "virt-launcher-gone")))
	after := s.launchers()
	delete(before, "live")
	delete(after, "live")
	require.Equal(t, before, after)

	// Someone else's build with failback's plugin may still make the restarts that it has stored.
	kubeconfig := s.tempFile("")
	s.must(sim.WriteKubeconfig(kubeconfig, balancer))
	s.succeeds(s.exec("descheduler", "--policy-config-file", s.tempFile(config.BuiltinPolicy), "--kubeconfig", kubeconfig, "--secure-port=0"))
	assert.Equal(t, "a", s.places()["consents"])

	s.must(s.Drain(s.ctx, "b"))
	resume := s.hangWebhook()
	defer resume()
	unjudged := make(chan error, 1)
	go func() { unjudged <- s.evictUnmarked(old, "virt-launcher-gone") }()
	s.must(s.Drain(s.ctx, "a"))
	require.ErrorContains(t, <-unjudged, `failed calling webhook "guard.vmfailback.io"`)
	resume()
	s.must(s.UntilStamping(s.ctx))
}
