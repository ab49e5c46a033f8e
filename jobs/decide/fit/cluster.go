package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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
	// nodeOf holds nil for a pod that has been removed.
	nodeOf map[*corev1.Pod]*Node
	// required and preferred hold the anti-affinity terms, and attracting the pods with affinity.
	required, preferred repulsions
	attracting          sets.Set[*corev1.Pod]
	// These are filled on first use. domains holds the nodes by a label's key and value, and admitting the answers of Admitting.
	byLabel   labelIndex
	domains   map[string]map[string][]*Node
	admitting map[string]int
}

// Node is a node with its pods.
type Node struct {
	*corev1.Node
	pods []*corev1.Pod
	// requests holds each pod's, filled on first use: most nodes are never asked.
	requests map[*corev1.Pod]corev1.ResourceList
	used     corev1.ResourceList
}

// NewCluster returns the view of a snapshot, less some pods, with the nodes in assumeReady as they will be once they are back.
func NewCluster(s *snapshot.Snapshot, assumeReady []string, without sets.Set[*corev1.Pod]) *Cluster {
	c := &Cluster{
		s: s, nodes: make(map[string]*Node, len(s.Nodes)),
		nodeOf: make(map[*corev1.Pod]*Node, len(s.Pods)), required: newRepulsions(), preferred: newRepulsions(), attracting: sets.New[*corev1.Pod](),
		byLabel: labelIndex{sets.New[string](), map[anchor][]*corev1.Pod{}}, domains: map[string]map[string][]*Node{}, admitting: map[string]int{},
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
	if _, indexed := c.nodeOf[pod]; !indexed {
		for key := range c.byLabel.keys {
			c.byLabel.add(pod, key)
		}
	}
	c.nodeOf[pod] = n
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		c.attracting.Insert(pod)
	}
	c.required.add(pod, n, requiredAntiAffinity(pod))
	c.preferred.add(pod, n, softAntiAffinity(pod))
}

// NodeOf returns the node that a pod takes room on, or nil.
func (c *Cluster) NodeOf(pod *corev1.Pod) *Node { return c.nodeOf[pod] }

// Move counts a planned move as made, until the returned function is called.
func (c *Cluster) Move(next *Pod, to string) (undo func()) {
	putBack := c.Lift(next.Replaces)
	c.place(next.Pod, c.nodes[to])
	return func() {
		c.Lift(next.Pod)
		putBack()
	}
}

// Lift takes a pod off its node, until the returned function is called.
func (c *Cluster) Lift(pod *corev1.Pod) (putBack func()) {
	n := c.nodeOf[pod]
	if n == nil { // A view without departing pods never placed it.
		return func() {}
	}
	at := slices.Index(n.pods, pod)
	n.pods, c.nodeOf[pod] = slices.Delete(n.pods, at, at+1), nil
	for name, quantity := range n.requests[pod] {
		left := n.used[name].DeepCopy()
		left.Sub(quantity)
		n.used[name] = left
	}
	c.attracting.Delete(pod)
	c.required.remove(pod, n, requiredAntiAffinity(pod))
	c.preferred.remove(pod, n, softAntiAffinity(pod))
	return func() { c.place(pod, n) }
}

// Pods returns those that take room on the node.
func (n *Node) Pods() []*corev1.Pod { return slices.Clone(n.pods) }

// Free returns how much of a resource is left.
func (n *Node) Free(name corev1.ResourceName) resource.Quantity {
	free := n.Status.Allocatable[name].DeepCopy()
	if name == corev1.ResourcePods {
		free.Sub(*resource.NewQuantity(int64(len(n.pods)), resource.DecimalSI))
	} else {
		free.Sub(n.usage()[name])
	}
	return free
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
	} else if n.requests[pod] == nil {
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
