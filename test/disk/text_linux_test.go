package disk

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func assertOnlyText(t *testing.T, printed string) {
	t.Helper()
	steers := func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }
	assert.True(t, utf8.ValidString(printed) && !strings.ContainsFunc(printed, steers), "%q", printed)
}

func TestOthersTextStaysText(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b[2J\u009b\u202e"
	r := fragile()
	r.written, r.deleted = 10, 0
	base := r.unrecorded(t)

	t.Run("a name on the ESP", func(t *testing.T) {
		im := base.copyFor(t)
		esp := im.part("EFI System").Extent
		at := strings.Index(string(im.read(esp)), "OVERLAYS   ")
		require.Positive(t, at)
		im.write(esp.Start+int64(at), []byte("\x1b[2J/\x9bX"))
		for _, r := range []result{im.run("check"), im.run("check", "--json"), im.run("convert"), im.run("grow")} {
			assertOnlyText(t, r.out+r.errOut)
		}
		assert.Regexp(t, `ESP cannot be copied: .*\\x1b\[2[Jj]`, im.run("convert").errOut)
	})
	t.Run("a partition's label", func(t *testing.T) {
		im, parts := base.copyFor(t), base.partitions()
		parts[len(parts)-1].Label = hostile
		info, err := os.Stat(im.path)
		require.NoError(t, err)
		im.partitionByLibrary(parts, info.Size())
		assert.Equal(t, hostile, im.check().Partitions[len(parts)-1].Name)
		for _, command := range [][]string{{"check"}, {"check", "--json"}, {"convert", "--dry-run"}} {
			r := im.run(command[0], append(command[1:], "--persist-label", hostile)...)
			assert.Contains(t, r.out+r.errOut, `[2J\u009b\u202e`)
			assertOnlyText(t, r.out+r.errOut)
		}
	})
	t.Run("a file's name", func(t *testing.T) {
		h := newHost(t)
		name := "certs/ecdh." + hostile + ".pem"
		tree{name: []byte("key")}.writeTo(t, h.persist)
		succeeds(t, h.run("backup", "--target", "78G"))
		require.NoError(t, os.Remove(filepath.Join(h.persist, name)))
		for _, r := range []result{h.run("restore"), run(t, "status", "--disk", hostile), run(t, "check", "--"+hostile)} {
			assert.Contains(t, r.errOut, `\x1b[2J\u009b\u202e`)
			assertOnlyText(t, r.errOut)
		}
	})
}
