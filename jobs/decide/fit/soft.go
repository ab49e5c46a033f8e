package fit

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
)

// The scheduler weighs soft rules about other pods as heavily as node affinity. So a VM is restarted
// only if none of them speaks against its home. Each function names one that does, or returns "".

// SoftObjection names a soft rule that favours another node, or returns "".
func (c *Cluster) SoftObjection(next *Pod, target *Node) string {
	return cmp.Or(c.softRepulsion(next, target), c.softAttraction(next, target), c.softSpread(next, target))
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

// PodAffinityOf returns a pod's affinity to other pods, which may be empty.
func PodAffinityOf(pod *corev1.Pod) corev1.PodAffinity {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return *a.PodAffinity
	}
	return corev1.PodAffinity{}
}

func sameDomain(a, b *Node, key string) bool {
	return a.has(key) && b.has(key) && a.Labels[key] == b.Labels[key]
}

func (c *Cluster) softRepulsion(next *Pod, target *Node) string {
	for _, term := range softAntiAffinity(next.Pod) {
		if other := firstMatch(c.near(target, next.Pod, term, next.Replaces), c.matcher(next.Pod, term)); other != "" {
			return "its preferred anti-affinity to " + other
		}
	}
	if other := c.repelledBy(c.preferred, next.Pod, target, next.Replaces); other != "" {
		return "the preferred anti-affinity of " + other
	}
	return ""
}

func (c *Cluster) softAttraction(next *Pod, target *Node) string {
	elsewhere := func(n *Node, key string) bool { return !sameDomain(n, target, key) && c.Admits(next, n) }
	for _, term := range termsOf(PodAffinityOf(next.Pod).PreferredDuringSchedulingIgnoredDuringExecution) {
		pods := c.podsWhere(next.Replaces, func(n *Node) bool { return elsewhere(n, term.TopologyKey) })
		if other := firstMatch(pods, c.matcher(next.Pod, term)); other != "" {
			return "its preferred affinity to " + other
		}
	}
	// Another pod's required affinity is scored too.
	attracts := func(other *corev1.Pod) bool {
		a := PodAffinityOf(other)
		terms := append(termsOf(a.PreferredDuringSchedulingIgnoredDuringExecution), a.RequiredDuringSchedulingIgnoredDuringExecution...)
		return other != next.Replaces && slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
			return elsewhere(c.nodeOf[other], term.TopologyKey) && c.matcher(other, term)(next.Pod)
		})
	}
	if other := firstMatch(maps.Keys(c.attracting), attracts); other != "" {
		return "the pod affinity of " + other
	}
	return ""
}

func (c *Cluster) softSpread(next *Pod, target *Node) string {
	for _, constraint := range next.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable != corev1.ScheduleAnyway {
			continue
		}
		key := constraint.TopologyKey
		counts := c.domainCounts(next, constraint, next.Replaces, func(n *Node) bool { return n.has(key) })
		for _, rival := range c.nodes {
			emptier := !target.has(key) || counts[rival.Labels[key]] < counts[target.Labels[key]]
			if emptier && rival.has(key) && c.Admits(next, rival) {
				return "its soft topology spread over " + key
			}
		}
	}
	return ""
}

// Admits reports whether the node itself would let the VM in, whatever runs on it.
func (c *Cluster) Admits(next *Pod, n *Node) bool {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return c.Ready(n.Name) && (!n.Spec.Unschedulable || tolerates(next.Pod, &cordon)) &&
		Untolerated(next.Pod, n, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) == "" && unselected(next, n) == ""
}

// AdmitsOnceBack is Admits for the node as it will be after a reboot or a drain.
func (c *Cluster) AdmitsOnceBack(next *Pod, n *Node) bool {
	_, needsThat := next.Spec.NodeSelector[virtv1.NodeSchedulable]
	back := &Node{Node: health.Recovered(n.Node, c.s.DrainTaint())}
	return (objects.RunsVMs(n.Node) || !needsThat) && Untolerated(next.Pod, back, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) == "" && unselected(next, back) == ""
}
