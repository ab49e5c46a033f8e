package e2e

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func TestAQuotaWithRoomForOnePodBringsAllHomeInTurn(t *testing.T) {
	s := newSite(t, lab.Settings{"maxParallel": "3"})
	s.away(fixture.Several(3, "vm", fixture.VM)...)
	s.undo("delete", "quota", "tight", "-n", fixture.Namespace)
	s.kubectl("create", "quota", "tight", "-n", fixture.Namespace, "--hard=pods=4")
	s.untilField("quota/tight", ".status.used.pods", "3")
	s.reboot("a")
	s.until("all three are home", func() bool {
		s.serve()
		for _, run := range s.state().Runs {
			for _, outcome := range run.Outcomes {
				require.NotEqual(t, state.Failed, outcome.Result, "%+v", outcome)
			}
		}
		return s.on("a") == 3
	})
	assert.ElementsMatch(t, []string{"vm0", "vm1", "vm2"}, s.disturbed())
}

// powerOffBesideKubeVirt waits until KubeVirt reads as it does beside a dead node.
func (s *site) powerOffBesideKubeVirt(node string) {
	s.must(s.PowerOff(s.ctx, node))
	s.until("KubeVirt reports a deployment", func() bool {
		kv := &virtv1.KubeVirt{}
		s.must(s.Client.Get(s.ctx, client.ObjectKey{Namespace: sim.KubeVirtNamespace, Name: "kubevirt"}, kv))
		return objects.KubeVirtCondition(kv, virtv1.KubeVirtConditionProgressing).Reason == "DeploymentInProgress"
	})
}

func TestADeadNeighbourHoldsNoReturn(t *testing.T) {
	s := newSite(t, lab.Settings{"readyTimeout": "0"})
	s.away(fixture.VM("db"))
	s.powerOffBesideKubeVirt("c")
	s.undo("annotate", "node", "b", sim.HeartbeatEvery+"-")
	s.kubectl("annotate", "node", "b", sim.HeartbeatEvery+"=125s")
	s.reboot("a")
	s.until("db is home", func() bool {
		s.serve()
		return s.places()["db"] == "a"
	})
	s.must(s.PowerOn(s.ctx, "c"))
}

func TestAStuckMigrationSaysWhyAndHoldsNoOther(t *testing.T) {
	s := newSite(t, lab.Settings{"maxParallel": "1", "readyTimeout": "0"})
	s.away(fixture.VM("stalled").Home("c"), fixture.VM("db"))
	s.must(s.Stall(s.ctx, "c", sim.PreparingTarget))
	s.cli("run", "stalled", "-n", fixture.Namespace)
	s.untilMigrationPhases(virtv1.MigrationPreparingTarget)
	s.must(s.Client.Delete(s.ctx, &s.migrations()[0]))
	cluster, err := gather.Whole(s.ctx, s.Failback)
	s.must(err)
	later := plan.Make(cluster, time.Now().Add(2*time.Minute), plan.Options{})
	assert.True(t, slices.ContainsFunc(later.Skips, func(skip plan.Skip) bool {
		return skip.Reason == plan.MigrationStuck && strings.Contains(skip.Message, "has stalled in PreparingTarget")
	}), "%+v", later.Skips)

	s.powerOffBesideKubeVirt("c")
	s.until("status says that the target is down", func() bool {
		why := s.why("stalled")
		return strings.HasPrefix(why, "MigrationStuck") && strings.Contains(why, "its target c is down")
	})
	s.reboot("a")
	s.until("db is home", func() bool {
		s.tick()
		return s.places()["db"] == "a"
	})
	assert.Contains(t, s.migrationPhases(), virtv1.MigrationPreparingTarget)
	s.must(s.PowerOn(s.ctx, "c"))
}

func TestOnlyATickThatWorksOutlivesItsShortDeadline(t *testing.T) {
	s := newSite(t, lab.Settings{"settleTime": "1h"})
	cronJob := &batchv1.CronJob{}
	s.must(s.Client.Get(s.ctx, s.Failback.Own(names.BootWatch), cronJob))
	assert.Equal(t, batchv1.AllowConcurrent, cronJob.Spec.ConcurrencyPolicy, "the next tick must not end one that works")
	assert.LessOrEqual(t, *cronJob.Spec.JobTemplate.Spec.ActiveDeadlineSeconds, int64(300))

	s.away(fixture.VM("db"))
	s.reboot("a")
	working := s.startTick()
	s.until("the tick has an hour", func() bool {
		s.must(s.Client.Get(s.ctx, client.ObjectKeyFromObject(working), working))
		return *working.Spec.ActiveDeadlineSeconds == 3600
	})

	untilCheckSays := func(pattern string) {
		says := regexp.MustCompile("boot-watch +failed +" + pattern)
		s.until("check says "+pattern, func() bool { return says.MatchString(s.exec("failback", "check").out) })
	}
	s.must(s.Cordon(s.ctx, "infra", true))
	stuck := s.startTick()
	untilCheckSays("it cannot start: .*were unschedulable")
	s.must(s.Merge(s.ctx, stuck, `{"spec":{"activeDeadlineSeconds":1}}`)) // As if its time were up.
	s.until("its pod is gone", func() bool {
		return s.kubectl("get", "pods", "-n", names.DefaultNamespace, "-l", batchv1.JobNameLabel+"="+stuck.Name, "-o", "name") == ""
	})
	untilCheckSays("its Job ran out of time: .*were unschedulable")
}

// readyz returns "" until a replica answers.
func (s *site) readyz(replica *sim.Container) string {
	response, err := http.Get("http://" + replica.Address(intstr.FromString("metrics")) + "/readyz")
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func TestANewReplicaIsReadyOnlyOnceItCanSteer(t *testing.T) {
	s := newSite(t, lab.Settings{"rememberHomes": "false"})
	role := &rbacv1.ClusterRole{}
	s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: names.Webhook}, role))
	rules := slices.Clone(role.Rules)
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "nodes") })
	s.must(s.Client.Update(s.ctx, role))
	s.until("the webhook may not list nodes", func() bool {
		return s.connect(s.as(names.Webhook)).List(s.ctx, &corev1.NodeList{}) != nil
	})
	s.set("rememberHomes", "true")

	old := s.Sim.Containers("webhook")
	require.Len(t, old, 2)
	s.must(s.Client.Delete(s.ctx, old[0].Pod, client.GracePeriodSeconds(0)))
	s.until("the new replica says what it waits for", func() bool {
		return slices.ContainsFunc(s.Sim.Containers("webhook"), func(c *sim.Container) bool {
			return !slices.Contains(old, c) && strings.Contains(s.readyz(c), "the nodes and VMs have not been read")
		})
	})
	assert.Equal(t, "ok", s.readyz(old[1]), "switching rememberHomes on takes no replica out")

	role.Rules = rules
	s.must(s.Client.Update(s.ctx, role))
	s.until("both replicas are ready", func() bool {
		replicas := s.Sim.Containers("webhook")
		return len(replicas) == 2 && s.readyz(replicas[0]) == "ok" && s.readyz(replicas[1]) == "ok"
	})
	s.must(s.UntilStamping(s.ctx))
}
