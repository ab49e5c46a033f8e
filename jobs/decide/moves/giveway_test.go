package moves_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestAMigrationThatIsNotCopyingGivesWay(t *testing.T) {
	drain := func(d *driver, _ *virtv1.VirtualMachineInstanceMigration) {
		d.s.VMIs[name("p")].Status.EvacuationNodeName = "b"
	}
	for says, change := range map[string]func(*driver, *virtv1.VirtualMachineInstanceMigration){
		"cordoned":           func(d *driver, _ *virtv1.VirtualMachineInstanceMigration) { d.s.Nodes["a"].Spec.Unschedulable = true },
		"b is being drained": drain,
		"is being drained": func(d *driver, _ *virtv1.VirtualMachineInstanceMigration) {
			d.s.VMIs[name("p")].Spec.EvictionStrategy = new(virtv1.EvictionStrategyLiveMigrate)
			d.s.Nodes["b"].Spec.Taints = []corev1.Taint{{Key: "kubevirt.io/drain", Effect: corev1.TaintEffectNoSchedule}}
		},
		"a quota of namespace apps": func(_ *driver, m *virtv1.VirtualMachineInstanceMigration) {
			m.Status.Conditions = []virtv1.VirtualMachineInstanceMigrationCondition{{Type: virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota, Status: corev1.ConditionTrue}}
		},
		"cannot be scheduled: no room": func(d *driver, m *virtv1.VirtualMachineInstanceMigration) {
			target := fixture.Pod("target", "", "1Gi")
			target.Labels = labels.Set{virtv1.AppLabel: snapshot.VirtLauncher, virtv1.MigrationJobLabel: string(m.UID)}
			target.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no room"}}
			d.s.Add(target)
		},
	} {
		t.Run(says, func(t *testing.T) {
			d, m := migrating(t, virtv1.MigrationRunning)
			change(d, m)
			d.workFor(2)
			require.Empty(t, d.cancelled, "a copy is left alone")

			d, m = migrating(t, virtv1.MigrationScheduling)
			change(d, m)
			d.work(time.Second)
			d.work(6 * time.Second)
			d.work(time.Second)
			first := d.s.State.Runs[0].Outcomes[0]
			assert.Equal(t, state.Cancelled, first.Result)
			assert.Contains(t, first.Message, says)
			assert.Empty(t, d.s.State.Counts.Moves)
			assert.NotContains(t, d.reasons(), "CoolingDown")
		})
	}
}

func TestAManualVMThatCrashesHaltsAllRestarts(t *testing.T) {
	manual := func(name string) *fixture.Guest { return restartable(name).RunStrategy(virtv1.RunStrategyManual) }
	for _, wasReady := range []bool{false, true} {
		d := newDriver(t, manual("p"), manual("q"))
		d.work(0)
		d.s.VMs[name("p")].Status.StateChangeRequests = nil
		vmi := d.starts(manual("p"))
		if wasReady {
			d.work(time.Second)
			d.work(time.Minute)
		}
		vmi.Status.Phase = virtv1.Failed
		d.work(time.Second)
		d.work(time.Second)
		assert.Len(t, d.requested, 1)
		assert.Contains(t, d.reasons(), "RestartsHalted=1")

		delete(d.s.VMIs, name("p"))
		assert.NotContains(t, d.reasons(), "RestartsHalted", "its owner has given it up")
	}
}
