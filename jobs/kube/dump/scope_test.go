package dump_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/test/fixture"
)

func TestANamespaceInTheSettingsThatMatchesNoneGetsAWarning(t *testing.T) {
	warningsOf := func(text string) string {
		_, warnings, err := dump.Read(strings.NewReader(text))
		require.NoError(t, err)
		return strings.Join(warnings, "\n")
	}
	s := site()
	s.Add(fixture.Config("namespaces", "*,apps,egde"))
	asYAML, _ := written(t, s)
	assert.Contains(t, warningsOf(asYAML), "namespaces names egde, but")
	clear(s.Namespaces)
	asYAML, _ = written(t, s)
	assert.NotContains(t, warningsOf(asYAML), "egde", "a file with no Namespace objects cannot tell")
}
