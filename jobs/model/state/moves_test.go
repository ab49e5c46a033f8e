package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func TestClaimsKeepToTheLimitAndOnePerOwner(t *testing.T) {
	s := state.New()
	first := state.Move{ID: "1", Key: "web"}
	assert.True(t, s.Claim(first, 2))
	assert.True(t, s.Claim(first, 2), "a repeated write")
	assert.False(t, s.Claim(state.Move{ID: "2", Key: "web"}, 2))
	assert.True(t, s.Claim(state.Move{ID: "3", Key: "db"}, 2))
	assert.False(t, s.Claim(state.Move{ID: "4", Key: "cam"}, 2))

	for range 2 {
		s.End(state.Run{}, first, state.Outcome{Result: state.Failed}, fixture.Noon)
	}
	assert.Equal(t, 1, s.Runs[0].Failed)
	assert.Equal(t, []int64{fixture.Noon.Unix()}, s.VMs.History["web"].Ends)
	assert.True(t, s.Claim(state.Move{ID: "4", Key: "cam"}, 2))
}

func TestMovesThatCouldSwayEachOtherAreNotClaimedTogether(t *testing.T) {
	move := func(method state.Method, f state.Footprint) state.Move {
		return state.Move{Trip: state.Trip{Method: method}, Footprint: f}
	}
	plain, restart := move(state.Migrate, state.Footprint{}), move(state.Restart, state.Footprint{})
	alone, choosy := move(state.Migrate, state.Footprint{Alone: true}), move(state.Migrate, state.Footprint{Affinity: &corev1.Affinity{}})
	for name, tc := range map[string]struct {
		a, b     state.Move
		together bool
	}{
		"no rules":                     {restart, restart, true},
		"one that goes alone":          {alone, plain, false},
		"migrations with rules":        {choosy, choosy, true},
		"a rule that a restart scores": {choosy, restart, false},
	} {
		tc.a.ID, tc.a.Key, tc.b.ID, tc.b.Key = "a", "a", "b", "b"
		assert.Equal(t, tc.together, (&state.State{InFlight: []state.Move{tc.a}}).Claim(tc.b, 2), name)
		assert.Equal(t, tc.together, (&state.State{InFlight: []state.Move{tc.b}}).Claim(tc.a, 2), name)
	}
}
