package homes_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/health"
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

const format1 = `{"nodes":{"a":{"bootID":"boot","readySince":"2030-01-14T12:00:00Z","drainedAt":"2030-01-15T12:00:00Z"},"gone":{"deletedAt":"2030-01-14T12:00:00Z"}},` +
	`"vms":{"key":{"home":"a","vmi":"abcd","away":{"since":"2030-01-15T12:00:00Z","cause":"drained","node":"b"}},` +
	`"dead":{"home":"a","vmi":"efgh","away":{"since":"2030-01-15T12:00:00Z","cause":"down","node":"a"}},"orphan":{"home":"gone"}}}`

func TestFormat1OpensWhole(t *testing.T) {
	cm := stored(t, "1", format1)
	for range 2 {
		record, err := homes.Decode(cm)
		require.NoError(t, err)
		assert.Equal(t, map[state.Key]homes.VM{
			"key":  {Stay: homes.Stay{Home: "a", Away: &homes.Absence{Since: fixture.Noon, Cause: health.Drained, Node: "b"}}, Instance: "abcd"},
			"dead": {Stay: homes.Stay{Home: "a"}, Instance: "efgh"}, "orphan": {Stay: homes.Stay{Home: "gone"}},
		}, record.VMs)
		assert.Equal(t, map[string]homes.Node{
			"a":    {Account: health.Account{BootID: "boot", ReadySince: fixture.Yesterday, Troubles: []health.Period{{Cause: health.Down, From: fixture.Noon}}}, Departures: 1},
			"gone": {Account: health.Account{Troubles: []health.Period{{Cause: health.Deleted, From: fixture.Yesterday}}}},
		}, record.Nodes)
		require.NoError(t, record.Encode(cm))
		assert.Equal(t, "2", cm.Data["version"])
	}
}

func TestAnUnusableRecordNamesTheCauseAndTheRemedy(t *testing.T) {
	for cause, cm := range map[string]*corev1.ConfigMap{
		"a newer failback wrote it": stored(t, "3", format1),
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
		vm := homes.VM{Instance: state.KeyOf(node(), fmt.Sprint(i))[:4], Change: homes.Change{Since: since.Add(-time.Duration(random.IntN(1e7)) * time.Second), Previous: node(), Rule: homes.Migrated}}
		vm.Stay = homes.Stay{Home: node(), Away: &homes.Absence{Since: since, Cause: health.Rebooted, Node: node(), Generation: random.Int64N(1000), DownFor: random.Int64N(600)}}
		record.VMs[homes.KeyOf(types.UID(fmt.Sprint(i)))] = vm
		record.Nodes[vm.Home] = homes.Node{Machine: fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()), Account: health.Account{
			BootID: fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()), ReadySince: since, Troubles: []health.Period{{Cause: health.Rebooted, From: since}},
		}}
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
		home.Judge(record, home.View{Owners: map[state.Key]home.Owner{"key": {}}}, fixture.Noon).Apply(record)
		assert.NoError(t, record.Encode(&corev1.ConfigMap{}))
	})
}

func TestTheLogKeepsTheLatestAbsencesOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var log homes.Log
	for i := range 12_000 {
		left := fixture.Noon.Add(time.Duration(i) * time.Minute)
		log = append(log, homes.Entry{Name: fmt.Sprintf("vm-%x", random.Uint64()), Home: "a", Left: left, Back: left.Add(time.Duration(random.IntN(1e4)) * time.Second)})
	}
	cm := &corev1.ConfigMap{}
	require.NoError(t, log.With(log[11_999:]).Encode(cm))
	decoded, err := homes.DecodeLog(cm)
	require.NoError(t, err)
	assert.Equal(t, log[2_000:], decoded)
}
