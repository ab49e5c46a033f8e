package size_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/size"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{"78G": 78 << 30, "81788928K": 78 << 30, "2g\r\n": 2 << 30, "2GiB": 2 << 30, "4096": 4096, "1T": 1 << 40} {
		got, err := size.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "G", "0", "-1G", "1.5G", "2GB", "1e9", "8388608T", "99999999999999999999"} {
		_, err := size.Parse(text)
		assert.Error(t, err, text)
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 1023: "1023 B", 36 << 20: "36 MiB", 1536 << 20: "1.5 GiB", 2177 << 20: "2.13 GiB"} {
		assert.Equal(t, want, size.Format(bytes))
	}
}
