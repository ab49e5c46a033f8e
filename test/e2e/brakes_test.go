package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func (s *site) untilMetric(series string) {
	s.t.Helper()
	s.until("the metrics have "+series, func() bool { return strings.Contains(s.metrics(), series) })
}

func TestRefusedPodsStopExactlyOneVM(t *testing.T) {
	s := newSite(t, lab.Settings{"maxParallel": "5", "moveTimeout": "5s", "migrationCooldown": "1s", "maxMigrationCooldown": "1s"})
	createClass := func() { s.kubectl("create", "priorityclass", "gold", "--value=1") }
	createClass()
	s.undo("delete", "priorityclass", "gold")
	guests := fixture.Several(3, "vm", restartable)
	for _, guest := range guests {
		guest.Template.Spec.PriorityClassName = "gold"
	}
	guests[2].Home("c")
	s.away(guests...)
	// It goes at the last moment, so that no check can have seen that.
	s.onceBefore("/eviction", func() {
		_, err := s.Kubectl(s.ctx, "delete", "priorityclass", "gold")
		assert.NoError(t, err)
	})
	s.reboot("a", "c")
	s.until("a restart has failed", func() bool {
		s.serve()
		return len(s.state().Down) > 0
	})
	s.serve()
	s.cli("run", "--wait")
	require.Len(t, s.disturbed(), 1)
	down := s.disturbed()[0]
	assert.Len(t, s.places(), 2)
	assert.Regexp(t, "^NotRunning: .*no PriorityClass with name gold", s.why(down))
	assert.Regexp(t, "^RestartsHalted: .*"+down+".*no PriorityClass with name gold", s.why("vm1"))
	assert.Contains(t, s.kubectl("get", "events", "-n", fixture.Namespace, "--field-selector=type=Warning,reason=RestartsHalted"), down)
	assert.Regexp(t, `restarts +failed +RestartsHalted`, s.exec("failback", "check").out)
	s.untilMetric("failback_restarts_halted 1")

	s.Sim.SetTap(nil)
	createClass()
	s.set("moveTimeout", "2m")
	s.until("the VM runs again", func() bool { return len(s.places()) == 3 })
	s.serveAll()
	assert.Equal(t, lab.Places{"vm0": "a", "vm1": "a", "vm2": "c"}, s.places())
	s.untilMetric("failback_restarts_halted 0")
}

func TestResumeEndsAHalt(t *testing.T) {
	s := newSite(t, lab.Settings{"moveTimeout": "3s", "migrationCooldown": "1s"})
	s.away(restartable("p"), restartable("q"))
	s.must(s.Merge(s.ctx, restartable("p").Object(), `{"spec":{"template":{"metadata":{"annotations":{"`+sim.BootTime+`":"1h"}}}}}`))
	assert.Contains(t, s.exec("failback", "run", "--wait").errOut, "it was not Ready there after 3s")
	assert.Contains(t, s.cli("status"), "RestartsHalted: apps/p, which failback restarted")

	assert.Contains(t, s.exec("failback", "resume").errOut, "no longer wait for apps/p")
	s.set("moveTimeout", "2m")
	s.untilWhy("q", "NoReturnOwed")
	s.cli("run", "--wait")
	assert.Equal(t, "a", s.places()["q"])
}

// refuseEvictions makes the API server answer 429.
func (s *site) refuseEvictions() {
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "late"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}, MinAvailable: new(intstr.FromInt32(9))},
	}
	assert.NoError(s.t, s.Client.Create(s.ctx, budget))
	assert.NoError(s.t, lab.Until(s.ctx, "the budget is known", func() (bool, error) {
		err := s.Client.Get(s.ctx, client.ObjectKeyFromObject(budget), budget)
		return budget.Status.ObservedGeneration > 0, err
	}))
}

func TestAnEvictionThatGetsA429IsNoFailedMove(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1h"})
	s.undo("delete", "pdb", "--all", "-n", fixture.Namespace)
	s.away(restartable("db"))
	s.onceBefore("/eviction", s.refuseEvictions)
	run := s.exec("failback", "run", "--wait")
	assert.Zero(t, run.code)
	assert.Regexp(t, "not-started: .*disruption budget", run.errOut)
	assert.NotContains(t, s.events("db"), "MoveFailed")

	s.kubectl("delete", "pdb", "--all", "-n", fixture.Namespace)
	s.cli("run", "--wait")
	assert.Equal(t, "a", s.places()["db"])
}

func TestAJobThatDiesAtStartIsReportedAndBackedOff(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	patch := []string{"-n", names.DefaultNamespace, "patch", "podtemplate", names.Descheduler, "--type=json", "-p"}
	s.kubectl(append(patch, `[{"op":"add","path":"/template/spec/containers/0/args/0","value":"--typo"}]`)...)
	s.reboot("a")
	s.until("two Jobs have died", func() bool {
		s.serve()
		return s.state().JobFailures.Count == 2
	})
	last := s.job().UID
	s.serve()
	assert.Equal(t, last, s.job().UID)
	assert.Regexp(t, "^JobFailing: .*2 times in a row.*exit code 1", s.why("db"))
	assert.Regexp(t, `job +failed +JobFailing`, s.exec("failback", "check").out)
	assert.Contains(t, s.cli("history"), "JobFailing: it died")
	assert.Contains(t, s.events(names.Descheduler), "JobFailing")
	s.untilMetric("failback_job_failing 2")

	s.kubectl(append(patch, `[{"op":"remove","path":"/template/spec/containers/0/args/0"}]`)...)
	s.cli("run", "--wait")
	s.serveAll()
	assert.Zero(t, s.state().JobFailures.Count)
}

func TestAJobThatCannotBeScheduledSaysSoAndKeepsItsPolicy(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"))
	s.must(s.Cordon(s.ctx, "infra", true))
	s.cli("run")
	s.untilWhy("db", "JobFailing: it can migrate to reach a, but the Job is failing: it cannot start: Unschedulable")
	assert.Regexp(t, `job +failed +JobFailing`, s.exec("failback", "check").out)

	// That Job has no --dry-run, so it must not be given stock strategies.
	s.must(s.Set(s.ctx, lab.Settings{config.KeyMode: "report", config.KeyPolicy: stockPolicy}))
	assert.Contains(t, s.cli("run"), "already running")
	policy := &corev1.ConfigMap{}
	s.must(s.Client.Get(s.ctx, s.Failback.Own(names.Policy), policy))
	assert.Equal(t, config.BuiltinPolicy, policy.Data[config.KeyPolicy])

	// A trigger that races it may still write one.
	policy.Data[config.KeyPolicy] = stockPolicy
	s.must(s.Client.Update(s.ctx, policy))
	s.must(s.Cordon(s.ctx, "infra", false))
	assert.Contains(t, s.ended(s.job()).Log, "has changed since this Job was made")
	assert.Empty(t, s.disturbed())
}

func TestManualVMsThatCrashStopExactlyOne(t *testing.T) {
	s := newSite(t)
	guests := fixture.Several(3, "vm", func(name string) *fixture.Guest { return restartable(name).RunStrategy(virtv1.RunStrategyManual) })
	s.away(guests...)
	for _, guest := range guests {
		s.must(s.Merge(s.ctx, guest.Object(), fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:"1h",%q:"0s"}}}}}`, sim.BootTime, sim.CrashAfter)))
	}
	assert.Contains(t, s.exec("failback", "run", "--wait").errOut, "its new guest has ended")
	s.cli("run", "--wait")
	assert.Equal(t, []string{"vm0"}, s.disturbed())
	assert.Regexp(t, "^RestartsHalted: .*vm0", s.why("vm1"))
}

func TestOurMigrationGivesWayToADrain(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1h"})
	s.away(fixture.VM("db").Eviction(virtv1.EvictionStrategyLiveMigrate))
	s.Sim.SetTap(&sim.Tap{Before: func(_ *sim.Container, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/virtualmachineinstancemigrations") {
			assert.NoError(t, s.Cordon(s.ctx, "a", true))
		}
	}})
	s.cli("run")
	s.until("our migration has been asked for", func() bool { return len(s.Sim.Journal().Migrations) > 0 })

	began := time.Now()
	s.drain("b")
	t.Log("the drain took", time.Since(began))
	s.until("no Job is running", func() bool { return !objects.JobActive(s.job()) })
	s.must(s.Cordon(s.ctx, "a", false))
	assert.Contains(t, s.cli("status", "db", "-n", fixture.Namespace), "a can no longer take it")
	assert.Zero(t, s.state().Counts.Moves[state.Migrate][state.Failed])
	assert.NotContains(t, s.why("db"), "CoolingDown")
}
