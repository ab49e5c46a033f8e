package text_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/model/text"
)

func FuzzDataIsSafeToPrintAndRoundTrips(f *testing.F) {
	for _, seed := range []string{
		"\u009b2J", "a\u202eb", "\x1b\x7f\u0085", "\u200b\u00ad\u2066\ufeff\uffff", "\U000e0001", "é 日本 😀", `\u202e \`, " one\n\ttwo\u202e\n", "\n a\u2028", "yes", "1:30", "2030-01-31",
		strings.Repeat("a long \u202e line ", 20),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, beside := range []string{"", "\u202e"} {
			data, err := json.Marshal(map[string]any{"list": []any{value, beside, 1, true, nil}, "key" + beside: value})
			require.NoError(t, err)
			asYAML, err := text.YAML(data)
			require.NoError(t, err)
			fromYAML, err := yaml.YAMLToJSON(asYAML)
			require.NoError(t, err)
			assert.JSONEq(t, string(data), string(fromYAML))
			assert.JSONEq(t, string(data), string(text.JSON(data)))
			for _, r := range string(asYAML) + string(text.JSON(data)) {
				require.True(t, unicode.IsGraphic(r) || r == '\n' || r == '\t', "%U is raw", r)
			}
		}
	})
}
