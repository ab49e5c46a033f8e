package home_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/test/fixture"
)

type terms = []corev1.PreferredSchedulingTerm

func onSSD(weight int32) corev1.PreferredSchedulingTerm {
	return corev1.PreferredSchedulingTerm{Weight: weight, Preference: corev1.NodeSelectorTerm{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "ssd", Operator: corev1.NodeSelectorOpExists}},
	}}
}

func TestWeightsAreSummed(t *testing.T) {
	s := fixture.Site()
	s.Nodes["b"].Labels["ssd"] = ""
	ranking := home.RankerOf(s).Rank(&corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: terms{fixture.Weigh("a", 50), fixture.Weigh("b", 30), onSSD(30), fixture.Weigh("gone", 100)},
	}})
	assert.Equal(t, home.Ranking{{Node: s.Nodes["b"], Weight: 60}, {Node: s.Nodes["a"], Weight: 50}}, ranking)
	assert.Empty(t, ranking.Better("b"))
	assert.Equal(t, ranking[:1], ranking.Better("a"))
	assert.Equal(t, ranking, ranking.Better("c"))
}

func TestPrefer(t *testing.T) {
	s := fixture.Site()
	a, b := s.Nodes["a"], s.Nodes["b"]
	a.Labels["ssd"] = ""

	got, err := home.RankerOf(s).Prefer([]*corev1.Node{a, b}, terms{fixture.Weigh("c", 100), onSSD(10)})
	require.NoError(t, err)
	assert.Equal(t, terms{fixture.Weigh("a", 100), fixture.Weigh("b", 50), onSSD(10)}, got)

	_, err = home.RankerOf(s).Prefer([]*corev1.Node{b}, terms{onSSD(60)})
	assert.ErrorContains(t, err, "--replace")
	_, err = home.RankerOf(s).Prefer([]*corev1.Node{a, b, a}, nil)
	assert.ErrorContains(t, err, "named twice")
}
