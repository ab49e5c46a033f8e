package state_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/model/state"
)

func FuzzParseRequest(f *testing.F) {
	f.Add(`{"namespace":"apps","vms":[{"name":"cam"}],"allowRestart":true}`)
	f.Fuzz(func(t *testing.T, text string) {
		request, err := state.ParseRequest(text)
		if err != nil {
			require.Zero(t, request, "a request that cannot be read grants nothing")
			return
		}
		again, err := json.Marshal(request)
		require.NoError(t, err)
		reread, err := state.ParseRequest(string(again))
		require.NoError(t, err)
		assert.Equal(t, request.String(), reread.String())
	})
}
