package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

var notRemembering = lab.Settings{"rememberHomes": "false"}

// newTickingSite has the shipped cooldown too, and boot-watch ticks all the time.
func newTickingSite(t *testing.T) *site {
	t.Helper()
	s := newSite(t, lab.Settings{"migrationCooldown": ""})
	s.keepTicking()
	return s
}

func (s *site) keepTicking() {
	s.t.Cleanup(s.TickOften(s.ctx))
	s.until("the record of homes is kept", func() bool { return !strings.Contains(s.cli("status"), "Homes:") })
}

func plain(name string) *fixture.Guest {
	return fixture.VM(name).Home().Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible)
}

// homes returns each VM's home by `status --homes`.
func (s *site) homes() lab.Places {
	var status report.Status
	s.must(json.Unmarshal([]byte(s.exec("failback", "status", "--homes", "-o", "json").out), &status))
	all := lab.Places{}
	for _, place := range status.Homes {
		all[place.Name] = place.Home
	}
	return all
}

// startOn starts guests on one node, and waits until that is on record.
func (s *site) startOn(node string, guests ...*fixture.Guest) {
	s.t.Helper()
	s.onlyOn(node, func() { s.must(s.Create(s.ctx, guests...)) })
	s.untilRecorded(len(s.places()))
}

// onlyOn runs work while only one node takes new pods. A taint, unlike a cordon, drives no VM away and is no return.
func (s *site) onlyOn(node string, work func()) {
	for _, other := range without([]string{"a", "b", "c"}, node) {
		s.must(s.Taint(s.ctx, other, repair))
		defer func() { s.must(s.Taint(s.ctx, other, corev1.Taint{Key: repair.Key})) }()
	}
	work()
}

func (s *site) untilRecorded(vms int) {
	s.t.Helper()
	s.until("every VM's home is on record", func() bool {
		cm, err := store.FetchHomes(s.ctx, s.Failback)
		s.must(err)
		record, err := homes.Decode(cm)
		return err == nil && len(record.VMs) == vms
	})
}

// migrate is a person's migration. With no node, the scheduler picks one.
func (s *site) migrate(vm, node string, annotations ...string) {
	s.t.Helper()
	m, from := fixture.Migration("", vm), s.places()[vm]
	m.GenerateName = vm + "-"
	if node != "" {
		m.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: node}
	}
	for _, key := range annotations {
		metav1.SetMetaDataAnnotation(&m.ObjectMeta, key, "")
	}
	s.until("the migration is accepted", func() bool { return s.Client.Create(s.ctx, m) == nil })
	s.until(vm+" has left "+from, func() bool { return s.field("vmim/"+m.Name, ".status.phase") == "Succeeded" })
}

func (s *site) drain(node string) { s.must(s.Drain(s.ctx, node)) }

func (s *site) specs() string {
	return s.kubectl("get", "vm,vmi", "-A", "-o", `jsonpath={range .items[*]}{.metadata.uid} {.spec} {.status.conditions[?(@.type=="RestartRequired")]}{"\n"}{end}`)
}

func TestAPatchRoundThatNeverWaits(t *testing.T) {
	s := newTickingSite(t)
	s.must(s.Create(s.ctx, fixture.Several(12, "vm", plain)...))
	s.untilRecorded(12)
	places, specs := s.places(), s.specs()
	for _, node := range []string{"a", "b", "c"} {
		s.drain(node)
		s.reboot(node)
		s.kubectl("uncordon", node)
	}
	s.cli("wait", "--timeout=3m")
	assert.Equal(t, places, s.places())
	assert.Equal(t, specs, s.specs())
	assert.Empty(t, s.Sim.Journal().Restarts)
}

func TestAHomeOutlivesItsNodeTheLeaderAndAReinstall(t *testing.T) {
	s := emptySite(t, lab.Options{})
	s.must(s.AddNodes(s.ctx, lab.Workers("a", "b", "c")...))
	s.must(errors.Join(s.Install(s.ctx, lab.DefaultOverlay), s.Suspend(s.ctx, true), s.Set(s.ctx, lab.Settings{"settleTime": "1s", "pollInterval": "1s"})))
	s.tick()
	home := ""
	s.until("a replica leads", func() bool {
		for _, replica := range s.Sim.Containers("webhook") {
			if strings.Contains(replica.Tail(), "This replica keeps the record") {
				home = replica.Pod.Spec.NodeName
			}
		}
		return home != ""
	})
	s.startOn(home, plain("db"))

	s.must(s.PowerOff(s.ctx, home))
	status := s.cli("status")
	assert.Contains(t, status, "VMs that are down with node "+home+": apps/db.")
	s.tick()
	s.untilMetric("failback_vms_down_with_home 1")
	s.runPrinted(status)
	s.until("db has failed over", func() bool { return s.places()["db"] != "" })
	s.must(errors.Join(s.Taint(s.ctx, home, corev1.Taint{Key: corev1.TaintNodeOutOfService}), s.PowerOn(s.ctx, home)))
	s.untilAway("db")

	// Its home is saved, and outlives a removal of failback.
	saved := s.tempFile(s.cli("status", "--homes", "-o", "json"))
	s.kubectl("delete", "-k", lab.DefaultOverlay)
	s.must(errors.Join(s.Install(s.ctx, lab.DefaultOverlay), s.Suspend(s.ctx, true), s.Set(s.ctx, lab.Quick)))
	s.untilRecorded(1)
	require.NotEqual(t, home, s.homes()["db"])
	s.cli("rehome", "-f", saved)
	s.keepTicking()
	s.cli("wait", "--node", home, "--timeout=3m")
	assert.Equal(t, home, s.places()["db"])
}

func TestAMoveOffAHealthyHomeChangesIt(t *testing.T) {
	s := newTickingSite(t)
	s.startOn("a", plain("moved"), plain("balanced"), plain("aimed"), plain("forgotten"), plain("returns"))
	s.onlyOn("b", func() {
		s.migrate("moved", "")
		launcher := slices.IndexFunc(s.pods(), func(pod corev1.Pod) bool { return pod.Labels["app"] == "balanced" })
		assert.True(t, apierrors.IsTooManyRequests(s.Client.SubResource("eviction").Create(s.ctx, &s.pods()[launcher], &policyv1.Eviction{})))
		s.until("b is their home", func() bool { return s.homes()["moved"] == "b" && s.homes()["balanced"] == "b" })
		s.drain("a")
	})
	s.until("status has the cause", func() bool { return strings.Count(s.cli("status"), "node a was drained") == 3 })
	file := filepath.Join(t.TempDir(), "site")
	s.must(os.WriteFile(file, []byte(s.cli("snapshot")), 0o600))
	assert.Equal(t, 3, strings.Count(s.cli("plan", "-f", file, "--assume-ready", "a"), " migrate "))

	s.migrate("aimed", "c")
	s.set("migrationCooldown", "1s")
	assert.Contains(t, s.cli("forget", "forgotten", "-n", fixture.Namespace), "is now b")
	s.reboot("a")
	s.kubectl("uncordon", "a")
	s.cli("wait", "--timeout=3m")
	assert.Equal(t, lab.Places{"moved": "b", "balanced": "b", "aimed": "a", "forgotten": "b", "returns": "a"}, s.places())
	assert.Regexp(t, `(?s)Since: .*migrated there.*Before: +a`, s.cli("status", "moved", "-n", fixture.Namespace))
	s.until("the change has its event", func() bool { return slices.Contains(s.events("moved"), "HomeChanged") })
	assert.Equal(t, 2, s.exec("failback", "status", "-n", "typo").code)
}

func TestAVMThatCannotMigrateIsSteeredHome(t *testing.T) {
	s := newTickingSite(t)
	s.startOn("a", plain("consents").Restartable(), plain("waits").Bridged(), plain("crowded").Bridged().Memory("30Gi"))
	s.drain("a")
	s.until("all run elsewhere", func() bool { return len(s.places()) == 3 })
	s.create(fixture.Pod("big", "a", "45Gi"))
	s.Sim.ClearJournal()

	// The Lease says that all is well, but the API server does not call the hooks.
	hooks := func(path string) {
		s.kubectl("patch", "mutatingwebhookconfiguration", names.Webhook, "-p", `{"webhooks":[{"name":"probe.vmfailback.io","clientConfig":{"service":{"path":"`+path+`"}}}]}`)
	}
	hooks("/missing")
	s.kubectl("uncordon", "a")
	s.untilWhy("consents", "does not answer")
	require.Empty(t, s.disturbed())
	hooks("/probe")
	assert.Regexp(t, `(?s)stay away.*waits .*NeedsRestart`, s.cli("wait", "--node", "a", "--timeout=3m"))
	assert.Equal(t, []string{"consents"}, s.disturbed())
	assert.Equal(t, "a", s.places()["consents"])

	restart := func(name string) string {
		old := s.vmi(name).UID
		s.must(s.RestartVM(s.ctx, name))
		s.until(name+" runs anew", func() bool {
			return !slices.Contains([]string{"", string(old)}, s.field("vmi/"+name, ".metadata.uid")) && s.field("vmi/"+name, ".status.phase") == "Running"
		})
		return s.places()[name]
	}
	assert.Equal(t, "a", restart("waits"))
	assert.Empty(t, s.field("vmi/waits", ".spec.affinity.nodeAffinity.*"), "only the pod is steered")
	assert.NotEqual(t, "a", restart("crowded"), "home is full")
	defer s.hangWebhook()()
	assert.NotEmpty(t, restart("crowded"))
}

// createPoolVM returns the name of a pool's one VM. The stand-in has no pools, so there the VM only says that it has one.
func (s *site) createPoolVM() string {
	vm := plain("pool-0").Object().(*virtv1.VirtualMachine)
	if !s.RealKubeVirt() {
		vm.OwnerReferences = []metav1.OwnerReference{{APIVersion: "pool.kubevirt.io/v1beta1", Kind: "VirtualMachinePool", Name: "pool", UID: "pool", Controller: new(true)}}
		s.create(vm)
		return vm.Name
	}
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&vm.Spec)
	s.must(err)
	selects := map[string]any{"app": vm.Name}
	s.undo("delete", "virtualmachinepool", "pool", "-n", fixture.Namespace)
	s.create(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "pool.kubevirt.io/v1beta1", "kind": "VirtualMachinePool", "metadata": map[string]any{"namespace": fixture.Namespace, "name": "pool"},
		"spec": map[string]any{
			"replicas": int64(1), "selector": map[string]any{"matchLabels": selects},
			"virtualMachineTemplate": map[string]any{"metadata": map[string]any{"labels": selects}, "spec": spec},
		},
	}})
	return vm.Name
}

func TestAZoneAndAPoolAfterADrainThatBootWatchMissed(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": ""})
	s.kubectl("label", "node", "a", "c", corev1.LabelTopologyZone+"=east")
	pooled := ""
	s.onlyOn("a", func() {
		pooled = s.createPoolVM()
		s.untilField("vm/"+pooled, ".status.ready", "true")
	})
	s.startOn("a", plain("zonal").With(fixture.PreferZone("east")))
	guest := s.vmi(pooled).UID
	s.drain("a")
	assert.Equal(t, "c", s.places()["zonal"])
	s.kubectl("uncordon", "a")
	assert.Equal(t, 1, s.exec("failback", "wait", "--node", "a", "--timeout=0").code, "boot-watch has yet to notice")

	s.keepTicking()
	s.cli("wait", "--node", "a", "--timeout=3m")
	assert.Equal(t, lab.Places{"zonal": "a", pooled: "a"}, s.places())
	assert.Equal(t, guest, s.vmi(pooled).UID)
}

func TestTheRecordFromAnUpgradeToItsLoss(t *testing.T) {
	s := newSite(t, notRemembering)
	s.away(fixture.VM("db"), plain("web"))
	s.tick()
	stored := func() *corev1.ConfigMap {
		cm, err := store.FetchHomes(s.ctx, s.Failback)
		s.must(err)
		return cm
	}
	assert.Contains(t, s.cli("status"), "VMs with no home, which are never moved: 1.")

	s.set("rememberHomes", "true")
	s.untilRecorded(2)
	s.serve()
	require.Empty(t, s.disturbed(), "an upgrade moves nothing")

	s.must(s.Merge(s.ctx, stored(), `{"data":{"version":"3"}}`))
	newer := stored()
	s.until("the webhook knows", func() bool { return strings.Contains(s.metrics(), "failback_homes_valid 0") })
	status := s.exec("failback", "status")
	assert.Equal(t, 3, status.code)
	assert.Contains(t, status.out, "a newer failback wrote it")
	s.reboot("a")
	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "web": "b"}, s.places())
	assert.Equal(t, newer, stored())

	s.must(s.Client.Delete(s.ctx, newer))
	s.untilRecorded(2)
	assert.Equal(t, s.places(), s.homes())
}
