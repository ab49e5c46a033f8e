package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// The scheduler weighs soft rules about other pods as heavily as node affinity. So a VM is restarted
// only if none of them speaks against its home. Each function names one that does, or returns "".

func (p *planner) softObjection(next *nextPod, target *node) string {
	rule := cmp.Or(p.cluster.softRepulsion(next, target), p.cluster.softAttraction(next, target), p.cluster.softSpread(next, target))
	if rule == "" {
		return ""
	}
	return "it needs a restart, and " + rule + " might make the scheduler pick another node"
}

func termsOf(weighted []corev1.WeightedPodAffinityTerm) (terms []corev1.PodAffinityTerm) {
	for _, w := range weighted {
		terms = append(terms, w.PodAffinityTerm)
	}
	return terms
}

func softAntiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return termsOf(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return nil
}

func podAffinityOf(pod *corev1.Pod) corev1.PodAffinity {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return *a.PodAffinity
	}
	return corev1.PodAffinity{}
}

func sameDomain(a, b *node, key string) bool {
	return a.has(key) && b.has(key) && a.Labels[key] == b.Labels[key]
}

// opinions finds a pod with a term about the VM, on a node that the term's place lets count.
func (c *cluster) opinions(next *nextPod, terms func(*corev1.Pod) []corev1.PodAffinityTerm, counts func(*node, string) bool) string {
	return firstMatch(maps.Keys(c.opinionated), func(other *corev1.Pod) bool {
		return other != next.w.Pod && slices.ContainsFunc(terms(other), func(term corev1.PodAffinityTerm) bool {
			return counts(c.opinionated[other], term.TopologyKey) && c.matcher(other, term)(next.pod)
		})
	})
}

func (c *cluster) softRepulsion(next *nextPod, target *node) string {
	for _, term := range softAntiAffinity(next.pod) {
		if other := firstMatch(c.near(target, term.TopologyKey, next.w.Pod), c.matcher(next.pod, term)); other != "" {
			return "its preferred anti-affinity to " + other
		}
	}
	if other := c.opinions(next, softAntiAffinity, func(n *node, key string) bool { return sameDomain(n, target, key) }); other != "" {
		return "the preferred anti-affinity of " + other
	}
	return ""
}

func (c *cluster) softAttraction(next *nextPod, target *node) string {
	elsewhere := func(n *node, key string) bool { return !sameDomain(n, target, key) && c.admits(next, n) }
	for _, term := range termsOf(podAffinityOf(next.pod).PreferredDuringSchedulingIgnoredDuringExecution) {
		pods := c.podsWhere(next.w.Pod, func(n *node) bool { return elsewhere(n, term.TopologyKey) })
		if other := firstMatch(pods, c.matcher(next.pod, term)); other != "" {
			return "its preferred affinity to " + other
		}
	}
	// Another pod's required affinity is scored too.
	anyAffinity := func(pod *corev1.Pod) []corev1.PodAffinityTerm {
		a := podAffinityOf(pod)
		return append(termsOf(a.PreferredDuringSchedulingIgnoredDuringExecution), a.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	if other := c.opinions(next, anyAffinity, elsewhere); other != "" {
		return "the pod affinity of " + other
	}
	return ""
}

func (c *cluster) softSpread(next *nextPod, target *node) string {
	for _, constraint := range next.pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable != corev1.ScheduleAnyway {
			continue
		}
		key := constraint.TopologyKey
		counts := c.domainCounts(next, constraint, next.w.Pod, func(n *node) bool { return n.has(key) })
		for _, rival := range c.nodes {
			emptier := !target.has(key) || counts[rival.Labels[key]] < counts[target.Labels[key]]
			if emptier && rival.has(key) && c.admits(next, rival) {
				return "its soft topology spread over " + key
			}
		}
	}
	return ""
}

// admits reports whether the node itself would let the VM in, whatever runs on it.
func (c *cluster) admits(next *nextPod, n *node) bool {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return c.ready(n.Name) && (!n.Spec.Unschedulable || tolerates(next.pod, &cordon)) &&
		untolerated(next.pod, n, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) == "" && unselected(next, n) == ""
}
