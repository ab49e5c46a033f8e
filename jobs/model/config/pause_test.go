package config_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/test/fixture"
)

func TestAPauseEndsInTheModeThatItInterrupted(t *testing.T) {
	for before, after := range map[string]config.Mode{"": config.Active, "active": config.Active, "REPORT": config.Report, "paused": config.Active} {
		cm := fixture.Config(config.KeyMode, before, "typo", "x")
		config.StartPause(cm, config.Pause{})
		config.StartPause(cm, config.Pause{})
		assert.Equal(t, "paused", cm.Data[config.KeyMode])
		assert.Equal(t, after, config.EndPause(cm), before)
		assert.Equal(t, after, config.EndPause(cm), "a resume with no pause changes nothing")
		assert.Equal(t, string(after), cm.Data[config.KeyMode])
		assert.Empty(t, cm.Annotations)
	}
	mistyped := fixture.Config(config.KeyMode, "reprot")
	config.StartPause(mistyped, config.Pause{})
	assert.Equal(t, config.Report, config.EndPause(mistyped))
}

func TestAPauseForSomeTimeEndsByItself(t *testing.T) {
	cm, end := fixture.Config(config.KeyMode, "report"), fixture.Noon.Add(time.Hour)
	config.StartPause(cm, config.Pause{Until: end})
	config.EndPauseIfOver(cm, end.Add(-time.Second))
	assert.Equal(t, "paused", cm.Data[config.KeyMode])
	config.EndPauseIfOver(cm, end)
	assert.Equal(t, "report", cm.Data[config.KeyMode])

	config.StartPause(cm, config.Pause{Until: end})
	cm.Data[config.KeyMode] = "active"
	config.EndPauseIfOver(cm, fixture.Noon)
	cm.Data[config.KeyMode] = "paused"
	config.EndPauseIfOver(cm, end)
	assert.Equal(t, "paused", cm.Data[config.KeyMode], "an old note does not end a later pause by hand")
}

func TestAPauseNeverShortensAnother(t *testing.T) {
	brief := config.Pause{Until: fixture.Noon}
	byHand, open, longer := fixture.Config(config.KeyMode, "paused"), fixture.Config(), fixture.Config()
	config.StartPause(open, config.Pause{Reason: "the SAN is broken"})
	config.StartPause(longer, config.Pause{Until: fixture.Noon.Add(time.Hour)})
	for _, cm := range []*corev1.ConfigMap{byHand, open, longer} {
		assert.NotEqual(t, brief.Until, config.StartPause(cm, brief).Until)
		config.EndPauseIfOver(cm, fixture.Noon)
		assert.Equal(t, "paused", cm.Data[config.KeyMode])
	}
	assert.Equal(t, "the SAN is broken", config.StartPause(open, config.Pause{}).Reason)
	assert.Zero(t, config.StartPause(longer, config.Pause{}).Until, "it may lengthen one")
}
