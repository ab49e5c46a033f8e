package homes_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func stored(tb testing.TB, version, text string) *corev1.ConfigMap {
	tb.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write([]byte(text))
	require.NoError(tb, errors.Join(err, writer.Close()))
	return &corev1.ConfigMap{Data: map[string]string{"version": version}, BinaryData: map[string][]byte{"homes.json.gz": packed.Bytes()}}
}

const format1 = `{"nodes":{"a":{"bootID":"boot","readySince":"2030-01-14T12:00:00Z","drainedAt":"2030-01-15T12:00:00Z","later":1}},` +
	`"vms":{"key":{"home":"a","vmi":"abcd","away":{"since":"2030-01-15T12:00:00Z","cause":"drained","node":"b"},"later":2}},"later":3}`

func TestFormat1OpensWholeAndKeepsWhatItDoesNotKnow(t *testing.T) {
	cm := stored(t, "1", format1)
	cm.Data["later"] = "4"
	record, err := homes.Decode(cm)
	require.NoError(t, err)
	assert.Equal(t, &homes.Absence{Since: fixture.Noon, Cause: homes.Drained, Node: "b"}, record.VMs["key"].Away)
	require.NoError(t, record.Encode(cm))
	var written json.RawMessage
	require.NoError(t, state.Unpack(cm.BinaryData["homes.json.gz"], &written))
	assert.JSONEq(t, format1, string(written))
	assert.Equal(t, map[string]string{"version": "1", "later": "4"}, cm.Data)
}

func TestAnUnusableRecordNamesTheCauseAndTheRemedy(t *testing.T) {
	for cause, cm := range map[string]*corev1.ConfigMap{
		"a newer failback wrote it": stored(t, "2", format1),
		"it has no version":         stored(t, "", format1),
		"is corrupt":                stored(t, "1", format1[:40]),
		"a part is null":            stored(t, "1", `{"vms":null}`),
	} {
		_, err := homes.Decode(cm)
		assert.ErrorIs(t, err, homes.ErrUnusable)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, "delete configmap failback-homes")
	}
}

func TestTenThousandVMsThatAreAllAwayFit(t *testing.T) {
	record, random := homes.New(), rand.New(rand.NewPCG(1, 2))
	node := func() string { return fmt.Sprintf("worker-%03d.rack-12.site.example.internal", random.IntN(500)) }
	for i := range 10_000 {
		since := fixture.Noon.Add(-time.Duration(random.IntN(1e6)) * time.Second)
		vm := homes.VM{Home: node(), Instance: state.KeyOf(node(), fmt.Sprint(i))[:4], Away: &homes.Absence{Since: since, Cause: homes.Rebooted, Node: node()}}
		record.VMs[homes.KeyOf(types.UID(fmt.Sprint(i)))] = vm
		record.Nodes[vm.Home] = homes.Node{BootID: fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()), ReadySince: since, DrainedAt: since}
	}
	cm := &corev1.ConfigMap{}
	require.NoError(t, record.Encode(cm))
	decoded, err := homes.Decode(cm)
	require.NoError(t, err)
	assert.Equal(t, record, decoded)
}

func FuzzDecode(f *testing.F) {
	f.Add("1", format1)
	f.Fuzz(func(t *testing.T, version, text string) {
		record, err := homes.Decode(stored(t, version, text))
		if err != nil {
			assert.ErrorIs(t, err, homes.ErrUnusable)
			return
		}
		remember.Judge(record, remember.View{Owners: sets.KeySet(record.VMs)}, fixture.Noon).Apply(record)
		assert.NoError(t, record.Encode(&corev1.ConfigMap{}))
	})
}
