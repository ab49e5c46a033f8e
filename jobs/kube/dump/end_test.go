package dump_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

func readAll(files ...string) (*snapshot.Snapshot, error) {
	r := dump.NewReader()
	for _, file := range files {
		if err := r.Add(strings.NewReader(file)); err != nil {
			return nil, err
		}
	}
	s, _, err := r.Snapshot()
	return s, err
}

func TestASnapshotThatIsCutAtAnyByteIsRefused(t *testing.T) {
	s := snapshot.NewComplete("failback-system")
	s.Add(fixture.Config("namespaces", "apps"), fixture.Node("a", fixture.Yesterday))
	asYAML, asJSON := written(t, s)
	for _, whole := range []string{strings.TrimSpace(asYAML), strings.TrimSpace(asJSON)} {
		for size := range len(whole) {
			_, err := readAll(whole[:size])
			require.ErrorContains(t, err, "cut short", whole[:size])
		}
		_, err := readAll(whole)
		require.NoError(t, err)
	}
}

func TestASnapshotMayBeEditedAndSplit(t *testing.T) {
	const extra = "{apiVersion: v1, kind: Node, metadata: {name: extra}}\n"
	whole, _ := written(t, site())
	documents := strings.Split(whole, "---\n")
	cut := strings.Join(documents[:len(documents)-1], "---\n")
	reversed := slices.Clone(documents)
	slices.Reverse(reversed)
	for name, files := range map[string][]string{
		"an object after the end": {whole + "---\n" + extra},
		"another file":            {whole, extra},
		"an object less":          {strings.Join(slices.Delete(slices.Clone(documents), 3, 4), "---\n"), extra},
		"a file for each object":  append(reversed, extra),
		"the remedy":              {cut, extra, "{apiVersion: vmfailback.io/v2, kind: EndOfSnapshot}"},
		"release 2's format":      {strings.Replace(cut, "vmfailback.io/v2", "vmfailback.io/v1", 1), extra},
	} {
		s, err := readAll(files...)
		require.NoError(t, err, name)
		assert.Contains(t, s.Nodes, "extra", name)
	}
	for _, files := range [][]string{{cut, extra}, {whole, cut}, {cut + "---\n" + whole}} {
		_, err := readAll(files...)
		assert.ErrorContains(t, err, "{apiVersion: vmfailback.io/v2, kind: EndOfSnapshot}")
	}
	_, err := readAll(strings.Replace(whole, "kind: Pod", "kind: [", 1))
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "cut short")
}
