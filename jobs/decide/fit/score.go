package fit

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// topWeight is what a soft rule without a weight of its own counts for.
const topWeight = 100

// SoftScore says how well a node suits the pod's soft rules, node affinity aside. Higher is better.
func (c *Cluster) SoftScore(next *Pod, n *Node) (score int) {
	count := func(term corev1.PodAffinityTerm) (matching int) {
		matches := c.matcher(next.Pod, term)
		for pod := range c.near(n, next.Pod, term, next.Replaces) {
			if matches(pod) {
				matching++
			}
		}
		return matching
	}
	for _, term := range PodAffinityOf(next.Pod).PreferredDuringSchedulingIgnoredDuringExecution {
		score += int(term.Weight) * count(term.PodAffinityTerm)
	}
	if a := next.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		for _, term := range a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
			score -= int(term.Weight) * count(term.PodAffinityTerm)
		}
	}
	for _, constraint := range next.Spec.TopologySpreadConstraints {
		if !IsHard(constraint) {
			score -= topWeight * count(corev1.PodAffinityTerm{TopologyKey: constraint.TopologyKey, LabelSelector: constraint.LabelSelector, MatchLabelKeys: constraint.MatchLabelKeys})
		}
	}
	if Untolerated(next.Pod, n, corev1.TaintEffectPreferNoSchedule) != "" {
		score -= topWeight
	}
	return score
}

// Load returns the share of its memory that a node's pods would request with this one among them.
func (n *Node) Load(next *Pod) float64 {
	used := n.usage()
	return (used.Memory().AsApproximateFloat64() + next.Requests.Memory().AsApproximateFloat64()) / max(1, n.Status.Allocatable.Memory().AsApproximateFloat64())
}

// Admitting counts the nodes that would let the pod in, whatever runs on them.
func (c *Cluster) Admitting(next *Pod) int {
	required := ptr.Deref(ptr.Deref(next.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
	alike, _ := json.Marshal([]any{next.Spec.NodeSelector, next.Spec.Tolerations, required, next.ForbiddenLabels}) // It cannot fail.
	count, known := c.admitting[string(alike)]
	if known {
		return count
	}
	for _, n := range c.nodes {
		if c.Admits(next, n) {
			count++
		}
	}
	c.admitting[string(alike)] = count
	return count
}
