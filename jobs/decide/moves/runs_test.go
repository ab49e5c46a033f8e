package moves_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
)

func TestARunThatHasLostItsMandateStartsNoMove(t *testing.T) {
	for name, tc := range map[string]struct {
		change   func(*driver)
		runFails bool
	}{
		"its Job is replaced":     {func(d *driver) { d.s.Job.UID = "other" }, true},
		"the mode is report":      {func(d *driver) { d.s.Settings.Mode = config.Report }, false},
		"the settings are wrong":  {func(d *driver) { d.s.SettingsErr = errors.New("a typo") }, true},
		"the state is unreadable": {func(d *driver) { d.s.StateErr = errors.New("corrupt") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDriver(t, fixture.VM("p"))
			d.s.Job.Job = &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: "job"}}
			d.newRun("job")
			d.atRecheck(tc.change)
			d.work(0)
			assert.Empty(t, d.requested)
			require.NotNil(t, d.exit)
			assert.Equal(t, tc.runFails, d.exit.Err != nil)
		})
	}
}

func TestAMoveThatAnEarlierRunOnlyStoredIsWaitedForAndThenMade(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.requestErr = errors.New("connection lost")
	d.work(0)
	d.requestErr = nil
	d.newRun("")
	d.work(time.Second)
	assert.Empty(t, d.results(), "its request may yet arrive")
	assert.Len(t, d.requested, 1)

	d.work(5 * time.Minute)
	assert.Equal(t, []string{"p not-started"}, d.results())
	assert.Len(t, d.requested, 2)
}

func TestAMigrationOfOursThatIsNotOnRecordTakesASlot(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.s.Settings.MaxParallel = 1
	stray := fixture.Migration("stray", "other")
	stray.Labels, stray.CreationTimestamp = map[string]string{names.ManagedBy: names.ManagedByUs}, metav1.NewTime(d.now)
	d.s.Add(stray)
	d.work(0)
	assert.Empty(t, d.requested)

	d.s.Migrations[name("stray")].Status.Phase = virtv1.MigrationSucceeded
	d.work(time.Second)
	assert.Len(t, d.requested, 1)
}

func TestNoRestartJoinsOneThatCannotGetItsPod(t *testing.T) {
	d := newDriver(t, restartable("p"), restartable("q"), restartable("r"))
	d.s.Settings.MaxParallel = 1
	d.work(0)
	d.starts(restartable("p"))
	d.work(time.Second)
	require.Len(t, d.requested, 2)

	unscheduled := d.starts(restartable("q"))
	unscheduled.Status = virtv1.VirtualMachineInstanceStatus{Phase: virtv1.Scheduling, Conditions: []virtv1.VirtualMachineInstanceCondition{
		{Type: virtv1.VirtualMachineInstanceConditionType(corev1.PodScheduled), Status: corev1.ConditionFalse, Message: "no node fits"},
	}}
	d.s.Settings.MaxParallel = 5
	d.work(time.Second)
	assert.Len(t, d.requested, 2)

	d.starts(restartable("q"))
	d.work(time.Second)
	assert.Len(t, d.requested, 3)
}

func TestAnOldPlanIsMadeAgainBeforeTheNextMove(t *testing.T) {
	d := newDriver(t, restartable("p"), restartable("q"))
	d.work(0)
	var reads []string
	d.before = func(a action.Action) {
		switch a.(type) {
		case action.ReadCluster:
			reads = append(reads, "all")
		case action.Recheck:
			reads = append(reads, "one")
		}
	}
	d.starts(restartable("p"))
	d.work(time.Minute)
	assert.Equal(t, []string{"all", "one"}, reads)
}

func TestAMoveThatTheClusterShowsIsAnnouncedThoughItsReplyWasLost(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.requestErr = errors.New("connection lost")
	d.work(0)
	require.Empty(t, d.events)
	d.s.Add(fixture.Migration(d.requested[0].ID, "p"))
	d.work(time.Second)
	assert.Equal(t, []string{"MovingHome"}, d.events)
}
