package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// underWay adds a migration that has been in a phase for an hour, with a target pod on a.
func underWay(phase virtv1.VirtualMachineInstanceMigrationPhase) func(scene) {
	return func(s scene) {
		m := fixture.Migration("m", "x")
		m.UID, m.CreationTimestamp, m.Status.Phase = "m", metav1.NewTime(fixture.Noon.Add(-time.Hour)), phase
		target := s.pod.DeepCopy()
		target.Name, target.Spec.NodeName, target.Labels[virtv1.MigrationJobLabel] = "target", "a", "m"
		s.Add(m, target)
	}
}

func TestWhatKeepsAMigrationFromStartingOrEnding(t *testing.T) {
	hotplugged := vm().Claim("disk").With(func(s *spec) { s.Volumes[1].PersistentVolumeClaim.Hotpluggable = true })
	skips{
		"a long copy":            {vm(), underWay(virtv1.MigrationRunning), plan.Migrating, "has not finished"},
		"its target has died":    {vm(), both(underWay(virtv1.MigrationRunning), func(s scene) { s.a.Status.Conditions = nil }), plan.MigrationStuck, "its target a is down"},
		"a stall":                {vm(), underWay(virtv1.MigrationPreparingTarget), plan.MigrationStuck, "stalled in PreparingTarget"},
		"a hotplug pod":          {hotplugged, underWay(virtv1.MigrationPending), plan.MigrationStuck, "hotplugged volumes"},
		"a second launcher":      {vm(), underWay(virtv1.MigrationFailed), plan.Busy, "target on a"},
		"a full quota":           {vm(), quota("5Gi"), plan.MigrationRefused, "ResourceQuota team"},
		"a full quota of limits": {vm(), quotaOf(corev1.ResourceLimitsMemory, "4Gi", "3Gi"), plan.MigrationRefused, "limits.memory"},
		"its source's handler is down": {vm(), func(s scene) {
			handler := fixture.Pod("handler", "b", "1Mi")
			handler.Labels[virtv1.AppLabel] = snapshot.VirtHandler
			s.Add(handler, &virtv1.KubeVirt{})
		}, plan.Busy, "virt-handler on node b"},
	}.run(t)
	moving{
		"the quota has room":         {guest: vm(), given: quota("7Gi"), want: state.Migrate},
		"Harvester raises the quota": {guest: vm(), given: both(quota("5Gi"), func(s scene) { s.Add(fixture.InScope("harvester-system")) }), want: state.Migrate},
	}.run(t)
}
