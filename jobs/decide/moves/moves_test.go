package moves_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/moves"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func restartable(name string) *fixture.Guest { return fixture.VM(name).Restartable() }

func TestAGuestThatDoesNotComeBackHaltsAllRestarts(t *testing.T) {
	for cause, tc := range map[string]struct {
		spoil func(*virtv1.VirtualMachineInstance)
		after time.Duration
	}{
		"p is not Ready":   {fixture.MarkUnready, 16 * time.Minute},
		"no PriorityClass": {func(vmi *virtv1.VirtualMachineInstance) { fixture.MarkRefused(vmi, "no PriorityClass") }, time.Minute},
	} {
		t.Run(cause, func(t *testing.T) {
			d := newDriver(t, restartable("p"), restartable("q").Home("c"), restartable("r").Home("c"))
			d.work(0)
			require.Len(t, d.requested, 1, "the first restart goes alone")
			tc.spoil(d.starts(restartable("p")))
			d.work(10 * time.Second)
			require.Empty(t, d.results(), "it may yet come back")
			d.work(tc.after)
			assert.ErrorContains(t, d.exit.Err, cause)
			assert.Equal(t, []string{"MovingHome", "MoveFailed", "RestartsHalted"}, d.events)

			d.newRun("")
			d.work(24 * time.Hour)
			assert.Len(t, d.requested, 1, "time alone ends no halt")
			assert.Contains(t, d.reasons(), "RestartsHalted=2")

			d.starts(restartable("p"))
			d.newRun("")
			d.work(0)
			assert.Len(t, d.requested, 2)
		})
	}
}

func TestRestartsGoTogetherOnceOneHasComeBack(t *testing.T) {
	d := newDriver(t, restartable("p"), restartable("q"), restartable("r"))
	d.work(0)
	d.starts(restartable("p"))
	d.work(time.Second)
	assert.Len(t, d.requested, 3)
}

func TestVMsOfOnePoolAreRestartedOneAtATime(t *testing.T) {
	d := newDriver(t, restartable("p"), restartable("q"), restartable("r"))
	for _, vm := range d.s.VMs {
		fixture.JoinPool(vm)
	}
	d.work(0)
	d.starts(restartable("p"))
	d.work(time.Second)
	assert.Len(t, d.requested, 2)
}

func TestASiblingsArrivalIsNotTheMoves(t *testing.T) {
	web := fixture.VMIRS("web").Restartable().Replicas(2)
	d := newDriver(t, web)
	d.s.Add(web.Away("c").Objects()...)
	d.work(0)
	require.Equal(t, "web-b", d.requested[0].Name)

	d.s.VMIs[name("web-c")].Status.NodeName = "a"
	d.work(time.Second)
	assert.Empty(t, d.results())
	fixture.MarkUnready(d.starts(web))
	d.work(time.Second)
	assert.Empty(t, d.results(), "phase Running is not enough")
	d.starts(web)
	d.work(time.Second)
	assert.Equal(t, []string{"web-b succeeded"}, d.results())
}

func TestAVMThatIsStoppedMeanwhileIsNoFailure(t *testing.T) {
	d := newDriver(t, restartable("p"))
	d.work(0)
	d.s.VMs[name("p")].Spec.RunStrategy = new(virtv1.RunStrategyHalted)
	d.work(time.Second)
	assert.Equal(t, []string{"p cancelled"}, d.results())
	assert.NoError(t, d.exit.Err)
	assert.Empty(t, d.s.State.Down)
}

func TestARefusedRequestIsNoFailedMove(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "p", errors.New("a policy says no"))
	for name, tc := range map[string]struct {
		guest    *fixture.Guest
		err      error
		reason   string
		runFails bool
	}{
		"an eviction, for now":  {restartable("p"), apierrors.NewTooManyRequests("not now", 0), "EvictionRefused=1", false},
		"an eviction, for good": {restartable("p"), forbidden, "EvictionRefused=1", true},
		"a migration":           {fixture.VM("p"), forbidden, "MigrationRefused=1", true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDriver(t, tc.guest)
			d.s.State.Nodes["a"] = &state.Node{Pending: &state.Return{}}
			d.requestErr = tc.err
			d.work(0)
			assert.Equal(t, []string{"p not-started"}, d.results())
			assert.Equal(t, tc.runFails, d.exit.Err != nil)
			assert.Empty(t, d.s.State.Counts.Moves)
			assert.Empty(t, d.events)
			assert.Equal(t, tc.reason, d.reasons())
			assert.Empty(t, plan.Make(d.s, d.now, plan.Triggered(d.s)).Moves, "a return does not try at once")
			assert.Len(t, plan.Make(d.s, d.now.Add(time.Minute), plan.Triggered(d.s)).Moves, 1, "there is no cooldown")
		})
	}
}

func TestAKillAfterACancelLosesNoBackoff(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.work(0)
	d.work(16 * time.Minute)
	require.Len(t, d.cancelled, 1)

	d.s.State = d.cancelled[0]
	d.newRun("")
	d.work(time.Minute)
	assert.Equal(t, []string{"p failed"}, d.results())
	assert.ErrorContains(t, d.exit.Err, "(moveTimeout), in phase Pending, so the migration was cancelled")
	assert.Equal(t, "CoolingDown=1", d.reasons())
}

func TestARunEndsBeforeItsJobsDeadline(t *testing.T) {
	inJob := func(lifetime time.Duration) *driver {
		d := newDriver(t, fixture.VM("p"))
		d.s.Job.Job = &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: "job", CreationTimestamp: metav1.NewTime(d.now)}}
		d.s.Job.Spec.ActiveDeadlineSeconds = new(int64(lifetime.Seconds()))
		d.newRun("job")
		d.work(0)
		return d
	}
	d := inJob(15 * time.Minute)
	assert.Empty(t, d.requested, "the move might not end in time")
	assert.NoError(t, d.exit.Err)

	d = inJob(time.Hour)
	d.s.Settings.MoveTimeout = 2 * time.Hour
	d.work(59 * time.Minute)
	assert.NoError(t, d.exit.Err)
	assert.Len(t, d.s.State.InFlight, 1, "the next Job takes it over")
}

func TestNothingIsRequestedAfterASlowWrite(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.before = func(a action.Action) {
		if _, is := a.(action.Save); is {
			d.now = d.now.Add(time.Minute)
		}
	}
	d.work(0)
	assert.Empty(t, d.requested)
	assert.Contains(t, d.results(), "p not-started")
}

func TestAMoveIsDroppedIfItNoLongerHolds(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.atRecheck(func(d *driver) { d.s.Nodes["a"].Spec.Unschedulable = true })
	d.work(0)
	assert.Empty(t, d.requested)
	assert.NoError(t, d.exit.Err)
}

func TestARunThatMayNotWriteTheStateEnds(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.saveErr = apierrors.NewForbidden(schema.GroupResource{}, names.State, errors.New("no"))
	for range 6 {
		d.work(10 * time.Second)
	}
	require.NotNil(t, d.exit)
	assert.ErrorContains(t, d.exit.Err, "forbidden")
	assert.Empty(t, d.requested)
}

func TestAVMIThatStillSaysReadyLiftsNoHalt(t *testing.T) {
	d := newDriver(t, restartable("p"), restartable("q").Home("c"))
	stale := d.s.VMIs[name("p")]
	d.work(0)
	d.s.VMIs[name("p")] = stale
	d.work(2 * time.Hour)
	assert.Len(t, d.requested, 1)
	assert.Contains(t, d.reasons(), "RestartsHalted=1")
}

func TestATypoInTheSettingsCancelsNothing(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.s.Add(fixture.Config("moveTimeout", "2h"))
	d.work(0)
	d.s.Add(fixture.Config("moveTimeuot", "2h"))
	d.work(30 * time.Minute)
	assert.Empty(t, d.cancelled)
}

func TestABriefRefusalAfterASlowShutdownFailsNothing(t *testing.T) {
	d := newDriver(t, restartable("p"))
	d.work(0)
	d.work(time.Minute)
	fixture.MarkRefused(d.starts(restartable("p")), "quota")
	d.work(time.Second)
	assert.Empty(t, d.results())
}

func TestARefusalAfterAnOutageGetsItsOwnPatience(t *testing.T) {
	now := fixture.Noon
	run := moves.NewRun(names.Identity{Name: "run"}, "", state.TriggerManual, state.Request{}, now)
	run, _ = moves.Step(run, action.Observed{}, now)
	// A run that gives up goes on to record its end, and no longer tries to plan.
	triesAgain := func(after time.Duration, err error) bool {
		var actions []action.Action
		now = now.Add(after)
		run, actions = moves.Step(run, action.Observed{Err: err}, now)
		_, plans := actions[len(actions)-1].(action.ReadCluster)
		return plans
	}
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: "nodes"}, "", errors.New("RBAC is not read yet"))
	assert.True(t, triesAgain(30*time.Second, errors.New("connection refused")))
	assert.True(t, triesAgain(time.Second, forbidden))
	assert.True(t, triesAgain(9*time.Second, forbidden))
	assert.False(t, triesAgain(2*time.Second, forbidden), "a refusal that lasts ends the run")
}

func TestARestartThatNeedsSteeringStartsOnlyIfTheWebhookAnswers(t *testing.T) {
	for _, steers := range []bool{false, true} {
		guest := restartable("p").Home()
		d := newDriver(t, guest)
		fixture.Remember(d.s, guest.Away("b"), "a")
		d.steers = steers
		d.work(0)
		assert.Equal(t, steers, len(d.requested) == 1 && d.requested[0].Steered)
		assert.Equal(t, steers, len(d.requested) > 0)
	}
}

func TestACancelledRunWithdrawsItsMigrationAndStartsNoOther(t *testing.T) {
	d := newDriver(t, fixture.VM("p"), fixture.VM("q"))
	d.s.Job.Job = &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: "job"}}
	d.newRun("job")
	d.work(0)
	d.s.State.Cancel("job", d.now)
	d.work(time.Second)
	d.work(time.Second)
	assert.Len(t, d.cancelled, 1)
	assert.Equal(t, []string{"p cancelled"}, d.results())
	assert.Len(t, d.requested, 1)
	assert.NoError(t, d.exit.Err)
}

func TestASecondChoiceIsNotCalledHome(t *testing.T) {
	d := newDriver(t, fixture.VM("p").Home("c", "a"))
	d.s.Add(fixture.Pod("big", "c", "64Gi"))
	var last string
	d.before = func(a action.Action) {
		if emit, is := a.(action.Emit); is {
			last = emit.Events[0].Message
		}
	}
	d.work(0)
	clear(d.s.Migrations)
	d.s.VMIs[name("p")].Status.NodeName = "a"
	d.work(time.Second)
	assert.Contains(t, last, "has moved to a, the best of its choices")
}

func TestAMoveThatThePolicyFiltersOutDoesNotStart(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.filtered = true
	d.work(0)
	assert.Empty(t, d.requested)
	assert.Empty(t, d.s.State.InFlight)
}

func TestNoMoveIsStoredOnAnOldRecheck(t *testing.T) {
	d := newDriver(t, fixture.VM("p"))
	d.recheckTakes = time.Minute
	d.work(0)
	assert.Empty(t, d.requested)
}

func TestARestartThatLandsElsewhereIsAFailure(t *testing.T) {
	d := newDriver(t, restartable("p"))
	d.work(0)
	d.starts(restartable("p")).Status.NodeName = "c"
	d.work(time.Second)
	require.NotNil(t, d.exit)
	assert.ErrorContains(t, d.exit.Err, "it restarted on c instead")
	assert.Empty(t, d.s.State.Down, "it runs, so nothing is halted")
}

func TestAVMThatReportsAFailureHaltsRestarts(t *testing.T) {
	d := newDriver(t, restartable("p"))
	d.work(0)
	d.s.VMs[name("p")].Status.Conditions = []virtv1.VirtualMachineCondition{{Type: virtv1.VirtualMachineFailure, Status: "True", Message: "a policy says no"}}
	d.work(time.Second)
	d.work(time.Minute)
	require.NotNil(t, d.exit)
	assert.ErrorContains(t, d.exit.Err, "its replacement is refused: a policy says no")
	assert.Len(t, d.s.State.Down, 1)
}

func TestASteeredRestartMustLandOnItsOwnNode(t *testing.T) {
	guest := restartable("p").Home()
	d := newDriver(t, guest)
	fixture.Remember(d.s, guest.Away("b"), "a")
	d.steers = true
	d.work(0)
	d.starts(guest).Status.NodeName = "c"
	d.work(time.Second)
	assert.Equal(t, []string{"p failed"}, d.results())
}
