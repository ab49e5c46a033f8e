package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/test/fixture"
)

func TestAWindowByTheWallClock(t *testing.T) {
	// 2030-03-30 is a Saturday, and Berlin's clocks go forward in the night after it.
	for window, want := range map[string]map[string]bool{
		"22:00-06:00":         {"03-30 21:59": false, "03-30 22:00": true, "03-31 05:59": true, "03-31 06:00": false},
		"Sat,Sun 01:00-05:00": {"03-29 02:00": false, "03-30 01:00": true, "03-31 04:59": true, "03-31 05:00": false},
		"fri 22:00 – 6:00":    {"03-29 05:00": false, "03-29 23:00": true, "03-30 05:00": true, "03-30 23:00": false},
		"Sat-Mon 00:00-24:00": {"03-29 23:59": false, "03-30 00:00": true, "04-01 23:59": true, "04-02 00:00": false},
	} {
		s := parse(t, "window", window, "timeZone", "Europe/Berlin")
		for local, inside := range want {
			at, err := time.ParseInLocation("2006-01-02 15:04", "2030-"+local, s.TimeZone)
			require.NoError(t, err)
			assert.Equal(t, inside, s.InWindow(at.UTC()), "%s at %s", window, local)
			assert.True(t, s.InWindow(s.NextWindow(at)), "%s after %s", window, local)
		}
	}
}

func TestABadWindowNamesTheCause(t *testing.T) {
	for window, cause := range map[string]string{
		"22:00": "not a range of times", "25:00-06:00": "no clock shows", "22:60-06:00": "no clock shows", "06:00-06:00": "00:00-24:00", "Sot 01:00-05:00": "not a weekday",
	} {
		_, err := config.Parse(fixture.Config("window", window))
		assert.ErrorContains(t, err, cause, window)
	}
	_, err := config.Parse(fixture.Config("window", "22:00-06:00", "windowDuration", "1h"))
	assert.ErrorContains(t, err, "must be removed")
}

func TestWhetherTheScheduleMeetsTheWindow(t *testing.T) {
	for schedule, meets := range map[string]bool{"* * * * *": true, "0 12 * * *": false, "0 3 * * 1": false, "0 3 1 * *": true} {
		assert.Equal(t, meets, parse(t, "schedule", schedule, "window", "Sat,Sun 01:00-05:00").ScheduleMeetsWindow(fixture.Noon), schedule)
	}
}

func TestAPolicyOfAliasesIsRefused(t *testing.T) {
	_, err := config.Parse(fixture.Config(config.KeyPolicy, config.BuiltinPolicy+"a: &a "+strings.Repeat("x", 50_000)+"\nb: ["+strings.Repeat("*a,", 20_000)+"]"))
	assert.ErrorContains(t, err, "aliases expand")
}

func FuzzWindow(f *testing.F) {
	f.Add("Sat,Sun 01:00-05:00")
	f.Add("mon-fri 22:00-06:00")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := config.Parse(fixture.Config("window", text)); err == nil && s.Window.Text != "" {
			assert.True(t, s.InWindow(s.NextWindow(fixture.Noon)))
		}
	})
}
