package recovery_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

var x = snapshot.Name{Namespace: fixture.Namespace, Name: "x"}

// restart is that of a guest on b, whose owner is named x. It began at noon, and the old VMI is still there.
type restart struct {
	*snapshot.Snapshot
	move state.Move
	old  *virtv1.VirtualMachineInstance
}

func newRestart(guest *fixture.Guest) *restart {
	running := guest.Away("b")
	s := fixture.Site(running.Objects()...)
	old := s.VMIs[snapshot.NameOf(running.VMI)]
	move := state.Move{Trip: state.Trip{Namespace: old.Namespace, Name: old.Name}, UID: old.UID, Subject: s.WorkloadOf(old).Subject(), StartedAt: fixture.Noon}
	return &restart{s, move, old}
}

func (r *restart) ends() { delete(r.VMIs, snapshot.NameOf(r.old)) }

func TestWhatBecameOfARestart(t *testing.T) {
	web := func() *fixture.Guest { return fixture.VMIRS("x").Replicas(2) }
	// Release 1 stored how many siblings there were, but not which.
	withASibling := func(r *restart) {
		r.ends()
		r.move.SiblingKeys = []state.Key{""}
		r.Add(web().Away("c").VMI)
	}
	for name, tc := range map[string]struct {
		guest *fixture.Guest
		given func(*restart)
		stage recovery.Stage
		why   string
	}{
		"nothing yet":   {fixture.VM("x"), func(*restart) {}, recovery.Untouched, ""},
		"it is going":   {fixture.VM("x"), func(r *restart) { r.old.DeletionTimestamp = new(metav1.NewTime(fixture.Noon)) }, recovery.Down, recovery.ShuttingDown},
		"it has gone":   {fixture.VM("x"), (*restart).ends, recovery.Down, "nothing has replaced it"},
		"it is deleted": {fixture.VM("x"), func(r *restart) { clear(r.VMs) }, recovery.Unwanted, "it has been deleted"},
		"it is halted":  {fixture.VM("x").RunStrategy(virtv1.RunStrategyHalted), func(*restart) {}, recovery.Unwanted, "it has been stopped"},

		"a Manual VM is not asked to start": {fixture.VM("x").RunStrategy(virtv1.RunStrategyManual), (*restart).ends, recovery.Unwanted, "it has been stopped"},
		"its set is scaled to zero":         {web().Replicas(0), (*restart).ends, recovery.Unwanted, "its replica set has been scaled to zero"},
		"its set is scaled down":            {web().Replicas(1), withASibling, recovery.Unwanted, "its replica set has been scaled down"},
		"an older sibling is no comeback":   {web(), withASibling, recovery.Down, "nothing has replaced it"},
		"a newer one is": {web(), func(r *restart) {
			withASibling(r)
			r.Add(web().RunningOn("a", fixture.Noon.Add(time.Second)).VMI)
		}, recovery.Back, ""},
		"its set cannot create one": {web(), func(r *restart) {
			r.ends()
			r.VMIRSs[x].Status.Conditions = []virtv1.VirtualMachineInstanceReplicaSetCondition{
				{Type: virtv1.VirtualMachineInstanceReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Message: "over quota"},
			}
		}, recovery.Down, "over quota"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRestart(tc.guest)
			tc.given(r)
			guest := recovery.Of(r.Snapshot, r.move)
			assert.Equal(t, tc.stage, guest.Stage)
			assert.Equal(t, tc.why, guest.Why)
		})
	}
}

func TestAPlainPodThatCannotBeCreatedIsRefused(t *testing.T) {
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: x.Namespace, Name: x.Name}}
	set.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Message: "over quota"}}
	move := state.Move{Subject: corev1.ObjectReference{Kind: names.KindReplicaSet, Namespace: x.Namespace, Name: x.Name}}
	guest := recovery.Of(fixture.Site(set), move)
	assert.True(t, guest.Refused)
	assert.Equal(t, "over quota", guest.Why)
}

func TestASiblingThatIsBeingDeletedIsMissing(t *testing.T) {
	web := fixture.VMIRS("x").Replicas(2)
	r, sibling := newRestart(web), web.Away("c").VMI
	r.Add(sibling)
	assert.Empty(t, recovery.Shortfall(r.Snapshot, r.WorkloadOf(r.old)))

	sibling.DeletionTimestamp = new(metav1.NewTime(fixture.Noon))
	r.Add(sibling)
	assert.Equal(t, "its replica set has only 1 of 2 replicas", recovery.Shortfall(r.Snapshot, r.WorkloadOf(r.old)))
}

func TestOnlyVMsOfOnePoolAreSiblings(t *testing.T) {
	r := newRestart(fixture.VM("x"))
	down := fixture.VM("down").Object().(*virtv1.VirtualMachine)
	down.Status.Conditions = []virtv1.VirtualMachineCondition{{Type: virtv1.VirtualMachineReady, Status: corev1.ConditionFalse}}
	r.Add(down)
	assert.Empty(t, recovery.Shortfall(r.Snapshot, r.WorkloadOf(r.old)))

	for _, vm := range r.VMs {
		fixture.JoinPool(vm)
	}
	assert.Equal(t, "its sibling down is not Ready", recovery.Shortfall(r.Snapshot, r.WorkloadOf(r.old)))
}
