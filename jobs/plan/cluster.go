package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelpers "k8s.io/component-helpers/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/snapshot"
)

// cluster is the scheduler's view of the nodes, with the moves planned so far counted as made.
type cluster struct {
	nodes      map[string]*node
	namespaces map[string]*corev1.Namespace
	budgets    map[string][]*policyv1.PodDisruptionBudget
	// repellers indexes required anti-affinity by the label, then the value, of the domain it covers.
	repellers map[string]map[string][]repeller
	// opinionated holds the pods with affinity or soft anti-affinity, and their nodes.
	opinionated map[*corev1.Pod]*node
	// hostnames counts the nodes with each hostname label, filled on first use.
	hostnames map[string]int
}

type node struct {
	*corev1.Node
	pods []*corev1.Pod
	// requests holds each pod's, filled on first use: most nodes are never asked.
	requests map[*corev1.Pod]corev1.ResourceList
	used     corev1.ResourceList
}

type repeller struct {
	pod  *corev1.Pod
	term corev1.PodAffinityTerm
}

func newCluster(s *snapshot.Snapshot, assumeReady []string, without sets.Set[*corev1.Pod]) *cluster {
	c := &cluster{
		nodes: make(map[string]*node, len(s.Nodes)), namespaces: s.Namespaces,
		budgets: map[string][]*policyv1.PodDisruptionBudget{}, repellers: map[string]map[string][]repeller{}, opinionated: map[*corev1.Pod]*node{},
	}
	for name, n := range s.Nodes {
		if slices.Contains(assumeReady, name) {
			n = recovered(n)
		}
		c.nodes[name] = &node{Node: n}
	}
	for _, pod := range s.Pods {
		leaving := pod.DeletionTimestamp != nil && slices.Contains(assumeReady, pod.Spec.NodeName)
		if n := c.nodes[pod.Spec.NodeName]; n != nil && !kube.PodEnded(pod) && !leaving && !without.Has(pod) {
			c.place(pod, n)
		}
	}
	for _, move := range s.State.InFlight {
		if n := c.nodes[move.To]; n != nil && !slices.ContainsFunc(n.pods, func(pod *corev1.Pod) bool { return madeBy(move, pod) }) {
			c.place(standIn(move), n)
		}
	}
	for _, budget := range s.Budgets {
		c.budgets[budget.Namespace] = append(c.budgets[budget.Namespace], budget)
	}
	return c
}

// recovered returns the node as it will be once it is back.
func recovered(n *corev1.Node) *corev1.Node {
	n = n.DeepCopy()
	n.Spec.Unschedulable = false
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	metav1.SetMetaDataLabel(&n.ObjectMeta, virtv1.NodeSchedulable, "true")
	return n
}

func (c *cluster) ready(name string) bool {
	if c.nodes[name] == nil {
		return false
	}
	ready, _ := kube.NodeReady(c.nodes[name].Node)
	return ready
}

func (c *cluster) place(pod *corev1.Pod, n *node) {
	if n.pods = append(n.pods, pod); n.used != nil {
		n.count(pod)
	}
	if a := pod.Spec.Affinity; a != nil && (a.PodAffinity != nil || softAntiAffinity(pod) != nil) {
		c.opinionated[pod] = n
	}
	for _, term := range requiredAntiAffinity(pod) {
		if value, ok := n.Labels[term.TopologyKey]; ok {
			if c.repellers[term.TopologyKey] == nil {
				c.repellers[term.TopologyKey] = map[string][]repeller{}
			}
			c.repellers[term.TopologyKey][value] = append(c.repellers[term.TopologyKey][value], repeller{pod, term})
		}
	}
}

// move counts a planned move as made.
func (c *cluster) move(next *nextPod, to string) {
	c.remove(next.w.Pod)
	c.place(next.pod, c.nodes[to])
}

func (c *cluster) remove(pod *corev1.Pod) {
	n := c.nodes[pod.Spec.NodeName]
	at := slices.Index(n.pods, pod)
	if at < 0 { // A view without departing pods never placed it.
		return
	}
	n.pods = slices.Delete(n.pods, at, at+1)
	delete(c.opinionated, pod)
	for name, quantity := range n.requests[pod] {
		left := n.used[name].DeepCopy()
		left.Sub(quantity)
		n.used[name] = left
	}
	for _, term := range requiredAntiAffinity(pod) {
		if value, ok := n.Labels[term.TopologyKey]; ok {
			domains := c.repellers[term.TopologyKey]
			domains[value] = slices.DeleteFunc(domains[value], func(r repeller) bool { return r.pod == pod })
		}
	}
}

func (n *node) has(label string) bool {
	_, has := n.Labels[label]
	return has
}

func (n *node) usage() corev1.ResourceList {
	if n.used == nil {
		n.used, n.requests = corev1.ResourceList{}, map[*corev1.Pod]corev1.ResourceList{}
		for _, pod := range n.pods {
			n.count(pod)
		}
	}
	return n.used
}

func (n *node) count(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" { // One that is only planned, whose whole request is stated at pod level.
		n.requests[pod] = pod.Spec.Resources.Requests
	} else {
		n.requests[pod] = requestsOf(pod)
	}
	addTo(n.used, n.requests[pod])
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	return resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})
}

func addTo(sum, more corev1.ResourceList) {
	for name, quantity := range more {
		total := sum[name].DeepCopy()
		total.Add(quantity)
		sum[name] = total
	}
}
