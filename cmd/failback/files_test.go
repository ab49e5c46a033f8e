package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/test/fixture"
)

func TestFilesAndFoldersAreReadTogether(t *testing.T) {
	site, err := os.ReadFile("testdata/site.yaml")
	require.NoError(t, err)
	half, dir := strings.Index(string(site), "---\napiVersion: kubevirt.io"), t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "vms"), 0o700))
	for name, text := range map[string][]byte{"nodes.yml": site[:half], "vms/all.YAML": site[half:], "notes.txt": []byte("not an object")} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	for _, files := range []string{"-f DIR/nodes.yml -f DIR/vms/all.YAML", "-f DIR -f DIR/vms", "-R -f DIR"} {
		code, out, errOut := invoke(t, "failback plan "+strings.ReplaceAll(files, "DIR", dir))
		require.Zero(t, code, errOut)
		assertGolden(t, "plan.txt", out)
	}
	_, out, _ := invoke(t, "failback plan -f "+dir)
	assert.NotContains(t, out, "db", "a folder within it is read only with -R")
}

func TestAnEmptyFileBesideOthersGetsAWarning(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "settings.yaml")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	code, _, errOut := invoke(t, "failback plan -f - -f "+empty)
	assert.Zero(t, code)
	assert.Contains(t, errOut, "warning: there is nothing in "+empty+";")
}

func TestDataOutputEscapesControlAndFormatCharacters(t *testing.T) {
	const note = "\u009b2J\u202e"
	node := fixture.Node("a", fixture.Yesterday)
	node.Labels["note"] = note
	var asJSON, asYAML, snapshotJSON, snapshotYAML strings.Builder
	require.NoError(t, errors.Join(render(&asJSON, outputJSON, note, nil), render(&asYAML, outputYAML, note, nil),
		dump.WriteJSON(&snapshotJSON, fixture.Site(node)), dump.WriteYAML(&snapshotYAML, fixture.Site(node))))
	for _, out := range []string{asJSON.String(), asYAML.String(), snapshotJSON.String(), snapshotYAML.String()} {
		assert.Regexp(t, `(?i)"\\(u00|x)9b2J\\u202e"`, out)
	}
}

type endless struct{}

func (endless) Read(into []byte) (int, error) { return len(into), nil }

func TestAPipeThatNeverEndsIsRefused(t *testing.T) {
	_, _, err := dump.ReadFiles([]string{"-"}, false, endless{})
	assert.ErrorIs(t, err, dump.ErrTooLarge)
}
