package dump_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/kube/dump"
)

// padded returns the site as a JSON List, with enough objects of no interest to make it too large to parse whole.
func padded(tb testing.TB) string {
	tb.Helper()
	_, asJSON := written(tb, site())
	filler := `{"apiVersion":"v1","kind":"Secret","data":{"script":"` + strings.Repeat("- a && b *\\n", 10_000) + `"}},` + "\n"
	return strings.Replace(asJSON, "\n", "\n"+strings.Repeat(filler, 90), 1)
}

func TestALargeListIsReadItemByItem(t *testing.T) {
	asJSON := padded(t)
	converted, err := yaml.JSONToYAML([]byte(asJSON))
	require.NoError(t, err)
	asYAML := string(converted)
	head, items, _ := strings.Cut(strings.TrimSuffix(asYAML, "\nkind: List\n"), "items:\n")
	for name, text := range map[string]string{
		"JSON": asJSON, "YAML": asYAML, "an array": asJSON[strings.Index(asJSON, "[") : len(asJSON)-2],
		"indented YAML, and a document after it": "kind: List\n" + head + "items:\n\n  " + strings.ReplaceAll(items, "\n", "\r\n  ") + "\n---\n{apiVersion: v1, kind: Secret}\n",
	} {
		require.Greater(t, len(text), 8<<20, name)
		s, _, err := dump.Read(strings.NewReader(text))
		require.NoError(t, err, name)
		assert.JSONEq(t, planText(t, site()), planText(t, s), name)
	}
	for cause, text := range map[string]string{
		"not valid JSON": asJSON[:len(asJSON)-100], "cut short": strings.TrimSuffix(asYAML, "kind: List\n"), "put a line with ---": asYAML + asYAML,
	} {
		_, _, err := dump.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func TestInputThatWouldTakeMinutesOrGigabytesIsRefused(t *testing.T) {
	huge := strings.Repeat("x", 9<<20)
	node := func(memory string) string {
		return `{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"},"status":{"allocatable":{"memory":` + memory + `}}}`
	}
	for text, cause := range map[string]string{
		"a: &a " + huge[:50_000] + "\nb: [" + strings.Repeat("*a,", 20_000) + "]": "aliases expand",
		node(`"1e1000000000"`): "out of range", node(`1E-1000000000`): "out of range", node(`"` + strings.Repeat("9", 1<<20) + `"`): "out of range",
		`{"items":["` + huge + `"]}`: "larger than 8 MiB", "items:\n- " + huge: "larger than 8 MiB", huge: "larger than 8 MiB",
	} {
		_, _, err := dump.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func TestNoDocumentIsDroppedUnseen(t *testing.T) {
	asYAML, _ := written(t, site())
	for _, text := range []string{strings.ReplaceAll(asYAML, "\n", "\r"), strings.ReplaceAll(asYAML, "\n---\n", "\n--- !!map\n"), strings.ReplaceAll(asYAML, "\n---\n", "\n...\n")} {
		_, _, err := dump.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, "it holds another document")
	}
}
