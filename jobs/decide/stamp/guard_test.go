package stamp_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestTheGuard(t *testing.T) {
	const allowed, cannotMigrate = "", "it cannot migrate (InterfaceNotLiveMigratable); restart it yourself"
	vm := func(strategy virtv1.EvictionStrategy) *fixture.Guest {
		return fixture.VM("db").Stamped().Eviction(strategy)
	}
	bridged := func() *fixture.Guest { return vm(virtv1.EvictionStrategyLiveMigrateIfPossible).Bridged() }
	inFlight := func(edit func(*state.Move)) func(*stamp.Eviction) {
		return func(e *stamp.Eviction) {
			e.InFlight = []state.Move{{Trip: state.Trip{Method: state.Restart}, UID: e.VMI.UID, Pod: e.Pod.Name}}
			edit(&e.InFlight[0])
		}
	}
	cases := map[string]struct {
		guest *fixture.Guest
		edit  func(*stamp.Eviction)
		want  string
	}{
		"LiveMigrate migrates":           {guest: vm(virtv1.EvictionStrategyLiveMigrate), want: allowed},
		"LiveMigrateIfPossible migrates": {guest: vm(virtv1.EvictionStrategyLiveMigrateIfPossible), want: allowed},
		"None shuts down":                {guest: vm(virtv1.EvictionStrategyNone), want: "its evictionStrategy is None; set that to LiveMigrateIfPossible"},
		"no strategy is None":            {guest: fixture.VM("db").Stamped(), want: "its evictionStrategy is None"},
		"External may shut down":         {guest: vm(virtv1.EvictionStrategyExternal), want: "its evictionStrategy is External"},
		"a guest that cannot migrate":    {guest: bridged(), want: cannotMigrate},
		"consent is for failback alone":  {guest: bridged().Restartable(), want: cannotMigrate},
		"a guest that has yet to boot": {bridged(), func(e *stamp.Eviction) {
			e.VMI.Status = virtv1.VirtualMachineInstanceStatus{Phase: virtv1.Scheduling}
		}, "it cannot migrate; "},

		"no stamp":                        {guest: fixture.VM("db").Bridged(), want: allowed},
		"the user's own stamp":            {guest: fixture.VM("db").Bridged().Annotate(names.Evict, "true"), want: allowed},
		"the marker only on the VMI":      {bridged(), func(e *stamp.Eviction) { e.Template = nil }, cannotMigrate},
		"the marker only on the template": {bridged(), func(e *stamp.Eviction) { delete(e.VMI.Annotations, names.Stamped) }, cannotMigrate},
		"a marker that outlived the stamp": {bridged(), func(e *stamp.Eviction) {
			e.Template.ObjectMeta.Annotations = nil
			delete(e.Pod.Annotations, names.Evict)
		}, allowed},

		"the pod has ended":         {bridged(), func(e *stamp.Eviction) { e.Pod.Status.Phase = corev1.PodSucceeded }, allowed},
		"the guest has ended":       {bridged(), func(e *stamp.Eviction) { e.VMI.Status.Phase = virtv1.Failed }, allowed},
		"the VMI is gone":           {bridged(), func(e *stamp.Eviction) { e.VMI = nil }, allowed},
		"the pod of an earlier VMI": {bridged(), func(e *stamp.Eviction) { e.VMI.UID = "later" }, allowed},

		"a stored restart":         {bridged(), inFlight(func(*state.Move) {}), allowed},
		"a restart of another pod": {bridged(), inFlight(func(m *state.Move) { m.Pod = "other" }), cannotMigrate},
		"a restart of another VMI": {bridged(), inFlight(func(m *state.Move) { m.UID = "other" }), cannotMigrate},
		"a restart by request":     {bridged(), inFlight(func(m *state.Move) { m.ByRequest = true }), cannotMigrate},
		"a stored migration":       {bridged(), inFlight(func(m *state.Move) { m.Method = state.Migrate }), cannotMigrate},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			running := tc.guest.RunningOn("b", time.Time{})
			eviction := stamp.Eviction{Pod: running.Pod, VMI: running.VMI, Template: &tc.guest.Template}
			if tc.edit != nil {
				tc.edit(&eviction)
			}
			if tc.want == allowed {
				assert.Empty(t, eviction.Refusal())
			} else {
				assert.Contains(t, eviction.Refusal(), tc.want)
			}
		})
	}
}
