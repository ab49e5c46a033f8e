package fit

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
)

// The scheduler exports no helpers for the rules in this file, so the lab checks them against it.

func requiredAntiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// selectorFor adds the holder's own values of the given keys to a selector, as the API server does.
func selectorFor(holder *corev1.Pod, base *metav1.LabelSelector, match, mismatch []string) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(base)
	if err != nil {
		return labels.Nothing()
	}
	for op, keys := range map[selection.Operator][]string{selection.In: match, selection.NotIn: mismatch} {
		for _, key := range keys {
			if value, has := holder.Labels[key]; has {
				if requirement, err := labels.NewRequirement(key, op, []string{value}); err == nil {
					selector = selector.Add(*requirement)
				}
			}
		}
	}
	return selector
}

// matcher returns a test for the pods that a term of the holder is about.
func (c *Cluster) matcher(holder *corev1.Pod, term corev1.PodAffinityTerm) func(*corev1.Pod) bool {
	pods := selectorFor(holder, term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys)
	selected, listed := selectorFor(holder, term.NamespaceSelector, nil, nil), term.Namespaces
	if term.NamespaceSelector == nil && len(listed) == 0 {
		listed = []string{holder.Namespace}
	}
	return func(pod *corev1.Pod) bool {
		var namespaceLabels labels.Set
		if namespace := c.s.Namespaces[pod.Namespace]; namespace != nil {
			namespaceLabels = namespace.Labels
		}
		return (slices.Contains(listed, pod.Namespace) || selected.Matches(namespaceLabels)) && pods.Matches(labels.Set(pod.Labels))
	}
}

func (c *Cluster) podsWhere(gone *corev1.Pod, on func(*Node) bool) iter.Seq[*corev1.Pod] {
	return podsOn(slices.Values(slices.DeleteFunc(slices.Collect(maps.Values(c.nodes)), func(n *Node) bool { return !on(n) })), gone)
}

func podsOn(nodes iter.Seq[*Node], gone *corev1.Pod) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for n := range nodes {
			for _, pod := range n.pods {
				if pod != gone && !yield(pod) {
					return
				}
			}
		}
	}
}

// firstMatch names the matching pod that sorts first, so that messages do not depend on map order.
func firstMatch(pods iter.Seq[*corev1.Pod], matches func(*corev1.Pod) bool) (found string) {
	for pod := range pods {
		if matches(pod) {
			if name := pod.Namespace + "/" + pod.Name; found == "" || name < found {
				found = name
			}
		}
	}
	return found
}

func (c *Cluster) podAffinity(pod *corev1.Pod, n *Node, gone *corev1.Pod) string {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAffinity == nil {
		return ""
	}
	terms := pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	var matchers []func(*corev1.Pod) bool
	for _, term := range terms {
		if _, ok := n.Labels[term.TopologyKey]; !ok {
			return "it lacks the label " + term.TopologyKey + ", which the VM's pod affinity needs"
		}
		matchers = append(matchers, c.matcher(pod, term))
	}
	// The scheduler counts only the pods that match every term.
	matchesAll := func(other *corev1.Pod) bool {
		return !slices.ContainsFunc(matchers, func(matches func(*corev1.Pod) bool) bool { return !matches(other) })
	}
	inSomeDomain := func(other *Node) bool {
		return slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return other.has(t.TopologyKey) })
	}
	for _, term := range terms {
		if firstMatch(c.near(n, pod, term, gone), matchesAll) != "" {
			continue
		}
		// The first pod of a group that attracts itself may go anywhere.
		if !matchesAll(pod) || firstMatch(c.podsWhere(gone, inSomeDomain), matchesAll) != "" {
			return "no pod in its " + term.TopologyKey + " domain meets the VM's pod affinity"
		}
	}
	return ""
}

// AntiAffinity names a required anti-affinity, of either side, that keeps the pod off the node, or returns "".
func (c *Cluster) AntiAffinity(pod *corev1.Pod, n *Node, gone *corev1.Pod) string {
	for _, term := range requiredAntiAffinity(pod) {
		if other := firstMatch(c.near(n, pod, term, gone), c.matcher(pod, term)); other != "" {
			return "the VM's pod anti-affinity keeps it away from " + other
		}
	}
	if other := c.repelledBy(c.required, pod, n, gone); other != "" {
		return "the pod anti-affinity of " + other + " keeps the VM away"
	}
	return ""
}

// HasAntiAffinity reports whether a pod has a required one.
func HasAntiAffinity(pod *corev1.Pod) bool { return len(requiredAntiAffinity(pod)) > 0 }

// Repels reports whether a required anti-affinity of the holder is about another pod.
func (c *Cluster) Repels(holder, pod *corev1.Pod) bool {
	return slices.ContainsFunc(requiredAntiAffinity(holder), func(term corev1.PodAffinityTerm) bool { return c.matcher(holder, term)(pod) })
}

// IsHard reports whether the scheduler must keep to a constraint.
func IsHard(t corev1.TopologySpreadConstraint) bool {
	return t.WhenUnsatisfiable == corev1.DoNotSchedule
}

func (c *Cluster) spread(next *Pod, n *Node, gone *corev1.Pod) string {
	pod := next.Pod
	hard := slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), func(t corev1.TopologySpreadConstraint) bool { return !IsHard(t) })
	hasKeys := func(n *Node) bool {
		return !slices.ContainsFunc(hard, func(t corev1.TopologySpreadConstraint) bool { return !n.has(t.TopologyKey) })
	}
	if !hasKeys(n) {
		return "it lacks a label that the VM's topology spread needs"
	}
	for _, constraint := range hard {
		selector := selectorFor(pod, constraint.LabelSelector, constraint.MatchLabelKeys, nil)
		counts := c.domainCounts(next, constraint, gone, hasKeys)
		least := math.MaxInt32
		for count := range maps.Values(counts) {
			least = min(least, count)
		}
		if len(counts) < int(ptr.Deref(constraint.MinDomains, 1)) {
			least = 0
		}
		skew := counts[n.Labels[constraint.TopologyKey]] - least
		if selector.Matches(labels.Set(pod.Labels)) {
			skew++
		}
		if skew > int(constraint.MaxSkew) {
			return fmt.Sprintf("topology spread over %s would have a skew of %d, above the %d allowed", constraint.TopologyKey, skew, constraint.MaxSkew)
		}
	}
	return ""
}

// domainCounts counts the pods that a constraint is about in each of its domains.
func (c *Cluster) domainCounts(next *Pod, constraint corev1.TopologySpreadConstraint, gone *corev1.Pod, labelled func(*Node) bool) map[string]int {
	selector, counts := selectorFor(next.Pod, constraint.LabelSelector, constraint.MatchLabelKeys, nil), map[string]int{}
	for _, n := range c.nodes {
		if labelled(n) && spreadCounts(next, constraint, n) {
			counts[n.Labels[constraint.TopologyKey]] += countMatches(n, next.Namespace, selector, gone)
		}
	}
	return counts
}

// spreadCounts reports whether a node's domain takes part in a constraint.
func spreadCounts(next *Pod, constraint corev1.TopologySpreadConstraint, n *Node) bool {
	if ptr.Deref(constraint.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor && unselected(next, n) != "" {
		return false
	}
	return ptr.Deref(constraint.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyIgnore ||
		Untolerated(next.Pod, n, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) == ""
}

func countMatches(n *Node, namespace string, selector labels.Selector, gone *corev1.Pod) (count int) {
	for _, pod := range n.pods {
		if pod != gone && pod.Namespace == namespace && pod.DeletionTimestamp == nil && !selector.Empty() && selector.Matches(labels.Set(pod.Labels)) {
			count++
		}
	}
	return count
}
