package home

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// MostHomes is how often the top weight of 100 can be halved.
const MostHomes = 7

// Prefer returns the preferred terms that rank the homes in order, each weight at most half the
// last, so that a restarted VM lands on the best that can take it. Of the existing terms it keeps
// those that do not name nodes, and fails if they would spoil that order.
func (r *Ranker) Prefer(homes []*corev1.Node, existing []corev1.PreferredSchedulingTerm) ([]corev1.PreferredSchedulingTerm, error) {
	if len(homes) > MostHomes {
		return nil, fmt.Errorf("%d homes are too many: weights that halve leave room for %d", len(homes), MostHomes)
	}
	var terms []corev1.PreferredSchedulingTerm
	for i, node := range homes {
		hostname, labelled := node.Labels[corev1.LabelHostname]
		switch {
		case slices.Index(homes, node) < i:
			return nil, fmt.Errorf("node %s is named twice", node.Name)
		case !labelled:
			return nil, fmt.Errorf("node %s has no label %s to prefer it by", node.Name, corev1.LabelHostname)
		}
		terms = append(terms, corev1.PreferredSchedulingTerm{Weight: 100 >> i, Preference: corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{hostname}}},
		}})
	}
	terms = append(terms, slices.DeleteFunc(slices.Clone(existing), namesNodes)...)
	ranking := r.rank(terms)
	for i, node := range homes {
		if i >= len(ranking) || ranking[i].Node.Name != node.Name || i+1 < len(ranking) && 2*ranking[i+1].Weight > ranking[i].Weight {
			return nil, fmt.Errorf("its other preferred terms would keep %s from being a clear choice; --replace drops them", node.Name)
		}
	}
	return terms, nil
}

func namesNodes(term corev1.PreferredSchedulingTerm) bool {
	return !slices.ContainsFunc(slices.Concat(term.Preference.MatchExpressions, term.Preference.MatchFields), func(e corev1.NodeSelectorRequirement) bool {
		return e.Operator != corev1.NodeSelectorOpIn || e.Key != corev1.LabelHostname && e.Key != "metadata.name"
	})
}
