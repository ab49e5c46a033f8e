package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

func migrates(name string) *fixture.Guest {
	return fixture.VM(name).Eviction(virtv1.EvictionStrategyLiveMigrate)
}

func shutsDown(name string) *fixture.Guest {
	return fixture.VM(name).Eviction(virtv1.EvictionStrategyNone)
}

func budgetOver(namespace string, status policyv1.PodDisruptionBudgetStatus) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "all"}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: status,
	}
}

func replicaOn(node string) *snapshot.LonghornReplica {
	replica := &snapshot.LonghornReplica{ObjectMeta: metav1.ObjectMeta{Name: "replica-" + node}}
	replica.Spec.NodeID, replica.Spec.VolumeName, replica.Spec.HealthyAt = node, "data", "yesterday"
	return replica
}

func TestTheForecastOfADrain(t *testing.T) {
	onlyA := func(s scene) { delete(s.Nodes, "c") }
	guarded := func(s scene) {
		s.Add(fixture.InstanceManager("b"), budgetOver(snapshot.LonghornNamespace, policyv1.PodDisruptionBudgetStatus{}), replicaOn("b"))
	}
	secondPod := func(s scene, node string) *corev1.Pod {
		pod := s.pod.DeepCopy()
		pod.Name, pod.Spec.NodeName = "second", node
		return pod
	}
	for name, c := range map[string]struct {
		guest *fixture.Guest
		given func(scene)
		// want matches the rows, and then the warnings.
		want string
	}{
		"all is well":      {migrates("x"), func(scene) {}, `^migrate $`},
		"its node is down": {migrates("x"), func(s scene) { s.Nodes["b"].Status.Conditions = nil }, `^blocks its node is down`},
		"one hostname": {migrates("x"), func(s scene) {
			onlyA(s)
			s.a.Labels[hostname] = "b"
		}, `^no-room .*the same label`},
		"a quota has no room for its target": {migrates("x"), func(s scene) {
			one := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
			s.Add(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "team"},
				Spec: corev1.ResourceQuotaSpec{Hard: one}, Status: corev1.ResourceQuotaStatus{Used: one}})
		}, `^blocks a quota`},
		"a second launcher": {migrates("x"), func(s scene) { s.Add(secondPod(s, "c")) }, `^blocks it has a second launcher`},
		"its target holds its room": {migrates("x").Memory("40Gi"), func(s scene) {
			onlyA(s)
			m, target := fixture.Migration("evacuation", "x"), secondPod(s, "a")
			m.UID, m.Status.Phase, target.Labels[virtv1.MigrationJobLabel] = "m", virtv1.MigrationRunning, "m"
			s.Add(m, target)
		}, `^migrate migration evacuation is under way$`},
		"its next pod is refused": {shutsDown("x").With(func(s *spec) { s.PriorityClassName = "gone" }), func(s scene) {
			s.Parts.PriorityClasses.Status = snapshot.Read
		}, `^stops .*no PriorityClass gone`},
		"the first spends the budget": {shutsDown("x").RunStrategy(virtv1.RunStrategyManual), func(s scene) {
			s.Add(shutsDown("y").RunStrategy(virtv1.RunStrategyManual).Away("b").Objects()...)
			s.Add(budgetOver(fixture.Namespace, policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}))
		}, `^stops .*\nblocks disruption budget all`},
		"one that comes back gives it back": {shutsDown("x"), func(s scene) {
			s.Add(shutsDown("y").Away("b").Objects()...)
			s.Add(budgetOver(fixture.Namespace, policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}))
		}, `^restart \nrestart $`},
		"a paused guest passes a budget that is met": {shutsDown("x"), func(s scene) {
			s.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
			s.vmi.Status.Conditions = append(s.vmi.Status.Conditions, virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue})
			s.Add(budgetOver(fixture.Namespace, policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 2, DesiredHealthy: 2}))
		}, `^restart .*memory is lost`},
		"a restart loses a disk": {shutsDown("x").Disk("scratch", virtv1.VolumeSource{EmptyDisk: &virtv1.EmptyDiskSource{}}), func(scene) {}, `^restart it loses .*scratch`},
		"it outranks another": {migrates("x").Memory("30Gi"), func(s scene) {
			onlyA(s)
			s.pod.Spec.Priority = new(int32(10))
			s.Add(fixture.Pod("large", "a", "50Gi"), fixture.Pod("small", "a", "1Gi"))
		}, `^no-room .*may preempt apps/large on a$`},
		"one of two nodes cannot run it": {migrates("x").Claim("disk"), func(s scene) {
			claim, volume := fixture.Volume("disk", "csi", corev1.ReadWriteMany)
			s.Add(claim, volume, fixture.CSINode("a", "csi"))
		}, `^migrate \napps/x may hang on c`},
		"a small one may take its room": {migrates("x").Memory("30Gi"), func(s scene) {
			s.Add(migrates("y").Memory("8Gi").Away("b").Objects()...)
			s.Add(fixture.Pod("on-a", "a", "30Gi"), fixture.Pod("on-c", "c", "50Gi"))
		}, `^migrate \nmigrate \napps/x finds no room if other`},
		"so may a plain pod": {migrates("x").Memory("30Gi"), func(s scene) {
			onlyA(s)
			pod := fixture.Pod("plain", "b", "20Gi")
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}
			s.Add(pod, fixture.Pod("on-a", "a", "30Gi"))
		}, `^migrate \napps/x finds no room if other`},
		"two that hang hold a third": {migrates("x"), func(s scene) {
			s.Add(slices.Concat(migrates("y").Memory("70Gi").Away("b").Objects(), migrates("z").Memory("70Gi").Away("b").Objects())...)
		}, `2 migrations that cannot start`},
		"another VM is arriving": {migrates("x"), func(s scene) {
			m, other := fixture.Migration("inbound", "y"), migrates("y").Away("c")
			target := other.Pod.DeepCopy()
			m.UID, target.Name, target.Spec.NodeName, target.Labels[virtv1.MigrationJobLabel] = "m", "target", "b", "m"
			s.Add(append(other.Objects(), m, target)...)
		}, `apps/y is migrating to the node`},
		"the last replica":    {migrates("x"), guarded, `^migrate \nthe drain will not end .*last healthy replica of Longhorn volume data$`},
		"one of two replicas": {migrates("x"), func(s scene) { guarded(s); s.Add(replicaOn("c")) }, `^migrate $`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(c.guest)
			c.given(s)
			rows, warnings := report.Forecast(s.Snapshot, fixture.Noon.Add(time.Second), "b", nil)
			var got []string
			for _, row := range rows {
				got = append(got, string(row.Outcome)+" "+row.Message)
				assert.Equal(t, row.Outcome == plan.Migrates, row.Remedy == "", "every other outcome has a remedy")
			}
			assert.Regexp(t, c.want, strings.Join(append(got, warnings...), "\n"))
		})
	}
}
