package webhook

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestWhenBootWatchIsDue(t *testing.T) {
	noon, onePM := fixture.Noon, fixture.Noon.Add(time.Hour)
	settings := func(pairs ...string) *config.Settings {
		parsed, err := config.Parse(fixture.Config(pairs...))
		require.NoError(t, err)
		return &parsed
	}
	created := func(at time.Time) *batchv1.CronJob {
		return &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(at)}}
	}
	editedAtNoon := func(subresource string) *batchv1.CronJob {
		cronJob := created(fixture.Yesterday)
		cronJob.ManagedFields = []metav1.ManagedFieldsEntry{{Subresource: subresource, Time: new(metav1.NewTime(noon))}}
		return cronJob
	}
	hourly, old, ranAtNoon := settings("schedule", "0 * * * *"), created(fixture.Yesterday), created(fixture.Yesterday)
	ranAtNoon.Status.LastSuccessfulTime = new(metav1.NewTime(noon))
	atNoon, pendingAtNoon, atNine := &state.Summary{SucceededAt: noon}, &state.Summary{SucceededAt: noon, MayWait: true}, &state.Summary{SucceededAt: noon.Add(-3 * time.Hour)}

	for name, tc := range map[string]struct {
		settings *config.Settings
		state    *state.Summary
		cronJob  *batchv1.CronJob
		want     time.Time
	}{
		"at the next tick":                               {hourly, atNoon, old, onePM},
		"a success just before a tick counts for it":     {hourly, &state.Summary{SucceededAt: noon.Add(-20 * time.Second)}, old, onePM},
		"a wait on gates lasts a poll":                   {settings("pollInterval", "25m"), pendingAtNoon, old, noon.Add(27 * time.Minute)},
		"a wait on gates ends at readyTimeout":           {settings("pollInterval", "25m", "readyTimeout", "5m"), pendingAtNoon, old, noon.Add(7 * time.Minute)},
		"with no return pending there is no wait":        {settings("pollInterval", "25m"), atNoon, old, noon.Add(2 * time.Minute)},
		"a fresh install waits for its first tick":       {hourly, nil, created(noon), onePM},
		"so does an empty state":                         {hourly, &state.Summary{}, created(noon), onePM},
		"an old install that never succeeded is overdue": {hourly, nil, old, fixture.Yesterday.Add(time.Hour)},
		"a deleted state waits for the next tick":        {hourly, nil, ranAtNoon, onePM},
		"a stored success outranks the CronJob's":        {hourly, atNine, ranAtNoon, noon.Add(-2 * time.Hour)},
		"a new schedule has no past ticks":               {hourly, atNine, editedAtNoon(""), onePM},
		"a change of status excuses nothing":             {hourly, atNine, editedAtNoon("status"), noon.Add(-2 * time.Hour)},
		"a deleted CronJob misses the next tick":         {hourly, atNoon, nil, onePM},
		"never, with no CronJob and no state":            {hourly, nil, nil, time.Time{}},
		"never, with no good settings":                   {nil, atNoon, old, time.Time{}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, bootWatchDue(tc.settings, tc.state, tc.cronJob).UTC())
		})
	}
}
