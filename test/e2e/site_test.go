package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

// site is a lab whose helpers end the test if they fail.
type site struct {
	*lab.Lab
	t   *testing.T
	ctx context.Context
}

var repair = corev1.Taint{Key: "repair", Effect: corev1.TaintEffectNoSchedule}

func (s *site) must(err error) {
	s.t.Helper()
	require.NoError(s.t, err)
}

func (s *site) until(what string, holds func() bool) {
	s.t.Helper()
	s.must(lab.Until(s.ctx, what, func() (bool, error) { return holds(), nil }))
}

// untilSame takes two looks until they agree and are not empty, because the cluster may change between them.
func (s *site) untilSame(what string, look func() (want, got string)) {
	s.t.Helper()
	var want, got string
	err := lab.Until(s.ctx, what, func() (bool, error) {
		want, got = look()
		return want != "" && want == got, nil
	})
	assert.Equal(s.t, want, got)
	s.must(err)
}

// undo runs kubectl when the test has ended, so that the lab can be lent again.
func (s *site) undo(args ...string) {
	s.t.Cleanup(func() {
		_, err := s.Kubectl(context.Background(), args...)
		assert.NoError(s.t, err)
	})
}

func (s *site) create(objects ...client.Object) {
	s.t.Helper()
	for _, object := range objects {
		s.must(s.Client.Create(s.ctx, object))
	}
}

func (s *site) set(key, value string) { s.must(s.Set(s.ctx, lab.Settings{key: value})) }

func (s *site) kubectl(args ...string) string {
	s.t.Helper()
	out, err := s.Kubectl(s.ctx, args...)
	s.must(err)
	return out
}

type result struct {
	code        int
	out, errOut string
}

func (s *site) exec(program string, args ...string) result {
	s.t.Helper()
	var out, errOut strings.Builder
	cmd := s.Command(s.ctx, filepath.Join(s.Bin, program), args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.must(err)
	}
	return result{cmd.ProcessState.ExitCode(), out.String(), errOut.String()}
}

// cli runs a failback command that must succeed.
func (s *site) cli(args ...string) string {
	s.t.Helper()
	r := s.exec("failback", args...)
	require.Zero(s.t, r.code, r.out+r.errOut)
	return r.out
}

// as returns a connection with the rights of one of failback's ServiceAccounts.
func (s *site) as(account string) *rest.Config {
	config := rest.AnonymousClientConfig(s.Config)
	config.BearerToken = strings.TrimSpace(s.kubectl("create", "token", account, "--namespace", s.Failback.Namespace))
	return config
}

func (s *site) connect(config *rest.Config) *kube.Client {
	c, err := kube.New(config, s.Failback.Namespace)
	s.must(err)
	return c
}

func restartable(name string) *fixture.Guest { return fixture.VM(name).Restartable() }

func (s *site) away(guests ...*fixture.Guest) {
	s.t.Helper()
	s.must(s.CreateAway(s.ctx, guests...))
}

func (s *site) reboot(nodes ...string) { s.must(s.Reboot(s.ctx, nodes...)) }

func (s *site) tick() string {
	s.t.Helper()
	log, err := s.Tick(s.ctx)
	s.must(err)
	return log
}

func (s *site) startTick() *batchv1.Job {
	job, err := s.StartTick(s.ctx)
	s.must(err)
	return job
}

func (s *site) ended(job *batchv1.Job) lab.Ended {
	s.t.Helper()
	require.NotNil(s.t, job, "there is no Job")
	ended, err := s.UntilEnded(s.ctx, job)
	s.must(err)
	return ended
}

// untilLogged waits until a Job's pod has logged something.
func (s *site) untilLogged(job *batchv1.Job, text string) {
	s.t.Helper()
	s.until(job.Name+" logs "+text, func() bool {
		var pods corev1.PodList
		if s.must(s.Client.List(s.ctx, &pods, client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)})); len(pods.Items) == 0 {
			return false
		}
		log, _ := os.ReadFile(s.Sim.LogOf(pods.Items[0].Name))
		return strings.Contains(string(log), text)
	})
}

// job returns the descheduler Job, or nil.
func (s *site) job() *batchv1.Job {
	job, err := trigger.Current(s.ctx, s.Failback)
	s.must(err)
	return job
}

// serve ticks once, and waits for the Job, if there is one.
func (s *site) serve() {
	s.t.Helper()
	s.tick()
	s.until("no Job is running", func() bool { return !objects.JobActive(s.job()) })
}

// serveAll ticks until no return is pending, but for those that wait for someone's decision.
func (s *site) serveAll() {
	s.t.Helper()
	s.until("no return is pending", func() bool {
		s.serve()
		st := s.state()
		return !slices.ContainsFunc([]string{"a", "b", "c"}, func(node string) bool { return st.Node(node).Pending != nil && !st.Node(node).Pending.Parked })
	})
}

func (s *site) state() *state.State {
	st, err := store.Load(s.ctx, s.Failback)
	s.must(err)
	return st
}

func (s *site) pending(node string) bool { return s.state().Nodes[node].Pending != nil }

func (s *site) places() lab.Places {
	places, err := s.Places(s.ctx)
	s.must(err)
	return places
}

// on counts the guests on a node.
func (s *site) on(node string) int {
	places := s.places()
	maps.DeleteFunc(places, func(_, place string) bool { return place != node })
	return len(places)
}

// disturbed lists every eviction, migration and restart that was asked for.
func (s *site) disturbed() []string {
	journal := s.Sim.Journal()
	return slices.Concat(journal.Evictions, journal.Migrations, journal.Restarts)
}

// why returns what `failback status` says of a VM.
func (s *site) why(name string) string {
	s.t.Helper()
	var status struct{ Away []plan.Skip }
	s.must(json.Unmarshal([]byte(s.exec("failback", "status", "-o", "json").out), &status))
	for _, row := range status.Away {
		if strings.HasPrefix(row.Name, name) {
			return string(row.Reason) + ": " + row.Message
		}
	}
	return ""
}

func (s *site) vmi(name string) *virtv1.VirtualMachineInstance {
	vmi := &virtv1.VirtualMachineInstance{}
	s.must(s.Client.Get(s.ctx, snapshot.Name{Namespace: fixture.Namespace, Name: name}, vmi))
	return vmi
}

func (s *site) pods() []corev1.Pod {
	var pods corev1.PodList
	s.must(s.Client.List(s.ctx, &pods, client.InNamespace(fixture.Namespace)))
	return pods.Items
}

func (s *site) migrations() []virtv1.VirtualMachineInstanceMigration {
	var list virtv1.VirtualMachineInstanceMigrationList
	s.must(s.Client.List(s.ctx, &list))
	return list.Items
}

// untilMigrating waits until a migration is copying memory.
func (s *site) untilMigrating(name string) {
	s.t.Helper()
	s.until(name+" is migrating", func() bool {
		migration := s.vmi(name).Status.MigrationState
		return migration != nil && migration.StartTimestamp != nil && !migration.Completed
	})
}

// events returns the reasons of failback's events about an object.
func (s *site) events(name string) (reasons []string) {
	var events corev1.EventList
	s.must(s.Client.List(s.ctx, &events, client.MatchingFields{"source": names.ManagedByUs, "involvedObject.name": name}))
	for _, event := range events.Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

func (s *site) untilWhy(name, text string) {
	s.t.Helper()
	s.until("status says of "+name+": "+text, func() bool { return strings.Contains(s.why(name), text) })
}
