package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelpers "k8s.io/component-helpers/resource"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Pod is a pod that is yet to be scheduled.
type Pod struct {
	*corev1.Pod
	Requests corev1.ResourceList
	Claims   []snapshot.Name
	// ForbiddenLabels keep the pod off the nodes that have them, whatever its own affinity says.
	ForbiddenLabels []corev1.NodeSelectorRequirement
	// Replaces is the running pod that this one takes over from.
	Replaces *corev1.Pod
}

// Cluster is the scheduler's view of the nodes, with the moves planned so far counted as made.
type Cluster struct {
	s     *snapshot.Snapshot
	nodes map[string]*Node
	// antiAffinities indexes required anti-affinity by the label, then the value, of the domain it covers.
	antiAffinities map[string]map[string][]heldTerm
	// scoringPods holds the pods with affinity or soft anti-affinity, and their nodes.
	scoringPods map[*corev1.Pod]*Node
	// hostnames counts the nodes with each hostname label, filled on first use.
	hostnames map[string]int
}

// Node is a node with its pods.
type Node struct {
	*corev1.Node
	pods []*corev1.Pod
	// requests holds each pod's, filled on first use: most nodes are never asked.
	requests map[*corev1.Pod]corev1.ResourceList
	used     corev1.ResourceList
}

// heldTerm is an affinity term with the pod that has it.
type heldTerm struct {
	pod  *corev1.Pod
	term corev1.PodAffinityTerm
}

// NewCluster returns the view of a snapshot, less some pods, with the nodes in assumeReady as they will be once they are back.
func NewCluster(s *snapshot.Snapshot, assumeReady []string, without sets.Set[*corev1.Pod]) *Cluster {
	c := &Cluster{
		s: s, nodes: make(map[string]*Node, len(s.Nodes)),
		antiAffinities: map[string]map[string][]heldTerm{}, scoringPods: map[*corev1.Pod]*Node{},
	}
	for name, n := range s.Nodes {
		if slices.Contains(assumeReady, name) {
			n = health.Recovered(n, s.DrainTaint())
		}
		c.nodes[name] = &Node{Node: n}
	}
	for _, pod := range s.Pods {
		goneOnceBack := pod.DeletionTimestamp != nil && slices.Contains(assumeReady, pod.Spec.NodeName)
		takesRoom := !objects.PodEnded(pod) && !goneOnceBack && !without.Has(pod)
		if n := c.nodes[pod.Spec.NodeName]; n != nil && takesRoom {
			c.place(pod, n)
		}
	}
	return c
}

// Node returns the named node, or nil.
func (c *Cluster) Node(name string) *Node { return c.nodes[name] }

// Reserve places a pod that is on its way to a node, unless one that arrived accepts is already there.
func (c *Cluster) Reserve(pod *corev1.Pod, node string, arrived func(*corev1.Pod) bool) {
	if n := c.nodes[node]; n != nil && !slices.ContainsFunc(n.pods, arrived) {
		c.place(pod, n)
	}
}

// Ready reports whether the node exists and is Ready.
func (c *Cluster) Ready(name string) bool {
	if c.nodes[name] == nil {
		return false
	}
	ready, _ := objects.NodeReady(c.nodes[name].Node)
	return ready
}

func (c *Cluster) place(pod *corev1.Pod, n *Node) {
	n.pods = append(n.pods, pod)
	if n.used != nil {
		n.count(pod)
	}
	if a := pod.Spec.Affinity; a != nil && (a.PodAffinity != nil || softAntiAffinity(pod) != nil) {
		c.scoringPods[pod] = n
	}
	for _, term := range requiredAntiAffinity(pod) {
		if value, ok := n.Labels[term.TopologyKey]; ok {
			if c.antiAffinities[term.TopologyKey] == nil {
				c.antiAffinities[term.TopologyKey] = map[string][]heldTerm{}
			}
			c.antiAffinities[term.TopologyKey][value] = append(c.antiAffinities[term.TopologyKey][value], heldTerm{pod, term})
		}
	}
}

// Move counts a planned move as made.
func (c *Cluster) Move(next *Pod, to string) {
	c.remove(next.Replaces, c.nodes[next.Replaces.Spec.NodeName])
	c.place(next.Pod, c.nodes[to])
}

// MoveBack undoes Move.
func (c *Cluster) MoveBack(next *Pod, to string) {
	c.remove(next.Pod, c.nodes[to])
	c.place(next.Replaces, c.nodes[next.Replaces.Spec.NodeName])
}

func (c *Cluster) remove(pod *corev1.Pod, n *Node) {
	at := slices.Index(n.pods, pod)
	if at < 0 { // A view without departing pods never placed it.
		return
	}
	n.pods = slices.Delete(n.pods, at, at+1)
	delete(c.scoringPods, pod)
	for name, quantity := range n.requests[pod] {
		left := n.used[name].DeepCopy()
		left.Sub(quantity)
		n.used[name] = left
	}
	for _, term := range requiredAntiAffinity(pod) {
		if value, ok := n.Labels[term.TopologyKey]; ok {
			domains := c.antiAffinities[term.TopologyKey]
			domains[value] = slices.DeleteFunc(domains[value], func(r heldTerm) bool { return r.pod == pod })
		}
	}
}

func (n *Node) has(label string) bool {
	_, has := n.Labels[label]
	return has
}

func (n *Node) usage() corev1.ResourceList {
	if n.used == nil {
		n.used, n.requests = corev1.ResourceList{}, map[*corev1.Pod]corev1.ResourceList{}
		for _, pod := range n.pods {
			n.count(pod)
		}
	}
	return n.used
}

func (n *Node) count(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" { // One that is only planned, whose whole request is stated at pod level.
		n.requests[pod] = pod.Spec.Resources.Requests
	} else {
		n.requests[pod] = RequestsOf(pod)
	}
	AddTo(n.used, n.requests[pod])
}

// RequestsOf returns what a pod takes of its node.
func RequestsOf(pod *corev1.Pod) corev1.ResourceList {
	return resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})
}

// AddTo adds to a sum of resources.
func AddTo(sum, more corev1.ResourceList) {
	for name, quantity := range more {
		total := sum[name].DeepCopy()
		total.Add(quantity)
		sum[name] = total
	}
}
