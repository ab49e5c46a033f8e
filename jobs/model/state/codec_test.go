package state_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"testing"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func stored(tb testing.TB, main, vms string) *corev1.ConfigMap {
	tb.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write([]byte(vms))
	require.NoError(tb, err)
	require.NoError(tb, writer.Close())
	return &corev1.ConfigMap{Data: map[string]string{"state.json": main}, BinaryData: map[string][]byte{"vms.json.gz": packed.Bytes()}}
}

func testdata(tb testing.TB, name string) string {
	tb.Helper()
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(tb, err)
	return string(text)
}

// The files stand for what users have stored. They are never edited.
func TestFormat1OpensWhole(t *testing.T) {
	main, vms := testdata(t, "format-1.json"), testdata(t, "format-1-vms.json")
	s, err := state.Decode(stored(t, main, vms))
	require.NoError(t, err)
	again := &corev1.ConfigMap{}
	require.NoError(t, s.Encode(again))
	assert.JSONEq(t, testdata(t, "format-1-as-2.json"), again.Data["state.json"])
	s, err = state.Decode(again)
	require.NoError(t, err)
	text, err := json.Marshal(s.VMs)
	require.NoError(t, err)
	assert.JSONEq(t, vms, string(text))
	assert.Equal(t, state.Key("nP-NVY4uU5Bf"), state.KeyOf("VirtualMachineInstance", "apps", "db"))
}

func TestSummarize(t *testing.T) {
	summary, err := state.Summarize(stored(t, testdata(t, "format-1.json"), ""))
	require.NoError(t, err)
	assert.Len(t, summary.Nodes, 1)
	assert.Len(t, summary.Restarts, 1)
	summary.Nodes, summary.Restarts, summary.Unfit = nil, nil, nil
	assert.Equal(t, state.Summary{SucceededAt: fixture.Noon, Scope: &config.Scope{"apps"}, Counts: summary.Counts, Pending: 1, MayWait: true}, *summary)
	assert.Equal(t, 1, summary.Counts.Away["CoolingDown"])
}

func TestAnUnusableStateSaysWhyAndTheWayOut(t *testing.T) {
	for cause, cm := range map[string]*corev1.ConfigMap{
		"state.json is corrupt":     stored(t, `{"version":1,`, `{}`),
		"it has no version":         stored(t, `{}`, `{}`),
		"a newer failback wrote it": stored(t, `{"version":3,"nodes":[]}`, `{}`),
		"a node's record is null":   stored(t, `{"version":1,"nodes":{"a":null}}`, `{}`),
		"vms.json.gz is corrupt":    stored(t, `{"version":1}`, `[`),
	} {
		_, err := state.Decode(cm)
		assert.ErrorIs(t, err, state.ErrUnusable)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, "delete configmap failback-state")
	}
}

func TestTheStateFitsItsConfigMap(t *testing.T) {
	for vms, whole := range map[int]bool{10_000: true, 16_000: false} {
		cm := &corev1.ConfigMap{}
		require.NoError(t, fixture.CrowdedState(500, vms).Encode(cm))
		assert.Less(t, len(cm.Data["state.json"])+len(cm.BinaryData["vms.json.gz"]), corev1.MaxSecretSize)
		s, err := state.Decode(cm)
		require.NoError(t, err)
		assert.Len(t, s.Nodes, 500)
		assert.Equal(t, whole, len(s.VMs.History) == vms, "%d VMs", vms)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(testdata(f, "format-1.json"), testdata(f, "format-1-vms.json"))
	f.Add(`{"version":1,"counts":{"moves":{"migrate":null}}}`, `{"history":null}`)
	f.Fuzz(func(t *testing.T, main, vms string) {
		s, err := state.Decode(stored(t, main, vms))
		if err != nil {
			assert.ErrorIs(t, err, state.ErrUnusable)
			return
		}
		site := fixture.Site()
		site.State = s
		s, _ = returns.Observe(site, fixture.Noon)
		for len(s.InFlight) > 0 {
			s.End(state.Run{}, s.InFlight[0], state.Outcome{Result: state.Succeeded}, fixture.Noon)
		}
		assert.Len(t, s.Nodes, 3)
	})
}

func TestTheBrakesOfRelease2MoveIntoTheData(t *testing.T) {
	cm := stored(t, `{"version":1,"inFlight":[{"id":"flying","method":"restart","phase":"started"}]}`, `{}`)
	cm.Annotations = map[string]string{names.Brakes: `{"restarts":[{"id":"down","phase":"down"},{"id":"flying","phase":"started"}],"jobFailures":{"count":3}}`}
	for range 2 {
		s, err := state.Decode(cm)
		require.NoError(t, err)
		assert.Equal(t, state.Brakes{Down: []state.Move{{ID: "down", Phase: state.Down, Purpose: state.ForHome}}, JobFailures: state.JobFailures{Count: 3}}, s.Brakes)
		cm = s.Origin.DeepCopy()
		require.NoError(t, s.Encode(cm))
		assert.Empty(t, cm.Annotations)
	}
}

func TestANewVMOfAnOldNameHasNoHistory(t *testing.T) {
	s, old := state.New(), state.HistoryID{Key: "name", Owner: "old"}
	s.NoteRefusal(old, "no", fixture.Noon)
	assert.NotZero(t, s.HistoryOf(old))
	assert.Zero(t, s.HistoryOf(state.HistoryID{Key: "name", Owner: "new"}))
}

func TestACloneSharesNothingThatChanges(t *testing.T) {
	s, err := state.Decode(stored(t, testdata(t, "format-1.json"), testdata(t, "format-1-vms.json")))
	require.NoError(t, err)
	before, after := &corev1.ConfigMap{}, &corev1.ConfigMap{}
	require.NoError(t, s.Encode(before))
	for _, result := range []state.Result{state.Succeeded, state.Failed} {
		clone := s.Clone()
		clone.End(clone.Runs[0], clone.InFlight[0], state.Outcome{Result: result}, fixture.Noon)
		returns.Observe(&snapshot.Snapshot{State: s, Nodes: fixture.Site().Nodes, SettingsErr: errors.New("unread")}, fixture.Noon.Add(time.Minute))
	}
	require.NoError(t, s.Encode(after))
	assert.Equal(t, before, after)
}
