package dump

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// FuzzLargeLists calls the streaming parsers directly, since Read takes them only from 8 MiB on.
func FuzzLargeLists(f *testing.F) {
	f.Add("apiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Node\n  metadata: {name: a}\nkind: List\n")
	f.Add(`{"apiVersion":"v1","kind":"NodeList","items":[{"metadata":{"name":"a"}}]} [{"kind":"Secret"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(*file, io.Reader) error{(*file).largeYAML, (*file).largeJSON} {
			assert.NotPanics(t, func() {
				_ = parse(&NewReader().file, strings.NewReader(text))
			})
		}
	})
}
