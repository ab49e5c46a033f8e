package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// asUser binds roles to a new user, and returns a function that runs failback as that user.
func (s *site) asUser(user string, clusterRoles ...string) func(args ...string) result {
	for _, role := range clusterRoles {
		s.undo("delete", "clusterrolebinding", user+"-"+role)
		s.kubectl("create", "clusterrolebinding", user+"-"+role, "--clusterrole", role, "--user", user)
		s.untilBound(user, role)
	}
	return func(args ...string) result { return s.exec("failback", append(args, "--as", user)...) }
}

// untilBound waits until the API server grants a user the last right of a ClusterRole.
func (s *site) untilBound(user, clusterRole string) {
	role := &rbacv1.ClusterRole{}
	s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: clusterRole}, role))
	rule := role.Rules[len(role.Rules)-1]
	right := &authorizationv1.ResourceAttributes{Group: rule.APIGroups[0], Resource: rule.Resources[0], Verb: rule.Verbs[0]}
	if len(rule.ResourceNames) > 0 {
		right.Name = rule.ResourceNames[0]
	}
	s.until(user+" is bound to "+clusterRole, func() bool {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: right}}
		s.create(review)
		return review.Status.Allowed
	})
}

// asOperator has the roles that are shipped for one.
func (s *site) asOperator() func(args ...string) result {
	s.undo("delete", "rolebinding", "operator", "-n", names.DefaultNamespace)
	s.kubectl("create", "rolebinding", "operator", "-n", names.DefaultNamespace, "--role=failback-operator", "--user=operator")
	return s.asUser("operator", names.Viewer, "failback-operator")
}

func (s *site) succeeds(r result) string {
	s.t.Helper()
	require.Zero(s.t, r.code, r.out+r.errOut)
	return r.out
}

func TestAViewerSeesWhatAnAdministratorSees(t *testing.T) {
	s := newTickingSite(t)
	s.addLonghorn()
	claim, volume := fixture.Volume("disk", snapshot.LonghornDriver, corev1.ReadWriteMany)
	s.create(claim, volume)
	s.must(s.SetVolume(s.ctx, "disk", "degraded"))
	s.cli("pause")
	s.away(fixture.VM("db").Claim("disk"), fixture.VMIRS("web").Bridged())
	s.untilWhy("db", "VolumeNotHealthy")
	viewer := s.asUser("viewer", names.Viewer)
	for _, args := range [][]string{{"plan"}, {"plan", "--drain", "b"}, {"history"}, {"status", "--homes"}} {
		s.untilSame(fmt.Sprint("both see the same by ", args), func() (string, string) {
			return s.exec("failback", args...).out, viewer(args...).out
		})
	}
	s.until("the viewer is told why db stays", func() bool {
		return strings.Contains(viewer("status", "db", "-n", fixture.Namespace).out, "VolumeNotHealthy")
	})
	assert.Contains(t, s.succeeds(viewer("snapshot")), "handle-disk")
	assert.Contains(t, s.succeeds(viewer("wait", "--node", "c")), "No VM is left")
	assert.Regexp(t, "you may not: create jobs.batch, .*update configmaps failback-state.*failback-operator", viewer("resume").errOut)
	assert.NotRegexp(t, " failed |cert-manager, ", s.succeeds(viewer("check")))
	role := &rbacv1.ClusterRole{}
	s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: names.Viewer}, role))
	role.ObjectMeta = metav1.ObjectMeta{Name: "too-little"}
	role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool {
		return r.APIGroups[0] == "longhorn.io" || r.Resources[0] == "daemonsets"
	})
	s.undo("delete", "clusterrole", role.Name)
	s.create(role)
	refused := s.asUser("stranger", role.Name)("status")
	assert.Equal(t, result{1, "", "error: you may not: list daemonsets.apps, list nodes.longhorn.io, list volumes.longhorn.io, list replicas.longhorn.io. Ask to be bound to ClusterRole failback-viewer\n"}, refused)
}

func TestOneTimeConsent(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1s"})
	cam := fixture.VM("cam").Bridged().RunStrategy(virtv1.RunStrategyRerunOnFailure).Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible).Annotate(names.PreferNoEvict, "true")
	s.away(cam, fixture.VM("db"))
	operator := s.asOperator()
	refused := operator("run", "cam", "-n", fixture.Namespace, "--wait")
	assert.Equal(t, 1, refused.code)
	assert.Contains(t, refused.errOut, "apps/cam is not home: OptedOut")
	assert.Equal(t, 2, operator("run", "typo", "-n", fixture.Namespace).code)

	run := operator("run", "cam", "-n", fixture.Namespace, "--allow-restart", "--wait")
	assert.Regexp(t, "^job.batch/failback-descheduler started\n1 moved, 0 left in place .*: done in .*\n$", s.succeeds(run))
	assert.Contains(t, run.errOut, "apps/cam: restart from b to a: succeeded\n")
	assert.Equal(t, lab.Places{"cam": "a", "db": "b"}, s.places())
	assert.Equal(t, sim.Journal{Restarts: []string{"cam"}}, s.Sim.Journal())
	assert.Contains(t, s.cli("history"), "failback run cam -n apps --allow-restart, by operator")
	assert.Contains(t, s.cli("status", "cam", "-n", fixture.Namespace), "--allow-restart, by operator")

	assert.Equal(t, "VirtualMachine apps/cam: home is c\n", s.succeeds(operator("set-home", "cam", "-n", fixture.Namespace, "--nodes", "c")))
	s.reboot("c")
	s.serveAll()
	assert.Equal(t, []string{"cam"}, s.disturbed(), "no later run inherits the consent")
	assert.Contains(t, s.succeeds(operator("set-home", "cam", "-n", fixture.Namespace, "--here", "--dry-run", "-o", "yaml")), "kind: VirtualMachine\n")
	assert.Contains(t, s.why("cam"), "OptedOut")
	s.succeeds(operator("set-home", "cam", "-n", fixture.Namespace, "--clear"))
	assert.Empty(t, s.why("cam"))
}

func TestARunWaitsForAnotherThatIsCancelled(t *testing.T) {
	s := newTickingSite(t)
	s.cli("pause")
	s.onlyOn("b", func() { s.must(s.Create(s.ctx, fixture.VM("db"), fixture.VM("db2"), fixture.VM("web").Home("c"))) })
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	operator := s.asOperator()
	s.succeeds(operator("resume"))
	s.succeeds(operator("run", "--node", "a"))
	s.untilMigrating("db")
	assert.Regexp(t, `failback run --node a, by operator .* running\n`, s.cli("history"))
	refused := operator("run", "web", "-n", fixture.Namespace)
	assert.Equal(t, 1, refused.code)
	assert.Contains(t, refused.errOut, "add --wait")

	queued := make(chan result)
	go func() { queued <- operator("run", "web", "-n", fixture.Namespace, "--wait") }()
	assert.Equal(t, "The run starts no more moves.\napps/db: migrate from b to a: cancelling, unless it is in post-copy\n", s.succeeds(operator("cancel")))
	s.succeeds(<-queued)
	assert.Equal(t, lab.Places{"db": "b", "db2": "b", "web": "c"}, s.places())
	assert.Equal(t, []string{"db", "web"}, s.disturbed())
	assert.Regexp(t, `--node a, by operator +active +0 +0 .* cancelled\n`, s.cli("history"))
	assert.Zero(t, s.state().Counts.Moves[state.Migrate][state.Failed])
	assert.NotContains(t, s.why("db"), "CoolingDown")
	s.succeeds(operator("run"))
	s.until("the run has a move in flight", func() bool { return len(s.state().InFlight) > 0 })
	s.succeeds(operator("cancel"))
	s.must(s.Stall(s.ctx, "a"))
	assert.NotContains(t, s.succeeds(operator("run", "--wait")), "cancelled", "a run that was cancelled is not joined")
	assert.Equal(t, "No run is active.\n", s.succeeds(operator("cancel")))
	s.succeeds(operator("forget", "--all", "-A"))
	s.succeeds(operator("pause"))
}

func TestMistakesAreCaught(t *testing.T) {
	s := newSite(t)
	warnings := func(args ...string) string {
		out, err := s.Command(s.ctx, filepath.Join(s.Kubernetes, "kubectl"), args...).CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	s.kubectl("apply", "-k", lab.DefaultOverlay)
	s.must(s.Set(s.ctx, lab.Settings{"window": "22:00-06:00", "timeZone": "America/Chicago"}))
	applied := warnings("apply", "-k", lab.DefaultOverlay)
	assert.Contains(t, applied, `Warning: this resets timeZone from "America/Chicago" to "UTC"`)
	assert.Contains(t, applied, `Warning: window "22:00-06:00" is now by the clock in UTC`)

	s.must(s.Set(s.ctx, lab.Settings{"schedule": "0 12 * * *", "namespaces": "aps"}))
	s.away(fixture.VM("db").Memory("40Gi"))
	s.create(fixture.Pod("big-a", "a", "30Gi"), fixture.Pod("big-c", "c", "30Gi"))
	assert.Contains(t, warnings("annotate", "vm", "db", "-n", fixture.Namespace, "vmfailback.io/metod=never"), "Warning: annotation vmfailback.io/metod should be")
	assert.Contains(t, s.why("db"), "OptedOut")
	s.kubectl("label", "node", "c", names.Hold+"=repair")
	s.undo("label", "namespace", "default", "vmfailback.io/enable-")
	s.kubectl("label", "namespace", "default", "vmfailback.io/enable=true")
	s.must(s.Create(s.ctx, fixture.VM("lost").Home("node-x"), fixture.VMIRS("web").Home().Replicas(2)))
	assert.Contains(t, warnings("annotate", "vm", "lost", "-n", fixture.Namespace, names.Home+"=c"), "failback rehome")
	check := s.exec("failback", "check").out
	assert.Contains(t, check, "node c is not held")
	assert.NotContains(t, check, "Set rememberHomes", "it is on")
	for _, row := range []string{
		"window +warning +the schedule never", "namespaces +warning .*: aps; namespace default is out of scope: vmfailback.io/enable should be",
		"annotations +warning +apps/db: annotation vmfailback.io/metod", `spare-room +warning .*for a VM: b\.`,
		`homes +warning +VMs with no home .*web.*does not exist: apps/lost \(node-x\)`,
	} {
		assert.Regexp(t, row, check)
	}
	for _, name := range []string{"twin1", "twin2"} {
		twin := lab.Workers(name)[0]
		twin.Labels[corev1.LabelHostname], twin.Status.NodeInfo.SystemUUID = "twin", "cloned"
		s.undo("delete", "node", name)
		s.must(s.AddNodes(s.ctx, twin))
	}
	assert.Regexp(t, "nodes +warning .*hostname.*: twin1, twin2; .*systemUUID.*: twin1, twin2", s.exec("failback", "check").out)
}

func TestTheFirstInterruptEndsACommand(t *testing.T) {
	s := newSite(t)
	for args, code := range map[string]int{"plan -f -": 130, "status --watch": 0} {
		cmd := s.Command(s.ctx, filepath.Join(s.Bin, "failback"), strings.Fields(args)...)
		in, inErr := cmd.StdinPipe()
		out, outErr := cmd.StdoutPipe()
		s.must(errors.Join(inErr, outErr, cmd.Start()))
		if code == 0 {
			first, err := bufio.NewReader(out).ReadString('\n')
			require.Equal(t, "mode is active\n", first, err)
		} else { // More than a pipe holds, so the command is reading by the time that this returns.
			_, err := in.Write(make([]byte, 1<<20))
			s.must(err)
		}
		s.must(cmd.Process.Signal(os.Interrupt))
		_ = cmd.Wait()
		assert.Equal(t, code, cmd.ProcessState.ExitCode(), args)
	}
}

func TestAPauseSaysWhoAndWhyAndEndsByItself(t *testing.T) {
	s := newSite(t, lab.Settings{"mode": "report"})
	s.startOn("b", plain("db"))
	operator := s.asOperator()
	s.succeeds(operator("rehome", "db", "-n", fixture.Namespace, "--to", "a"))
	assert.Contains(t, s.cli("status", "db", "-n", fixture.Namespace), "because operator ran `failback rehome`")
	s.untilReason(plan.ReportOnly)
	waited := s.exec("failback", "wait", "-o", "json")
	assert.Equal(t, 1, waited.code, "in report mode nothing comes home")
	assert.Regexp(t, `(?s)"settled": true.*"staying": .*ReportOnly`, waited.out)

	s.succeeds(operator("pause", "--for", "1h", "--reason", "storage upgrade"))
	s.tick()
	assert.Regexp(t, `(?s)Paused at \S+ until \S+, by operator: storage upgrade\..* db `, s.cli("status", "--node", "a"))
	assert.NotContains(t, s.cli("status", "--node", "c"), " db ")
	s.untilMetric(`failback_mode{mode="paused"} 1`)
	assert.Contains(t, s.exec("failback", "pause", "--for", "1s").errOut, "a longer pause stands, by operator")
	s.cli("resume")
	s.cli("pause", "--for", "1s")
	s.until("the pause has ended by itself", func() bool {
		s.serve()
		return strings.Contains(s.cli("status"), "Mode: report.")
	})

	s.set("mode", "active")
	var result struct {
		Run  state.Run
		Left []plan.Skip
	}
	s.must(json.Unmarshal([]byte(s.succeeds(operator("run", "--wait", "-o", "json"))), &result))
	assert.Equal(t, "operator", result.Run.By)
	assert.Equal(t, 1, result.Run.Moved)
	assert.Empty(t, result.Left)
	s.cli("wait", "db", "-n", fixture.Namespace)
}
