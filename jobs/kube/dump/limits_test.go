package dump_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

func empties(n int) string { return "[" + strings.Repeat("{},", n-1) + "{}]" }

func TestAListOfEmptyObjectsIsRefused(t *testing.T) {
	const pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:"
	object := func(kind, name, rest string) string {
		return `{"apiVersion":"v1","kind":"` + kind + `","metadata":{"name":"` + name + `"},` + rest + `}`
	}
	packed, err := state.Pack(json.RawMessage(empties(500_001)))
	require.NoError(t, err)
	for name, c := range map[string]struct{ text, cause string }{
		"JSON":         {object("Pod", "a", `"spec":{"containers":`+empties(100_001)+`}`), "more than 100000 entries"},
		"nested lists": {object("Pod", "a", `"spec":{"containers":[`+strings.Repeat(`{"env":`+empties(1000)+`},`, 100)+`{}]}`), "more than 100000 entries"},
		"flow YAML":    {pod + " " + empties(300_001), "more than 600000 values"},
		"block YAML":   {pod + strings.Repeat("\n  -", 600_001), "more than 600000 values"},
		"the state":    {object("ConfigMap", names.State, `"data":{"x":"`+empties(500_001)+`"}`), "more than 500000 entries"},
	} {
		_, _, err := dump.Read(strings.NewReader(c.text))
		assert.ErrorContains(t, err, c.cause, name)
	}
	var unpacked []struct{}
	assert.ErrorContains(t, state.Unpack(packed, &unpacked), "more than 500000 entries")
	_, err = dump.ReadHomes("-", strings.NewReader(`{"homes":`+empties(200_001)+`}`))
	assert.ErrorContains(t, err, "more than 200000 entries")
}

func TestAListOfDenseObjectsIsReadItemByItem(t *testing.T) {
	whole, _ := written(t, site())
	item := "- {apiVersion: v1, kind: Secret, data: {numbers: '" + strings.Repeat("1,", 350_000) + "'}}\n"
	_, _, err := dump.Read(strings.NewReader(whole + "---\napiVersion: v1\nitems:\n" + item + item + "kind: List\n"))
	assert.NoError(t, err)
}
