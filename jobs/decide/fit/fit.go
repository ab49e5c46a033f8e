// Package fit holds the scheduler's rules: may a pod go to a node, is there room, and does a soft rule speak against it.
package fit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/model/text"
)

// Filter says which of the scheduler's filters, room aside, would keep the pod off the node, or
// returns "". The pod named by gone is left out of account.
func (c *Cluster) Filter(next *Pod, n *Node, gone *corev1.Pod) string {
	if why := cmp.Or(Untolerated(next.Pod, n, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute), unselected(next, n)); why != "" {
		return why
	}
	return cmp.Or(
		c.podAffinity(next.Pod, n, gone), c.AntiAffinity(next.Pod, n, gone), c.spread(next, n, gone),
		portInUse(next.Pod, n, gone), c.volumeTopology(next, n))
}

func tolerates(pod *corev1.Pod, taint *corev1.Taint) bool {
	return schedulinghelpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, taint, true)
}

// Untolerated names a taint of the given effects that the pod does not tolerate, or returns "".
func Untolerated(pod *corev1.Pod, n *Node, effects ...corev1.TaintEffect) string {
	for _, taint := range n.Spec.Taints {
		if slices.Contains(effects, taint.Effect) && !tolerates(pod, &taint) {
			return "the VM does not tolerate the taint " + taint.ToString()
		}
	}
	return ""
}

func unselected(next *Pod, n *Node) string {
	if missing := MissingLabels(next.Spec.NodeSelector, n); missing != "" {
		return "the VM's node selector needs " + missing
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(next.Pod).Match(n.Node); !matches { // A bad term matches nothing.
		return "it does not match the VM's required node affinity"
	}
	for _, forbidden := range next.ForbiddenLabels {
		if _, has := n.Labels[forbidden.Key]; has {
			return "KubeVirt keeps the VM off nodes labelled " + forbidden.Key
		}
	}
	return ""
}

// MissingLabels names the wanted labels that the node lacks, or returns "".
func MissingLabels(wanted labels.Set, n *Node) string {
	var missing []string
	for key, value := range wanted {
		if have, ok := n.Labels[key]; !ok || have != value {
			missing = append(missing, key+"="+value)
		}
	}
	// A CPU model says more than the features that come with it.
	slices.SortFunc(missing, func(a, b string) int { return strings.Compare(b, a) })
	return text.SomeOf(missing)
}

// SharesHostname reports whether another node has the same hostname label.
func (c *Cluster) SharesHostname(n *Node) bool { return len(c.domainOf(n, corev1.LabelHostname)) > 1 }

// HostPorts returns the ports that a pod takes on its node.
func HostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range c.Ports {
			if port.HostPort > 0 && (i < len(pod.Spec.Containers) || c.RestartPolicy != nil) {
				port.Protocol, port.HostIP = cmp.Or(port.Protocol, corev1.ProtocolTCP), cmp.Or(port.HostIP, anyAddress)
				ports = append(ports, port)
			}
		}
	}
	return ports
}

const anyAddress = "0.0.0.0"

func portInUse(pod *corev1.Pod, n *Node, gone *corev1.Pod) string {
	for _, want := range HostPorts(pod) {
		clashes := func(have corev1.ContainerPort) bool {
			return have.HostPort == want.HostPort && have.Protocol == want.Protocol &&
				(have.HostIP == want.HostIP || have.HostIP == anyAddress || want.HostIP == anyAddress)
		}
		if slices.ContainsFunc(n.pods, func(other *corev1.Pod) bool { return other != gone && slices.ContainsFunc(HostPorts(other), clashes) }) {
			return fmt.Sprintf("host port %d/%s is in use", want.HostPort, want.Protocol)
		}
	}
	return ""
}

func (c *Cluster) volumeTopology(next *Pod, n *Node) string {
	for _, claim := range next.Claims {
		volume := c.s.VolumeOf(claim)
		if volume == nil || c.s.Claims[claim].DeletionTimestamp != nil {
			return "claim " + claim.Name + " is missing, unbound or being deleted"
		}
		reachable := volumehelpers.CheckNodeAffinity(volume, n.Labels) == nil
		for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
			if allowed, here := volume.Labels[key], n.Labels[key]; allowed != "" && here != "" {
				reachable = reachable && slices.Contains(strings.Split(allowed, "__"), here)
			}
		}
		if !reachable {
			return fmt.Sprintf("volume %s (claim %s) cannot be reached from it", volume.Name, claim.Name)
		}
	}
	return ""
}

// MissingDriver names a CSI driver that the pod needs and the node lacks, or returns "". The scheduler overlooks that.
func (c *Cluster) MissingDriver(next *Pod, n *Node) string {
	for _, claim := range next.Claims {
		volume := c.s.VolumeOf(claim)
		if volume == nil || volume.Spec.CSI == nil {
			continue
		}
		driver, csiNode := volume.Spec.CSI.Driver, c.s.CSINodes[n.Name]
		if csiNode == nil || !slices.ContainsFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver }) {
			return fmt.Sprintf("CSI driver %s, which claim %s needs, is not registered in its CSINode", driver, claim.Name)
		}
	}
	return ""
}

// Shortage says what the node lacks for the pod and by how much, or returns "".
func Shortage(next *Pod, n *Node) string {
	if HasRoom(next, n) {
		return ""
	}
	var short []string
	if most := n.Status.Allocatable.Pods().Value(); n.isFullOfPods() {
		short = append(short, fmt.Sprintf("pods is short by %d (it allows %d)", int64(len(n.pods))+1-most, most))
	}
	for _, name := range slices.Sorted(maps.Keys(next.Requests)) {
		if want := next.Requests[name]; n.lacks(name, want) {
			lack := want.DeepCopy()
			lack.Sub(n.Free(name))
			short = append(short, fmt.Sprintf("%s is short by %s (the VM needs %s)", name, rounded(name, lack), rounded(name, want)))
		}
	}
	return strings.Join(short, ", ")
}

// HasRoom is Shortage without the words.
func HasRoom(next *Pod, n *Node) bool {
	for name, want := range next.Requests {
		if n.lacks(name, want) {
			return false
		}
	}
	return !n.isFullOfPods()
}

func (n *Node) lacks(name corev1.ResourceName, want resource.Quantity) bool {
	return want.Sign() > 0 && want.Cmp(n.Free(name)) > 0
}

func (n *Node) isFullOfPods() bool {
	most, limited := n.Status.Allocatable[corev1.ResourcePods]
	return limited && int64(len(n.pods)) >= most.Value()
}

// rounded prints bytes in whole MiB: sums of binary and decimal units are otherwise unreadable.
func rounded(name corev1.ResourceName, q resource.Quantity) string {
	const mebi = 1 << 20
	inBytes := name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || name == corev1.ResourceStorage ||
		strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
	switch {
	case inBytes:
		return resource.NewQuantity((q.Value()+mebi-1)/mebi*mebi, resource.BinarySI).String()
	case q.Format == resource.BinarySI: // Only its unit shows that a device's resource is a size.
		return q.String()
	}
	return resource.NewMilliQuantity(q.MilliValue(), resource.DecimalSI).String()
}

// TiedElsewhere names a volume whose node affinity leaves the node out by a field, or returns "". The scheduler overlooks that.
func (c *Cluster) TiedElsewhere(next *Pod, n *Node) string {
	for _, claim := range next.Claims {
		volume := c.s.VolumeOf(claim)
		if volume == nil || volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
			continue
		}
		if matches, _ := schedulinghelpers.MatchNodeSelectorTerms(n.Node, volume.Spec.NodeAffinity.Required); !matches { // A bad term matches nothing.
			return fmt.Sprintf("volume %s (claim %s) is on another node", volume.Name, claim.Name)
		}
	}
	return ""
}
