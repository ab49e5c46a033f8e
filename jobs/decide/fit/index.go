package fit

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The indexes in this file keep a rule between pods from costing a look at every pod.

// anchor is a label that a term's pods must have. Its namespace is empty if the term spans several.
// The zero value stands for any pod.
type anchor struct{ namespace, key, value string }

// anchorsOf returns some labels of which each pod that a term is about has one.
func anchorsOf(holder *corev1.Pod, term corev1.PodAffinityTerm) (anchors []anchor) {
	if term.LabelSelector == nil {
		return nil
	}
	namespace, required := "", term.LabelSelector.MatchLabels
	if term.NamespaceSelector == nil && len(term.Namespaces) == 0 {
		namespace = holder.Namespace
	}
	for _, key := range term.MatchLabelKeys {
		if value, has := holder.Labels[key]; has {
			return []anchor{{namespace, key, value}}
		}
	}
	if len(required) > 0 {
		key := slices.Min(slices.Collect(maps.Keys(required)))
		return []anchor{{namespace, key, required[key]}}
	}
	for _, expression := range term.LabelSelector.MatchExpressions {
		if expression.Operator != metav1.LabelSelectorOpIn {
			continue
		}
		for _, value := range sets.List(sets.New(expression.Values...)) {
			anchors = append(anchors, anchor{namespace, expression.Key, value})
		}
		return anchors
	}
	return []anchor{{}}
}

// labelIndex finds pods by the label keys that have been asked for.
type labelIndex struct {
	keys sets.Set[string]
	pods map[anchor][]*corev1.Pod
}

func (x *labelIndex) add(pod *corev1.Pod, key string) {
	if value, has := pod.Labels[key]; has {
		for _, a := range []anchor{{pod.Namespace, key, value}, {"", key, value}} {
			x.pods[a] = append(x.pods[a], pod)
		}
	}
}

// labelled returns the pods that have been placed with a label. Some may have been removed since.
func (c *Cluster) labelled(a anchor) []*corev1.Pod {
	if !c.byLabel.keys.Has(a.key) {
		c.byLabel.keys.Insert(a.key)
		for pod := range c.nodeOf {
			c.byLabel.add(pod, a.key)
		}
	}
	return c.byLabel.pods[a]
}

// domainOf returns the nodes that share the node's value of a label.
func (c *Cluster) domainOf(n *Node, key string) []*Node {
	if c.domains[key] == nil {
		c.domains[key] = map[string][]*Node{}
		for _, other := range c.nodes {
			if value, has := other.Labels[key]; has {
				c.domains[key][value] = append(c.domains[key][value], other)
			}
		}
	}
	if !n.has(key) {
		return nil
	}
	return c.domains[key][n.Labels[key]]
}

// near yields the pods in the node's domain that a term of the holder may be about.
func (c *Cluster) near(n *Node, holder *corev1.Pod, term corev1.PodAffinityTerm, gone *corev1.Pod) iter.Seq[*corev1.Pod] {
	domain, anchors := c.domainOf(n, term.TopologyKey), anchorsOf(holder, term)
	if len(domain) <= 1 || slices.Contains(anchors, anchor{}) {
		return podsOn(slices.Values(domain), gone)
	}
	return func(yield func(*corev1.Pod) bool) {
		for _, a := range anchors {
			for _, pod := range c.labelled(a) {
				on := c.nodeOf[pod]
				isNear := on != nil && pod != gone && sameDomain(n, on, term.TopologyKey)
				if isNear && !yield(pod) {
					return
				}
			}
		}
	}
}

// heldTerm is an affinity term with the pod that has it.
type heldTerm struct {
	pod  *corev1.Pod
	term corev1.PodAffinityTerm
}

// repulsions finds the anti-affinity terms that cover a node, and may be about a pod.
type repulsions struct {
	topologyKeys sets.Set[string]
	terms        map[reach][]heldTerm
}

type reach struct {
	topologyKey, domain string
	anchor
}

func newRepulsions() repulsions { return repulsions{sets.New[string](), map[reach][]heldTerm{}} }

func (r repulsions) add(pod *corev1.Pod, n *Node, terms []corev1.PodAffinityTerm) {
	for _, term := range terms {
		for _, covered := range reachesOf(pod, n, term) {
			r.topologyKeys.Insert(term.TopologyKey)
			r.terms[covered] = append(r.terms[covered], heldTerm{pod, term})
		}
	}
}

func (r repulsions) remove(pod *corev1.Pod, n *Node, terms []corev1.PodAffinityTerm) {
	for _, term := range terms {
		for _, covered := range reachesOf(pod, n, term) {
			r.terms[covered] = slices.DeleteFunc(r.terms[covered], func(held heldTerm) bool { return held.pod == pod })
		}
	}
}

func reachesOf(pod *corev1.Pod, n *Node, term corev1.PodAffinityTerm) (all []reach) {
	if !n.has(term.TopologyKey) {
		return nil
	}
	for _, a := range anchorsOf(pod, term) {
		all = append(all, reach{term.TopologyKey, n.Labels[term.TopologyKey], a})
	}
	return all
}

// repelledBy names the first pod with a term that keeps the given one from the node, or returns "".
func (c *Cluster) repelledBy(r repulsions, pod *corev1.Pod, n *Node, gone *corev1.Pod) string {
	var holders []*corev1.Pod
	for topologyKey := range r.topologyKeys {
		look := func(a anchor) {
			for _, held := range r.terms[reach{topologyKey, n.Labels[topologyKey], a}] {
				if n.has(topologyKey) && held.pod != gone && c.matcher(held.pod, held.term)(pod) {
					holders = append(holders, held.pod)
				}
			}
		}
		look(anchor{})
		for key, value := range pod.Labels {
			look(anchor{pod.Namespace, key, value})
			look(anchor{"", key, value})
		}
	}
	return firstMatch(slices.Values(holders), func(*corev1.Pod) bool { return true })
}
