package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/test/fixture"
)

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	require.NoError(t, err)
	return string(text)
}

func TestTheDocsListEveryReason(t *testing.T) {
	for _, reason := range plan.Reasons() {
		row := "| `" + string(reason) + "` |"
		if reason.Final() {
			row = "| `" + string(reason) + "` (final) |"
		}
		assert.Contains(t, page(t, "reasons.md"), row)
	}
}

func TestTheDocumentedDefaultsAreTheRealOnes(t *testing.T) {
	table, _, _ := strings.Cut(page(t, "settings.md"), "\n## ")
	quoted, cm := regexp.MustCompile("`([^`]+)`"), fixture.Config()
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?) \\| (.*?) \\|").FindAllStringSubmatch(table, -1) {
		values := quoted.FindAllStringSubmatch(row[2], -1)
		for i, key := range quoted.FindAllStringSubmatch(row[1], -1) {
			if cm.Data[key[1]] = ""; i < len(values) {
				cm.Data[key[1]] = values[i][1]
			}
		}
	}
	assert.Len(t, cm.Data, 27)
	documented, err := config.Parse(cm)
	require.NoError(t, err)
	want := config.Defaults()
	assert.Equal(t, want.NextTick(fixture.Noon), documented.NextTick(fixture.Noon))
	documented.Schedule, documented.MoveTimeoutSet = want.Schedule, false
	assert.Equal(t, want, documented)
}
