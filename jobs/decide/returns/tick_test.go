package returns

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// ticker runs whole ticks against one snapshot, which a test edits to play the cluster.
type ticker struct {
	s   *snapshot.Snapshot
	now time.Time
	// save may refuse a write, and startErr is the answer to StartJob.
	save     func(*state.State) error
	startErr error
}

func newTicker(guest *fixture.Guest) *ticker {
	k := &ticker{s: fixture.Site(fixture.Config(config.KeyEvents, "boot", "settleTime", "0", "readyTimeout", "0")), now: fixture.Noon}
	k.s.Add(guest.RunningOn("b", fixture.Yesterday).Objects()...)
	k.save = func(*state.State) error { return nil }
	k.tick(0)
	k.s.Nodes["a"].Status.NodeInfo.BootID = "second"
	return k
}

// tick returns the events, and the names of the actions that write, other than Save.
func (k *ticker) tick(after time.Duration) (done []string) {
	k.now = k.now.Add(after)
	var seen action.Observed
	for tick := NewTick(names.Identity{}, k.now); ; {
		var actions []action.Action
		tick, actions = Step(tick, seen, k.now)
		seen.Err, seen.StartErr = nil, nil
		for _, next := range actions {
			switch a := next.(type) {
			case action.ReadBasics, action.ReadCluster:
				read := *k.s
				read.TakenAt, read.Stored, read.Nodes = k.now, k.s.State, maps.Clone(k.s.Nodes)
				seen.Cluster, seen.State = &read, read.Stored
			case action.ReadState:
				seen.State = k.s.State
			case action.Save:
				seen.Err = k.save(a.State)
				if seen.Err == nil {
					k.s.State, seen.State = a.State, a.State
				}
			case action.StartJob, action.DeleteJob, action.Backfill:
				done = append(done, reflect.TypeOf(a).Name())
				seen.StartErr = k.startErr
			case action.Emit:
				for _, event := range a.Events {
					done = append(done, event.Reason)
				}
			case action.Exit:
				return done
			}
			if seen.Err != nil {
				break
			}
		}
	}
}

func (k *ticker) newJob(pod corev1.PodStatus, end ...batchv1.JobCondition) {
	meta := metav1.ObjectMeta{Name: names.Descheduler, UID: types.UID(k.now.String()), CreationTimestamp: metav1.NewTime(k.now)}
	k.s.Job = snapshot.Job{Job: &batchv1.Job{ObjectMeta: meta, Status: batchv1.JobStatus{Conditions: end}}, Pod: &corev1.Pod{Status: pod}}
}

func (k *ticker) why() string {
	row := report.TakeSurvey(k.s, k.now).Away[0]
	return string(row.Reason) + ": " + row.Message
}

func TestAJobThatKeepsDyingIsBackedOff(t *testing.T) {
	k := newTicker(fixture.VM("x").Stamped())
	killed := corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137},
	}}}}
	var minutes []int
	for minute := range 120 {
		if slices.Contains(k.tick(time.Minute), "StartJob") {
			minutes = append(minutes, minute)
			k.newJob(killed, batchv1.JobCondition{Type: batchv1.JobFailed, Status: corev1.ConditionTrue})
		}
		require.Regexp(t, "^JobFailing: .*OOMKilled, exit code 137", k.why())
	}
	assert.Equal(t, []int{0, 1, 3, 6, 11, 20, 37, 68, 99}, minutes)
	assert.Contains(t, k.s.State.Runs[0].Error, "JobFailing: it died: OOMKilled")
	assert.NotNil(t, k.s.State.Nodes["a"].Pending)

	k.newJob(corev1.PodStatus{}, batchv1.JobCondition{Type: batchv1.JobComplete, Status: corev1.ConditionTrue})
	k.tick(time.Minute)
	assert.Zero(t, k.s.State.JobFailures.Count)
}

func TestAJobThatDoesNotStartIsReplacedAfterFiveMinutes(t *testing.T) {
	for cause, pod := range map[string]corev1.PodStatus{
		"Unschedulable: no node": {Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "no node"}}},
		"ImagePullBackOff": {Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{
			Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"},
		}}}},
	} {
		k := newTicker(fixture.VM("x").Stamped())
		require.Contains(t, k.tick(time.Minute), "StartJob")
		k.newJob(pod)
		assert.Empty(t, k.tick(5*time.Minute))
		assert.Regexp(t, "^JobFailing: .*"+cause, k.why())
		assert.Equal(t, []string{"JobFailing", "DeleteJob", "StartJob"}, k.tick(time.Second))
		assert.Contains(t, k.s.State.Runs[0].Error, cause)
	}
}

func TestAJobThatCannotBeCreatedIsFailingToo(t *testing.T) {
	k := newTicker(fixture.VM("x").Stamped())
	k.startErr = errors.New("no PodTemplate")
	assert.Contains(t, k.tick(time.Minute), "JobFailing")
	assert.Regexp(t, "^JobFailing: .*no PodTemplate", k.why())
}

func TestAnOldViewOfTheNodesIsNeverStoredOverANewerOne(t *testing.T) {
	k := newTicker(fixture.VM("x").Home("b"))
	k.s.Nodes["a"] = fixture.Node("a", fixture.Yesterday)
	k.save = func(*state.State) error { // The node reboots, and a rival notes that, between this tick's read and its write.
		k.save = func(*state.State) error { return nil }
		k.s.Nodes["a"] = k.s.Nodes["a"].DeepCopy()
		k.s.Nodes["a"].Status.NodeInfo.BootID = "second"
		k.tick(0)
		return apierrors.NewConflict(schema.GroupResource{}, names.State, nil)
	}
	assert.NotContains(t, slices.Concat(k.tick(time.Minute), k.tick(time.Minute)), "ReturnNoticed")
	assert.Len(t, k.s.State.Nodes["a"].Recent, 1)
}

func TestTheBackfillsThrottleOutlivesATick(t *testing.T) {
	k := newTicker(fixture.VM("never-stamped"))
	var minutes []int
	for minute := range 12 {
		if slices.Contains(k.tick(time.Minute), "Backfill") {
			minutes = append(minutes, minute)
		}
	}
	assert.Equal(t, []int{0, 5, 10}, minutes)
}

func TestARestartThatIsDownHaltsTheOthersUntilItIsBack(t *testing.T) {
	guest := fixture.VM("x").Restartable().Stamped()
	k := newTicker(guest)
	down := fixture.VM("down").Away("c")
	fixture.MarkRefused(down.VMI, "no PriorityClass")
	k.s.Add(down.Owner, down.VMI)
	k.s.State.MarkDown(state.Move{ID: "1", UID: "old", Trip: state.Trip{Method: state.Restart}, Subject: k.s.WorkloadOf(down.VMI).Subject()})
	done := k.tick(time.Minute)
	assert.Contains(t, done, "RestartsHalted")
	assert.NotContains(t, done, "StartJob")

	k.s.Add(fixture.VM("down").Away("a").Objects()...)
	assert.Contains(t, k.tick(time.Minute), "StartJob")
	assert.Empty(t, k.s.State.Down)
}

func TestAnUncordonBetweenALookAndItsPlanIsNotLeftToTheNextTick(t *testing.T) {
	k := newTicker(fixture.VM("x").Stamped())
	k.s.Settings.SettleTime = time.Hour
	k.s.Nodes["a"].Spec.Unschedulable = true
	k.tick(time.Minute)
	k.save = func(*state.State) error {
		k.s.Nodes["a"] = k.s.Nodes["a"].DeepCopy()
		k.s.Nodes["a"].Spec.Unschedulable = false
		return nil
	}
	assert.Contains(t, k.tick(time.Minute), "ReturnWaiting", "it has looked at the gates")
}
