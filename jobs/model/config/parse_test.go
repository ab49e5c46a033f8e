package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
)

func parse(t *testing.T, pairs ...string) config.Settings {
	t.Helper()
	s, err := config.Parse(fixture.Config(pairs...))
	require.NoError(t, err)
	return s
}

func TestDefaults(t *testing.T) {
	s := parse(t, "mode", " \n", "settleTime", "")
	assert.Equal(t, "* * * * *", s.Schedule.Text)
	s.Schedule = config.Cron{}
	assert.Equal(t, config.Settings{
		TimeZone: time.UTC, Method: config.Migrate, Mode: config.Active,
		SettleTime: 2 * time.Minute, PollInterval: 15 * time.Second, ReadyTimeout: 30 * time.Minute, RetryFor: 24 * time.Hour,
		MaxParallel: 2, MoveTimeout: 15 * time.Minute, BetterHomeWait: time.Hour, MakeRoom: true, FlapLimit: 3, FlapWindow: time.Hour,
		Backoff: config.Backoff{Base: 15 * time.Minute, Max: 6 * time.Hour, Window: 48 * time.Hour},
	}, s)
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	s := parse(t, config.KeyEvents, " Boot , ready,", "mode", "Report\n", "includePods", "Yes", "allowDegradedVolumes", "\ufeffon\r\n",
		"retryFor", "1d", "settleTime", "1d 2h", "moveTimeout", "1.5 H", "schedule", "@Hourly", "namespaces", "Edge,\napps, edge", "maxParallel", " 7 ")
	assert.Equal(t, []config.Event{config.Boot, config.Ready}, s.Events)
	assert.Equal(t, config.Report, s.Mode)
	assert.True(t, s.IncludePods)
	assert.True(t, s.AllowDegradedVolumes)
	assert.Equal(t, []time.Duration{24 * time.Hour, 26 * time.Hour, 90 * time.Minute}, []time.Duration{s.RetryFor, s.SettleTime, s.MoveTimeout})
	assert.Equal(t, fixture.Noon.Add(time.Hour), s.NextTick(fixture.Noon.Add(time.Minute)))
	assert.Equal(t, config.Scope{"apps", "edge"}, s.Namespaces)
	assert.Equal(t, 7, s.MaxParallel)
}

func TestBadValuesNameKeyValueAndCause(t *testing.T) {
	for _, tc := range []struct{ key, value, cause string }{
		{config.KeyEvents, "reboot", `"reboot" is not one of`},
		{config.KeyEvents, "boot;ready", "is not one of"},
		{"schedule", "0 0 30 2 *", "never fires"},
		{"schedule", "0 */5 * * * *", "has 6 fields"},
		{"schedule", "CRON_TZ=UTC * * * * *", "put that in timeZone"},
		{"schedule", "61 * * * *", "not a cron expression"},
		{"window", "@every 1h", "no fixed start"},
		{"settleTime", "5", "has no unit"},
		{"settleTime", "-1s", "must be from"},
		{"settleTime", "1d-1h", "not a duration"},
		{"retryFor", "99999999999999999999d", "must be from"},
		{"retryFor", "1 week", "not a duration"},
		{"pollInterval", "0", "must be from"},
		{"timeZone", "Europe/Atlantis", "unknown time zone"},
		{"timeZone", "Local", "unknown time zone"},
		{"maxParallel", "0", "from 1 to 100"},
		{"method", "never", "is not one of"},
		{"includePods", "maybe", "neither true nor false"},
		{"namespaces", "team-*", "the only pattern"},
		{"setleTime", "1m", `the nearest is "settleTime"`},
		{"events", "boot", `the nearest is "kubernetes.vmi.deschedule.events"`},
		{"policy.yaml", "kind: Pod", "must have apiVersion"},
		{"policy.yaml", "a: [", "not valid YAML"},
	} {
		t.Run(tc.key+"="+tc.value, func(t *testing.T) {
			_, err := config.Parse(fixture.Config(tc.key, tc.value))
			for _, part := range []string{tc.key, tc.value, tc.cause, "a right value"} {
				assert.ErrorContains(t, err, part)
			}
		})
	}
}

func TestFaultsThatSpanKeys(t *testing.T) {
	for cause, cm := range map[string]*corev1.ConfigMap{
		"must be set with window ":          fixture.Config("window", "0 22 * * *"),
		"must be set with windowDuration":   fixture.Config("windowDuration", "6h"),
		"is shorter than migrationCooldown": fixture.Config("migrationCooldown", "7h"),
		"is longer than 64 KiB":             fixture.Config("namespaces", strings.Repeat("a,", 40_000)),
		"is under binaryData":               {BinaryData: map[string][]byte{"mode": {0xff, 0xfe}}},
	} {
		_, err := config.Parse(cm)
		assert.ErrorContains(t, err, cause)
	}
}

func TestWindowFollowsTheLocalClock(t *testing.T) {
	s := parse(t, "window", "0 22 * * *", "windowDuration", "6h", "timeZone", "Europe/Berlin")
	// The clocks go forward in the night to 31 March 2030.
	for instant, open := range map[string]bool{
		"2030-03-30T21:59:59+01:00": false, "2030-03-30T22:00:00+01:00": true,
		"2030-03-31T04:59:59+02:00": true, "2030-03-31T05:00:00+02:00": false,
		"2030-03-31T21:59:59+02:00": false, "2030-03-31T22:00:00+02:00": true,
	} {
		at, err := time.Parse(time.RFC3339, instant)
		require.NoError(t, err)
		assert.Equal(t, open, s.InWindow(at.UTC()), instant)
	}
}

func TestAWindowInTheSkippedHourStillOpens(t *testing.T) {
	s := parse(t, "window", "30 2 * * 0", "windowDuration", "2h", "timeZone", "Europe/Berlin")
	saturday := time.Date(2030, time.March, 30, 12, 0, 0, 0, time.UTC)
	assert.Equal(t, "2030-03-31T03:30:00+02:00", s.NextWindow(saturday).Format(time.RFC3339))
	assert.True(t, s.InWindow(time.Date(2030, time.March, 31, 2, 0, 0, 0, time.UTC)))
}

func TestScope(t *testing.T) {
	for _, tc := range []struct {
		setting, namespace, label string
		want                      bool
	}{
		{"", "apps", "", false}, {"", "apps", "true", true}, {"apps", "apps", "", true}, {"app", "apps", "", false},
		{"apps", "apps", "false", false}, {"*", "apps", "flase", false}, {"*", "apps", "", true},
		{"*", "kube-system", "", false}, {"*", "longhorn-system", "", false}, {"*", "own", "", false},
		{"*", "harvester-system", "", false}, {"*", "cattle-fleet-system", "", false}, {"*", "openshift-cnv", "", false}, {"*,kube-x", "kube-x", "", true},
	} {
		namespace := &metav1.ObjectMeta{Name: tc.namespace}
		if tc.label != "" {
			metav1.SetMetaDataLabel(namespace, names.Enabled, tc.label)
		}
		assert.Equal(t, tc.want, parse(t, "namespaces", tc.setting).Namespaces.Covers(namespace, "own"), "%+v", tc)
	}
}

func TestPolicyListsItsStockStrategies(t *testing.T) {
	assert.Empty(t, parse(t, config.KeyPolicy, config.BuiltinPolicy).Policy.StockStrategies)
	mixed := strings.Replace(config.BuiltinPolicy, "[KubevirtFailback]", "[KubevirtFailback, PodLifeTime]", 1)
	assert.Equal(t, []string{"PodLifeTime"}, parse(t, config.KeyPolicy, mixed).Policy.StockStrategies)
}

func FuzzParse(f *testing.F) {
	f.Add("schedule", "*/5 1-3 * JAN ?")
	f.Add("retryFor", "1.5d 3h")
	f.Add("timeZone", "Asia/Kolkata")
	f.Add(config.KeyPolicy, config.BuiltinPolicy)
	f.Add("new\nline", "a\nb")
	f.Fuzz(func(t *testing.T, key, value string) {
		s, err := config.Parse(fixture.Config(key, value))
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		assert.True(t, s.NextTick(fixture.Noon).After(fixture.Noon))
		assert.Positive(t, min(s.PollInterval, s.MoveTimeout, s.RetryFor, s.Backoff.Base))
	})
}
