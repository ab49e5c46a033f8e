package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// topWeight is what a soft rule without a weight of its own counts for.
const topWeight = 100

// SoftScore says how well a node suits the pod's soft rules, node affinity aside. Higher is better.
func (c *Cluster) SoftScore(next *Pod, n *Node) (score int) {
	count := func(term corev1.PodAffinityTerm) (matching int) {
		matches := c.matcher(next.Pod, term)
		for pod := range c.near(n, term.TopologyKey, next.Replaces) {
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

// Without returns the node as it would be without one of its pods, for judging room only.
func (n *Node) Without(pod *corev1.Pod) *Node {
	return &Node{Node: n.Node, pods: slices.DeleteFunc(slices.Clone(n.pods), func(other *corev1.Pod) bool { return other == pod })}
}

// Admitting counts the nodes that would let the pod in, whatever runs on them.
func (c *Cluster) Admitting(next *Pod) (count int) {
	for _, n := range c.nodes {
		if c.Admits(next, n) {
			count++
		}
	}
	return count
}
