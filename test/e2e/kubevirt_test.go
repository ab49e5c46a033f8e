package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/jsonpath"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab/sim"
)

// These cases test the lab, not failback. They pass on the real controllers, and so hold the stand-in to them.
func TestTheLabBehavesAsKubeVirtDoes(t *testing.T) {
	s := newSite(t)
	for name, run := range map[string]func(*site){
		"Ready comes after Running":              readyComesAfterRunning,
		"a guest has its grace to shut down":     aGuestHasItsGrace,
		"restart is served by run strategy":      restartIsServedByRunStrategy,
		"a refused pod is reported and retried":  aRefusedPodIsRetried,
		"placement is live, and the rest staged": placementIsLive,
		"a node sends two migrations at a time":  migrationsQueue,
		"a migration can be cancelled":           aMigrationCanBeCancelled,
		"a quota holds a migration":              aQuotaHoldsAMigration,
		"only KubeVirt writes a VMI":             onlyKubeVirtWritesAVMI,
		"a source pod lingers":                   aSourcePodLingers,
		"a dead guest reads Running":             aDeadGuestReadsRunning,
		"a stuck migration ignores a delete":     aStuckMigrationIgnoresADelete,
		"the drain taint evacuates":              theDrainTaintEvacuates,
	} {
		t.Run(name, func(t *testing.T) { run(&site{s.Lab, t, t.Context()}) })
		if t.Failed() {
			return
		}
		s.must(s.RemoveGuests(s.ctx))
	}
}

var shortNames = map[string]schema.GroupVersionKind{
	"pdb": {Group: "policy", Version: "v1", Kind: "PodDisruptionBudget"},
	"vm":  virtv1.VirtualMachineGroupVersionKind, "vmi": virtv1.VirtualMachineInstanceGroupVersionKind,
	"vmim": virtv1.VirtualMachineInstanceMigrationGroupVersionKind, "quota": corev1.SchemeGroupVersion.WithKind("ResourceQuota"),
}

// field reads an object such as vm/db by JSONPath. It is "" if the object or the field is missing.
func (s *site) field(object, path string) string {
	kind, name, _ := strings.Cut(object, "/")
	found := &unstructured.Unstructured{}
	found.SetGroupVersionKind(shortNames[kind])
	s.must(client.IgnoreNotFound(s.Client.Get(s.ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: name}, found)))
	query := jsonpath.New(object).AllowMissingKeys(true)
	s.must(query.Parse("{" + path + "}"))
	var text strings.Builder
	s.must(query.Execute(&text, found.Object))
	return text.String()
}

func (s *site) untilField(object, path, want string) {
	s.t.Helper()
	s.until(fmt.Sprintf("%s of %s is %q", path, object, want), func() bool { return s.field(object, path) == want })
}

func conditionPath(kind, field string) string {
	return fmt.Sprintf(`.status.conditions[?(@.type==%q)].%s`, kind, field)
}

func (s *site) migrationPhases() (phases []virtv1.VirtualMachineInstanceMigrationPhase) {
	for _, m := range s.migrations() {
		phases = append(phases, m.Status.Phase)
	}
	slices.Sort(phases)
	return phases
}

func (s *site) untilMigrationPhases(want ...virtv1.VirtualMachineInstanceMigrationPhase) {
	s.t.Helper()
	s.until(fmt.Sprint("the migrations are ", want), func() bool { return slices.Equal(want, s.migrationPhases()) })
}

func readyComesAfterRunning(s *site) {
	began := time.Now()
	s.must(s.Create(s.ctx, fixture.VM("slow").Annotate(sim.BootTime, "2s"), fixture.VM("hung").Annotate(sim.BootTime, "1h")))
	s.untilField("vm/slow", ".status.ready", "true")
	assert.GreaterOrEqual(s.t, time.Since(began), 2*time.Second)
	assert.Equal(s.t, "False", s.field("vmi/hung", conditionPath("Ready", "status")))
	assert.Equal(s.t, "a", s.vmi("hung").Labels[virtv1.NodeNameLabel])
}

func aGuestHasItsGrace(s *site) {
	stuck := fixture.VMI("stuck").Annotate(sim.ShutdownTime, "1h")
	stuck.Template.Spec.TerminationGracePeriodSeconds = new(int64(1))
	s.must(s.Create(s.ctx, stuck, fixture.VMI("clean").Annotate(sim.ShutdownTime, "1s"), fixture.VMIRS("web").Annotate(sim.ShutdownTime, "1h")))
	s.must(s.Client.DeleteAllOf(s.ctx, &corev1.Pod{}, client.InNamespace(fixture.Namespace)))
	s.until("the old replica and the new overlap", func() bool { return s.places()["web"] == "a,a" })
	s.untilField("vmi/clean", ".status.phase", "Succeeded")
	s.untilField("vmi/stuck", ".status.phase", "Failed")
}

func restartIsServedByRunStrategy(s *site) {
	guest := func(name string, strategy virtv1.VirtualMachineRunStrategy) *fixture.Guest {
		return fixture.VM(name).RunStrategy(strategy).Eviction(virtv1.EvictionStrategyLiveMigrate)
	}
	s.must(s.Create(s.ctx, guest("always", virtv1.RunStrategyAlways), guest("manual", virtv1.RunStrategyManual),
		guest("rerun", virtv1.RunStrategyRerunOnFailure), guest("once", virtv1.RunStrategyOnce)))
	restartable := []string{"always", "manual", "rerun"}
	for _, name := range restartable {
		s.untilField("vm/"+name, ".status.ready", "true")
		old := s.vmi(name).UID
		s.must(s.RestartVM(s.ctx, name))
		s.until(name+" runs anew", func() bool {
			vmi := &virtv1.VirtualMachineInstance{}
			err := s.Client.Get(s.ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: name}, vmi)
			return err == nil && vmi.UID != old && vmi.IsRunning()
		})
	}
	assert.True(s.t, apierrors.IsConflict(s.RestartVM(s.ctx, "once")))
	assert.True(s.t, apierrors.IsNotFound(s.RestartVM(s.ctx, "missing")))
	assert.Equal(s.t, restartable, s.Sim.Journal().Restarts)
}

func aRefusedPodIsRetried(s *site) {
	guest := fixture.VM("db")
	guest.Template.Spec.PriorityClassName = "late"
	s.create(guest.Object())
	s.untilField("vm/db", conditionPath("Synchronized", "reason"), "FailedCreate")
	assert.Equal(s.t, virtv1.Pending, s.vmi("db").Status.Phase)
	assert.Regexp(s.t, "^failed to create virtual machine pod: .* no PriorityClass with name late", s.field("vmi/db", conditionPath("Synchronized", "message")))

	s.undo("delete", "priorityclass", "late")
	s.create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "late"}})
	s.untilField("vm/db", ".status.ready", "true")
	assert.Empty(s.t, s.field("vmi/db", conditionPath("Synchronized", "reason")))
}

func placementIsLive(s *site) {
	vm := fixture.VM("db")
	s.must(s.Create(s.ctx, vm))
	s.must(s.Merge(s.ctx, vm.Object(), `{"spec":{"template":{"spec":{"nodeSelector":{"rack":"one"},"tolerations":[{"key":"repair","operator":"Exists"}]}}}}`))
	s.until("the VMI has the edit", func() bool {
		spec := s.vmi("db").Spec
		return spec.NodeSelector["rack"] == "one" && len(spec.Tolerations) == 1
	})
	assert.NotContains(s.t, s.pods()[0].Spec.NodeSelector, "rack")
	assert.Empty(s.t, s.field("vm/db", conditionPath("RestartRequired", "status")))

	s.must(s.Merge(s.ctx, vm.Object(), `{"spec":{"template":{"spec":{"hostname":"other","nodeSelector":{"rack":"two"}}}}}`))
	s.untilField("vm/db", conditionPath("RestartRequired", "status"), "True")
	assert.Equal(s.t, "one", s.vmi("db").Spec.NodeSelector["rack"], "a staged edit holds back the live ones")
}

func migrationsQueue(s *site) {
	guests := fixture.Several(3, "vm", fixture.VM)
	s.must(s.Create(s.ctx, guests...))
	s.must(s.Stall(s.ctx, "b", sim.Migration))
	for _, guest := range guests {
		migration := fixture.Migration(guest.Name, guest.Name)
		migration.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "b"}
		s.create(migration)
	}
	s.untilMigrationPhases(virtv1.MigrationPending, virtv1.MigrationRunning, virtv1.MigrationRunning)
	s.must(s.Stall(s.ctx, "b"))
	s.untilMigrationPhases(virtv1.MigrationSucceeded, virtv1.MigrationSucceeded, virtv1.MigrationSucceeded)
	assert.Equal(s.t, "Pending Scheduling Scheduled PreparingTarget TargetReady Running Succeeded", s.field("vmim/vm0", ".status.phaseTransitionTimestamps[*].phase"))
	assert.Equal(s.t, "b", s.vmi("vm0").Labels[virtv1.NodeNameLabel])
}

func aMigrationCanBeCancelled(s *site) {
	s.must(s.Create(s.ctx, fixture.VM("db").Annotate(sim.MigrationTime, "1h")))
	migration := fixture.Migration("slow", "db")
	s.create(migration)
	s.untilMigrationPhases(virtv1.MigrationRunning)
	assert.ErrorContains(s.t, s.Client.Create(s.ctx, fixture.Migration("second", "db")), "in-flight migration detected")
	s.must(s.Client.Delete(s.ctx, migration))
	s.untilMigrationPhases()
	status := s.vmi("db").Status
	assert.Equal(s.t, virtv1.MigrationAbortSucceeded, status.MigrationState.AbortStatus)
	assert.Equal(s.t, "a", status.NodeName)
}

func aQuotaHoldsAMigration(s *site) {
	s.must(s.Create(s.ctx, fixture.VM("db")))
	s.kubectl("create", "quota", "one", "-n", fixture.Namespace, "--hard=pods=1")
	s.untilField("quota/one", ".status.used.pods", "1")
	s.create(fixture.Migration("held", "db"))
	s.untilField("vmim/held", conditionPath("migrationRejectedByResourceQuota", "status"), "True")
	s.untilMigrationPhases(virtv1.MigrationPending)
	s.kubectl("delete", "quota", "one", "-n", fixture.Namespace)
	s.untilMigrationPhases(virtv1.MigrationSucceeded)
}

func onlyKubeVirtWritesAVMI(s *site) {
	guest := fixture.VMI("bare")
	s.must(s.Create(s.ctx, guest))
	assert.ErrorContains(s.t, s.Merge(s.ctx, guest.Object(), `{"spec":{"hostname":"other"}}`), "update of VMI object is restricted")
	assert.ErrorContains(s.t, s.Merge(s.ctx, guest.Object(), `{"metadata":{"labels":{"kubevirt.io/nodeName":"b"}}}`), "reserved kubevirt.io/ labels")
	s.must(s.Merge(s.ctx, guest.Object(), `{"status":{"nodeName":"b"}}`))
	assert.Equal(s.t, "a", s.vmi("bare").Status.NodeName)
}

func aSourcePodLingers(s *site) {
	s.must(s.Create(s.ctx, fixture.VM("db").Annotate(sim.LingerTime, "1h").Annotate(sim.UnreadyTime, "1h")))
	s.create(fixture.Migration("away", "db"))
	s.untilMigrationPhases(virtv1.MigrationSucceeded)
	s.untilField("vmi/db", conditionPath("Ready", "status"), "False")
	s.kubectl("create", "quota", "count", "-n", fixture.Namespace, "--hard=pods=9")
	s.untilField("quota/count", ".status.used.pods", "2")
	s.kubectl("delete", "quota", "count", "-n", fixture.Namespace)
}

func aDeadGuestReadsRunning(s *site) {
	s.must(s.Create(s.ctx, fixture.VMI("bare")))
	s.must(s.Stall(s.ctx, "a", sim.DeadGuests))
	s.reboot("a")
	s.untilField("vmi/bare", conditionPath("Ready", "status"), "False")
	assert.Equal(s.t, virtv1.Running, s.vmi("bare").Status.Phase)
	s.must(s.Stall(s.ctx, "a"))
	s.untilField("vmi/bare", ".status.phase", "Failed")
}

func aStuckMigrationIgnoresADelete(s *site) {
	s.must(s.Create(s.ctx, fixture.VM("copying").Annotate(sim.MigrationTime, "1h"), fixture.VM("stalled")))
	s.must(s.Stall(s.ctx, "b", sim.PreparingTarget))
	for name, target := range map[string]string{"stalled": "b", "copying": "c"} {
		migration := fixture.Migration(name, name)
		migration.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: target}
		s.create(migration)
	}
	stuck := []virtv1.VirtualMachineInstanceMigrationPhase{virtv1.MigrationPreparingTarget, virtv1.MigrationRunning}
	s.untilMigrationPhases(stuck...)
	s.kubectl("annotate", "--overwrite", "node", "c", sim.Power+"=off")
	_ = s.Sim.Pass(s.ctx) // So that no pass that still saw the power on meets the delete.
	s.must(s.Client.DeleteAllOf(s.ctx, &virtv1.VirtualMachineInstanceMigration{}, client.InNamespace(fixture.Namespace)))
	s.untilField("vmi/copying", ".status.migrationState.abortRequested", "true")
	_ = s.Sim.Pass(s.ctx)
	assert.Equal(s.t, stuck, s.migrationPhases())
	s.must(errors.Join(s.PowerOn(s.ctx, "c"), s.Stall(s.ctx, "b")))
	s.untilMigrationPhases()
}

func theDrainTaintEvacuates(s *site) {
	s.must(s.Create(s.ctx, fixture.VM("db").Eviction(virtv1.EvictionStrategyLiveMigrate), fixture.VM("stays").Eviction(virtv1.EvictionStrategyNone)))
	s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: "kubevirt.io/drain", Effect: corev1.TaintEffectNoSchedule}))
	s.untilMigrationPhases(virtv1.MigrationSucceeded)
	assert.Equal(s.t, []string{"db"}, s.disturbed())
	s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: "kubevirt.io/drain"}))
}
