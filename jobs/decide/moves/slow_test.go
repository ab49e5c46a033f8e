package moves_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// migrating starts the migration of p, and returns it in the given phase.
func migrating(t *testing.T, phase virtv1.VirtualMachineInstanceMigrationPhase, settings ...string) (*driver, *virtv1.VirtualMachineInstanceMigration) {
	t.Helper()
	d := newDriver(t, fixture.VM("p"))
	d.s.Add(fixture.Config(settings...))
	d.work(0)
	m := d.s.Migrations[name(d.requested[0].ID)]
	m.Status.Phase = phase
	return d, m
}

func (d *driver) workFor(minutes int) {
	for range minutes {
		d.work(time.Minute)
	}
}

func TestTheDefaultMoveTimeoutLeavesACopyAlone(t *testing.T) {
	d, m := migrating(t, virtv1.MigrationRunning)
	d.workFor(40)
	m.Status.Phase, d.s.VMIs[name("p")].Status.NodeName = virtv1.MigrationSucceeded, "a"
	d.work(time.Second)
	assert.Empty(t, d.cancelled)
	assert.Equal(t, []string{"p succeeded"}, d.results())
}

func TestTheDefaultMoveTimeoutCountsFromTheEndOfTheQueue(t *testing.T) {
	d, m := migrating(t, virtv1.MigrationPending)
	other := fixture.Migration("evacuation", "q")
	other.Status.Phase = virtv1.MigrationRunning
	d.s.Add(other)
	d.workFor(30)
	m.Status.Phase = virtv1.MigrationScheduling
	d.workFor(14)
	require.Empty(t, d.cancelled)
	d.workFor(3)
	assert.ErrorContains(t, d.exit.Err, "neither queued nor copying for 15m0s (moveTimeout), in phase Scheduling")
}

func TestAMoveTimeoutThatIsSetCapsTheWholeMove(t *testing.T) {
	d, _ := migrating(t, virtv1.MigrationRunning, "moveTimeout", "15m")
	d.workFor(17)
	assert.ErrorContains(t, d.exit.Err, "it took over 15m0s")
}

func TestPostCopyIsNeverCancelled(t *testing.T) {
	d, _ := migrating(t, virtv1.MigrationRunning, "moveTimeout", "1m")
	d.s.VMIs[name("p")].Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{Mode: virtv1.MigrationPostCopy}
	d.s.Nodes["a"].Status.Conditions = nil
	d.workFor(5)
	assert.Empty(t, d.cancelled)
	assert.Empty(t, d.results())
}

func TestATightQuotaTakesOneMigrationAfterAnother(t *testing.T) {
	d := newDriver(t, fixture.VM("p"), fixture.VM("q").Home("c"))
	charge := func(pods string) {
		d.s.Add(&corev1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "team"},
			Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("3")}},
			Status:     corev1.ResourceQuotaStatus{Used: corev1.ResourceList{corev1.ResourcePods: resource.MustParse(pods)}},
		})
	}
	charge("2")
	d.work(0)
	require.Len(t, d.requested, 1, "the first target is not charged yet")

	charge("3")
	clear(d.s.Migrations)
	d.s.VMIs[name("p")].Status.NodeName = "a"
	d.work(10 * time.Second)
	require.Len(t, d.requested, 1, "its source lingers")
	require.Nil(t, d.exit)

	charge("2")
	d.work(10 * time.Second)
	assert.Len(t, d.requested, 2)
}

func TestAStalledMigrationHoldsNoOtherVMAndIsTriedAgain(t *testing.T) {
	d := newDriver(t, fixture.VM("p"), fixture.VM("q"))
	d.s.Settings.MaxParallel = 1
	d.work(0)
	m := d.s.Migrations[name(d.requested[0].ID)]
	m.Status.Phase = virtv1.MigrationPreparingTarget
	d.before = func(action.Action) {
		if len(d.cancelled) > 0 {
			m.DeletionTimestamp, d.s.Migrations[name(m.Name)] = cmp.Or(m.DeletionTimestamp, new(metav1.NewTime(d.now))), m
		}
	}
	d.workFor(4)
	require.Len(t, d.requested, 2)
	assert.Equal(t, "Migrating=1 MigrationStuck=1", d.reasons())
	assert.Contains(t, d.s.State.Runs[0].Outcomes[0].Message, "KubeVirt has not acted on that: it is still PreparingTarget")

	m.Status.Phase = virtv1.MigrationFailed
	assert.Len(t, plan.Make(d.s, d.now, plan.Options{}).Moves, 1)
}

func TestAVMThatIsStoppedDuringItsMigrationIsNoFailure(t *testing.T) {
	d, _ := migrating(t, virtv1.MigrationRunning)
	delete(d.s.VMIs, name("p"))
	clear(d.s.Migrations)
	d.work(time.Second)
	assert.Equal(t, []string{"p cancelled"}, d.results())
	assert.NoError(t, d.exit.Err)
}

func TestAGuestMayTakeItsWholeGracePeriodToShutDown(t *testing.T) {
	guest := restartable("p").RunStrategy(virtv1.RunStrategyRerunOnFailure)
	d := newDriver(t, guest)
	d.work(0)
	require.True(t, d.requested[0].ByRequest)
	d.s.Pods[name("virt-launcher-p-b")].DeletionTimestamp = new(metav1.NewTime(d.now.Add(time.Hour)))
	d.workFor(59)
	require.Empty(t, d.results())
	assert.Contains(t, plan.Make(d.s, d.now, plan.Options{}).Skips[0].Message, "being deleted")

	clear(d.s.Pods)
	d.workFor(5)
	d.starts(guest)
	d.work(time.Second)
	assert.Equal(t, []string{"p succeeded"}, d.results())
}

func TestAGuestThatDiesDuringItsMigrationIsAFailure(t *testing.T) {
	d, _ := migrating(t, virtv1.MigrationRunning)
	vmi := d.s.VMIs[name("p")]
	vmi.Status.Phase, vmi.DeletionTimestamp = virtv1.Failed, new(metav1.NewTime(d.now))
	d.work(time.Second)
	assert.ErrorContains(t, d.exit.Err, "the guest died")
}

func TestAMigrationThatEndsAwayFromHomeSaysHow(t *testing.T) {
	for says, end := range map[string]func(*driver, *virtv1.VirtualMachineInstanceMigration){
		"someone deleted migration": func(d *driver, _ *virtv1.VirtualMachineInstanceMigration) { clear(d.s.Migrations) },
		"ended with the VM on b":    func(_ *driver, m *virtv1.VirtualMachineInstanceMigration) { m.Status.Phase = virtv1.MigrationSucceeded },
		"failed: no route": func(_ *driver, m *virtv1.VirtualMachineInstanceMigration) {
			m.Status.Phase, m.Status.MigrationState = virtv1.MigrationFailed, &virtv1.VirtualMachineInstanceMigrationState{FailureReason: "no route"}
		},
		"a went down again, so the migration was cancelled": func(d *driver, _ *virtv1.VirtualMachineInstanceMigration) {
			d.s.Nodes["a"].Status.NodeInfo.BootID = "new"
		},
	} {
		t.Run(says, func(t *testing.T) {
			d, m := migrating(t, virtv1.MigrationRunning)
			end(d, m)
			d.workFor(2)
			require.NotNil(t, d.exit)
			assert.ErrorContains(t, d.exit.Err, says)
		})
	}
}

func TestAMigrationThatReachesPostCopyDuringItsCancelIsLeftAlone(t *testing.T) {
	d, m := migrating(t, virtv1.MigrationRunning)
	d.s.State.InFlight[0].Phase, d.s.State.InFlight[0].CancelledAt = state.Cancelling, d.now
	m.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{Mode: virtv1.MigrationPostCopy}
	d.workFor(5)
	assert.Empty(t, d.cancelled)
	assert.Empty(t, d.results())
}

func TestACopyThatNoRunHasWatchedIsLeftAloneToo(t *testing.T) {
	d, _ := migrating(t, virtv1.MigrationRunning)
	d.newRun("")
	d.work(40 * time.Minute)
	assert.Empty(t, d.cancelled)
	assert.Len(t, d.s.State.InFlight, 1)
}
