package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/test/fixture"
)

func TestWeekdaySevenIsSunday(t *testing.T) {
	for typed, want := range map[string]string{
		"7": "0", "07": "0", "6,7": "6,0", "5-7": "5,6,0", "FRI-7": "5,6,0", "Sat-Sun": "6,0", "7-2": "0,1,2", "7-7": "0", "0-7": "0,1,2,3,4,5,6,0",
		"1-7/2": "1,3,5,0", "2-7/2": "2,4,6", "7/2": "0", "*/7": "*/7", "1/2": "1/2", "1-5": "1-5", "sun-sun": "sun-sun",
	} {
		s := parse(t, "schedule", "7 7 7 7 "+typed, "window", "0 7 * * "+typed, "windowDuration", "1h")
		assert.Equal(t, "7 7 7 7 "+want, s.Schedule.Text)
		assert.Equal(t, "0 7 * * "+want, s.Window.Text)
	}
	for _, typed := range []string{"8", "17", "5-8", "8-7", "1-7/0", "x-7", "7-"} {
		_, err := config.Parse(fixture.Config("schedule", "0 0 * * "+typed))
		assert.ErrorContains(t, err, "not a cron expression", typed)
	}
}
