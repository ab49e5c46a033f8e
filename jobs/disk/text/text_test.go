package text

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLine(t *testing.T) {
	for raw, want := range map[string]string{
		`a "ü" \ 磁盘`:                `a "ü" \ 磁盘`,
		"\x1b[2J\a\r\n\t\x7f":       `\x1b[2J\a\r\n\t\x7f`,
		"\u009b\u202e\U000e0041":    `\u009b\u202e\U000e0041`,
		"\x9b is not UTF-8, \ufffd": "\\x9b is not UTF-8, \ufffd",
	} {
		assert.Equal(t, want, Line(raw))
		assert.Equal(t, want, Line(want), "a line may pass through twice")
	}
}

func TestJSONKeepsTheValue(t *testing.T) {
	value := []string{"ü\n\x1b\x7f\u009b\u202e\U000e0041"}
	encoded, err := JSON(value)
	require.NoError(t, err)
	assert.Contains(t, string(encoded), `"ü\n\u001b\u007f\u009b\u202e\udb40\udc41"`)
	var decoded []string
	require.NoError(t, json.Unmarshal(encoded, &decoded))
	assert.Equal(t, value, decoded)
}
