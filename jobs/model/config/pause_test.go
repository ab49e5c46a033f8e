package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/test/fixture"
)

func TestAPauseEndsInTheModeThatItInterrupted(t *testing.T) {
	for before, after := range map[string]config.Mode{"": config.Active, "active": config.Active, "REPORT": config.Report, "paused": config.Active} {
		cm := fixture.Config(config.KeyMode, before, "typo", "x")
		config.StartPause(cm)
		config.StartPause(cm)
		assert.Equal(t, "paused", cm.Data[config.KeyMode])
		assert.Equal(t, after, config.EndPause(cm), before)
		assert.Equal(t, after, config.EndPause(cm), "a resume with no pause changes nothing")
		assert.Equal(t, string(after), cm.Data[config.KeyMode])
		assert.Empty(t, cm.Annotations)
	}
	mistyped := fixture.Config(config.KeyMode, "reprot")
	config.StartPause(mistyped)
	assert.Equal(t, config.Report, config.EndPause(mistyped))
}
