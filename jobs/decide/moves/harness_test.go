package moves_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/moves"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// driver steps a run against one snapshot, which a test edits to play the cluster.
type driver struct {
	t    *testing.T
	s    *snapshot.Snapshot
	now  time.Time
	run  moves.Run
	seen action.Observed
	// requestErr is the answer to every Migrate, Evict and Restart, and saveErr to every Save.
	requestErr error
	saveErr    error
	// steers is the answer to AskWebhook, and filtered makes AskFilters refuse.
	steers, filtered bool
	// recheckTakes is how much time passes during each Recheck.
	recheckTakes time.Duration
	// requested holds the moves that were asked for, and cancelled the state as it was stored at each Cancel.
	requested []state.Move
	cancelled []*state.State
	events    []string
	exit      *action.Exit
	// before runs ahead of each action.
	before func(action.Action)
}

func newDriver(t *testing.T, guests ...*fixture.Guest) *driver {
	t.Helper()
	d := &driver{t: t, s: fixture.Site(), now: fixture.Noon, before: func(action.Action) {}}
	for _, guest := range guests {
		d.s.Add(guest.Away("b").Objects()...)
	}
	d.s.Settings.MaxParallel = 5
	d.newRun("")
	return d
}

// newRun stands for a crash, and the next Job.
func (d *driver) newRun(job types.UID) {
	d.run, d.seen, d.exit = moves.NewRun(names.Identity{Name: "run-" + d.now.String()}, job, state.TriggerManual, state.Request{}, d.now), action.Observed{}, nil
}

// work lets time pass, and steps until the run has looked at the cluster and waits again, or has ended.
func (d *driver) work(after time.Duration) {
	d.t.Helper()
	d.now = d.now.Add(after)
	for steps, waits := 0, 0; waits < 2 && d.exit == nil; steps++ {
		require.Less(d.t, steps, 200, "the run spins")
		var actions []action.Action
		d.run, actions = moves.Step(d.run, d.seen, d.now)
		d.seen.Err = nil
		for _, a := range actions {
			if _, waiting := a.(action.Wait); waiting {
				waits++
			}
			d.perform(a)
			if d.seen.Err != nil {
				break
			}
		}
	}
}

func (d *driver) perform(next action.Action) {
	d.before(next)
	d.s.TakenAt = d.now
	if _, rechecks := next.(action.Recheck); rechecks {
		d.now = d.now.Add(d.recheckTakes)
	}
	switch a := next.(type) {
	case action.ReadCluster, action.Recheck, action.ReadMoves, action.ReadState:
		d.seen.Cluster, d.seen.Moves, d.seen.State = d.s, d.s, d.s.State
	case action.AskFilters:
		d.seen.Pod, d.seen.Allowed = d.s.Pods[a.Pod], !d.filtered
	case action.AskWebhook:
		d.seen.Steers = d.steers
	case action.Save:
		d.seen.Err = d.saveErr
		if d.saveErr == nil {
			d.s.State, d.seen.State = a.State, a.State
		}
	case action.Migrate:
		d.request(a.Move, func() {
			m := fixture.Migration(a.Move.ID, a.Move.Name)
			m.Labels, m.CreationTimestamp = labels.Set{names.ManagedBy: names.ManagedByUs}, metav1.NewTime(d.now)
			d.s.Add(m)
		})
	case action.Evict:
		d.request(a.Move, func() {
			delete(d.s.Pods, snapshot.NameOf(a.Pod))
			delete(d.s.VMIs, name(a.Move.Name))
		})
	case action.Restart:
		d.request(a.Move, func() {
			d.s.VMs[name(a.Move.Name)].Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StartRequest}}
			d.s.VMIs[name(a.Move.Name)].DeletionTimestamp = new(metav1.NewTime(d.now))
		})
	case action.Cancel:
		d.cancelled = append(d.cancelled, d.s.State)
		delete(d.s.Migrations, a.Migration)
	case action.Emit:
		d.events = append(d.events, a.Events[0].Reason)
	case action.Exit:
		d.exit = &a
	}
}

// atRecheck changes the cluster after a move is planned, and before it is checked again.
func (d *driver) atRecheck(change func(*driver)) {
	d.before = func(a action.Action) {
		if _, is := a.(action.Recheck); is {
			change(d)
		}
	}
}

func (d *driver) request(move state.Move, takeEffect func()) {
	assert.NotNil(d.t, d.s.State.Moving(move.ID), "a move is stored before it starts")
	d.requested, d.seen.Err = append(d.requested, move), d.requestErr
	if d.requestErr == nil {
		takeEffect()
	}
}

func name(text string) snapshot.Name { return snapshot.Name{Namespace: fixture.Namespace, Name: text} }

// starts adds a new VMI of the guest at home, and returns it for the test to spoil.
func (d *driver) starts(guest *fixture.Guest) *virtv1.VirtualMachineInstance {
	running := guest.Stamped().RunningOn("a", d.now)
	running.VMI.UID += "-new"
	d.s.Add(running.VMI)
	return d.s.VMIs[snapshot.NameOf(running.VMI)]
}

func (d *driver) results() (results []string) {
	for _, run := range d.s.State.Runs {
		for _, outcome := range run.Outcomes {
			results = append(results, outcome.Name+" "+string(outcome.Result))
		}
	}
	return results
}

func (d *driver) reasons() string { return plan.Summary(report.TakeSurvey(d.s, d.now).Away) }
