package kubevirtmigrationaware

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/model/config"
)

func decode(t *testing.T, text string) *args {
	t.Helper()
	a := &args{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), a))
	return a
}

func TestArguments(t *testing.T) {
	a := decode(t, "{migrationCooldown: 1m, maxMigrationCooldown: 0s, migrationHistoryWindow: 1h, requireSoftTainterImprovementTarget: true}")
	assert.NoError(t, validate(a))
	assert.Equal(t, config.Backoff{Base: time.Minute, Max: 6 * time.Hour, Window: time.Hour}, a.backoff())
	assert.Equal(t, config.Defaults().Backoff, argsOf(nil).backoff())
	assert.ErrorContains(t, validate(decode(t, "migrationHistoryWindow: -1s")), "negative")
	assert.ErrorContains(t, validate(decode(t, "{migrationCooldown: 2h, maxMigrationCooldown: 1h}")), "raise it")
}
