package cooldown_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

type migrations = []*virtv1.VirtualMachineInstanceMigration

func migrated(hoursAgo ...int) (all migrations) {
	for _, hours := range hoursAgo {
		all = append(all, fixture.Migrated(fmt.Sprint(hours), "db", fixture.Noon.Add(-time.Duration(hours)*time.Hour)))
	}
	return all
}

func withState(s virtv1.VirtualMachineInstanceMigrationState) *virtv1.VirtualMachineInstance {
	return &virtv1.VirtualMachineInstance{Status: virtv1.VirtualMachineInstanceStatus{MigrationState: &s}}
}

func TestRest(t *testing.T) {
	noon, hourAgo := fixture.Noon.Unix(), metav1.NewTime(fixture.Noon.Add(-time.Hour))
	ours := migrated(0)
	ours[0].Labels = map[string]string{names.ManagedBy: names.ManagedByUs}
	failed := migrated(0, 1)
	failed[0].Status.Phase = virtv1.MigrationFailed
	for name, tc := range map[string]struct {
		past cooldown.Past
		want time.Duration
	}{
		"never moved":                 {cooldown.Past{}, 0},
		"once":                        {cooldown.Past{Migrations: migrated(0)}, 15 * time.Minute},
		"three times":                 {cooldown.Past{Migrations: migrated(0, 1, 2)}, time.Hour},
		"once within the window":      {cooldown.Past{Migrations: migrated(0, 49, 50)}, 15 * time.Minute},
		"up to the cap":               {cooldown.Past{Migrations: migrated(0, 1, 2, 3, 4, 5, 6)}, 6 * time.Hour},
		"a failure starts it":         {cooldown.Past{Migrations: failed}, 15 * time.Minute},
		"a slow migration":            {cooldown.Past{VMI: withState(virtv1.VirtualMachineInstanceMigrationState{StartTimestamp: &hourAgo, EndTimestamp: &metav1.Time{Time: fixture.Noon}})}, time.Hour},
		"a cancel does not":           {cooldown.Past{VMI: withState(virtv1.VirtualMachineInstanceMigrationState{StartTimestamp: &hourAgo, EndTimestamp: &metav1.Time{Time: fixture.Noon}, Failed: true, AbortRequested: true})}, 0},
		"nor does a stall":            {cooldown.Past{VMI: withState(virtv1.VirtualMachineInstanceMigrationState{EndTimestamp: &metav1.Time{Time: fixture.Noon}, Failed: true})}, 0},
		"nor a time in the future":    {cooldown.Past{Migrations: migrated(-9)}, 0},
		"restarts count":              {cooldown.Past{History: state.History{Ends: []int64{noon - 60, noon}}}, 30 * time.Minute},
		"ours counts once":            {cooldown.Past{Migrations: ours, History: state.History{Ends: []int64{noon}}}, 15 * time.Minute},
		"a stock strategy's restart":  {cooldown.Past{Created: fixture.Noon, History: state.History{Cleared: noon - 30}}, 15 * time.Minute},
		"a clearance that was unused": {cooldown.Past{Created: fixture.Yesterday, History: state.History{Cleared: noon}}, 0},
		"a sibling got home":          {cooldown.Past{Replica: true, Created: fixture.Yesterday, History: state.History{Ends: []int64{noon}, Began: noon}}, 0},
		"a sibling failed":            {cooldown.Past{Replica: true, Created: fixture.Yesterday, History: state.History{Ends: []int64{noon}, Began: noon, Failed: true}}, 15 * time.Minute},
	} {
		rest := tc.past.Rest(config.Defaults().Backoff, fixture.Noon)
		assert.Equal(t, tc.want, rest.Length, name)
		assert.Equal(t, tc.want, max(0, rest.Until.Sub(fixture.Noon)), name)
	}
}

func TestMigrating(t *testing.T) {
	now := metav1.NewTime(fixture.Noon)
	for want, past := range map[string]cooldown.Past{
		"migration queued has not finished": {Migrations: migrations{fixture.Migration("queued", "db")}},
		"a migration is under way":          {VMI: withState(virtv1.VirtualMachineInstanceMigrationState{StartTimestamp: &now})},
		"KubeVirt is evacuating it from b":  {VMI: &virtv1.VirtualMachineInstance{Status: virtv1.VirtualMachineInstanceStatus{EvacuationNodeName: "b"}}},
		"":                                  {Migrations: migrated(0), VMI: withState(virtv1.VirtualMachineInstanceMigrationState{StartTimestamp: &now, EndTimestamp: &now})},
	} {
		assert.Equal(t, want, past.Migrating())
	}
}
