package report_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// tears are what a snapshot shows when the cluster changed between two of its reads.
var tears = map[string]func(*snapshot.Snapshot){
	"no owner":    func(s *snapshot.Snapshot) { clear(s.VMs); clear(s.VMIRSs) },
	"no VMI":      func(s *snapshot.Snapshot) { clear(s.VMIs) },
	"no pod":      func(s *snapshot.Snapshot) { clear(s.Pods) },
	"no claim":    func(s *snapshot.Snapshot) { clear(s.Claims) },
	"no volume":   func(s *snapshot.Snapshot) { clear(s.Volumes) },
	"no home":     func(s *snapshot.Snapshot) { delete(s.Nodes, "a") },
	"no node":     func(s *snapshot.Snapshot) { delete(s.Nodes, "b") },
	"a migration": func(s *snapshot.Snapshot) { s.Add(fixture.Migration("m", "x")) },
	"an unbound pod": func(s *snapshot.Snapshot) {
		for _, pod := range s.Pods {
			pod.Spec.NodeName = ""
		}
	},
	"a VMI that is being scheduled": func(s *snapshot.Snapshot) {
		for _, vmi := range s.VMIs {
			vmi.Status.Phase, vmi.Status.NodeName = virtv1.Scheduling, ""
		}
	},
}

func TestATornSnapshotCrashesNoDecision(t *testing.T) {
	guests := []*fixture.Guest{fixture.VM("x"), fixture.VM("x").Home(), fixture.VM("x").Home().Restartable(), fixture.VMIRS("x").Restartable(), fixture.VMI("x").Home()}
	names := slices.Sorted(maps.Keys(tears))
	for i, guest := range guests {
		guest.Claim("disk")
		for j, one := range names {
			for _, other := range names[j:] {
				running := guest.Away("b")
				claim, volume := fixture.Volume("disk", snapshot.LonghornDriver, corev1.ReadWriteMany)
				s := fixture.Site(append(running.Objects(), []metav1.Object{claim, volume, fixture.CSINode("a", snapshot.LonghornDriver)}...)...)
				fixture.Remember(s, running, "a")
				s.Nodes["b"].Spec.Unschedulable = true
				tears[one](s)
				tears[other](s)
				require.NotPanics(t, func() { decideEverything(s, snapshot.NameOf(running.VMI)) }, fmt.Sprint("guest ", i, ": ", one, ", ", other))
			}
		}
	}
}

func decideEverything(s *snapshot.Snapshot, vmi snapshot.Name) {
	s.Placements = home.Placements(s)
	survey := report.TakeSurvey(s, fixture.Noon)
	survey.Count(&state.Counts{})
	plan.Unfit(s, fixture.Noon, survey.Away)
	plan.Eviction(s, fixture.Noon, vmi)
	report.StatusOf(s, fixture.Noon).OfNode("a").About(s, fixture.Namespace, s.Placements, true)
	report.OutlookOf(s, report.Awaited{}, fixture.Noon, fixture.Noon)
	report.Prospects(s, func(*home.Workload) bool { return true })
	for node := range s.Nodes {
		report.Forecast(s, fixture.Noon, node, nil)
		plan.Make(s, fixture.Noon, plan.Options{Request: state.Request{Evacuate: node, AllowRestart: true}})
	}
}
