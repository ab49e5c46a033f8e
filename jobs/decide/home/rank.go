package home

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"vmfailback.io/failback/jobs/model/homes"
)

// Choice is a node with the summed weight that a workload's affinity gives it.
type Choice struct {
	Node   *corev1.Node
	Weight int64
	// Remembered says that the workload ran there until something drove it away.
	Remembered bool
}

// Rank orders homes. The remembered one is above the others of its weight, and never above a higher weight.
func (c Choice) Rank() int64 {
	if c.Remembered {
		return 2*c.Weight + 1
	}
	return 2 * c.Weight
}

// Ranking holds the nodes with a rank above zero, best first, then by name.
type Ranking []Choice

// Of returns the named node's entry, or the zero value if it is no home.
func (r Ranking) Of(node string) Choice {
	for _, choice := range r {
		if choice.Node.Name == node {
			return choice
		}
	}
	return Choice{}
}

// Weight returns the weight of the named node.
func (r Ranking) Weight(node string) int64 { return r.Of(node).Weight }

// AwayOn reports whether a workload on the named node is away from home.
func (r Ranking) AwayOn(node string) bool { return len(r.Better(node)) > 0 }

// Better returns the nodes that beat the named one.
func (r Ranking) Better(node string) Ranking { return r.Above(r.Of(node).Rank()) }

// Rivals returns the nodes with over half the given weight. Affinity outweighs the scheduler's taste
// for empty nodes only against the others.
func (r Ranking) Rivals(weight int64) Ranking {
	return r.Above(Choice{Weight: weight / 2, Remembered: true}.Rank())
}

// Best returns the nodes that share the top rank. The ranking must not be empty.
func (r Ranking) Best() Ranking { return r.Above(r[0].Rank() - 1) }

// Above returns the nodes with more than the given rank.
func (r Ranking) Above(rank int64) Ranking {
	if end := slices.IndexFunc(r, func(c Choice) bool { return c.Rank() <= rank }); end >= 0 {
		return r[:end]
	}
	return r
}

// Terms returns the preferred node affinity terms, if any.
func Terms(affinity *corev1.Affinity) []corev1.PreferredSchedulingTerm {
	if affinity == nil || affinity.NodeAffinity == nil {
		return nil
	}
	return affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
}

// Ranker ranks a fixed set of nodes. Its caches keep the work linear in the size of the cluster.
// It is not safe for concurrent use.
type Ranker struct {
	nodes   []*corev1.Node
	byLabel map[string]map[string][]*corev1.Node
	ranked  map[string]Ranking
	// record is nil unless homes are remembered, and byName then holds the nodes.
	record *homes.Record
	byName map[string]*corev1.Node
}

// NewRanker returns a Ranker for the nodes.
func NewRanker(nodes ...*corev1.Node) *Ranker {
	return &Ranker{nodes: nodes, byLabel: map[string]map[string][]*corev1.Node{}, ranked: map[string]Ranking{}}
}

// Rank scores the nodes as the scheduler does. Terms that the scheduler would reject rank nothing.
func (r *Ranker) Rank(affinity *corev1.Affinity) Ranking {
	terms := Terms(affinity)
	if len(terms) == 0 {
		return nil
	}
	key, _ := (&corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}).Marshal() // It cannot fail.
	ranking, known := r.ranked[string(key)]
	if !known {
		ranking = r.rank(terms)
		r.ranked[string(key)] = ranking
	}
	return ranking
}

func (r *Ranker) rank(terms []corev1.PreferredSchedulingTerm) Ranking {
	scorer, err := nodeaffinity.NewPreferredSchedulingTerms(terms)
	if err != nil {
		return nil
	}
	var ranking Ranking
	for _, term := range terms {
		for _, node := range r.candidates(term.Preference) {
			if weight := scorer.Score(node); weight > 0 {
				ranking = append(ranking, Choice{Node: node, Weight: weight})
			}
		}
	}
	slices.SortFunc(ranking, func(a, b Choice) int {
		return cmp.Or(cmp.Compare(b.Weight, a.Weight), strings.Compare(a.Node.Name, b.Node.Name))
	})
	return slices.Compact(ranking)
}

// candidates returns a superset of the nodes that match the term.
func (r *Ranker) candidates(term corev1.NodeSelectorTerm) []*corev1.Node {
	for _, expression := range term.MatchExpressions {
		if expression.Operator != corev1.NodeSelectorOpIn {
			continue
		}
		index, built := r.byLabel[expression.Key]
		if !built {
			index = map[string][]*corev1.Node{}
			for _, node := range r.nodes {
				value := node.Labels[expression.Key]
				index[value] = append(index[value], node)
			}
			r.byLabel[expression.Key] = index
		}
		var nodes []*corev1.Node
		for _, value := range expression.Values {
			nodes = append(nodes, index[value]...)
		}
		return nodes
	}
	return r.nodes
}
