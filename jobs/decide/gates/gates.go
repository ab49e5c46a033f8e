// Package gates says whether a node is really fit to take VMs. It is a pure function of a snapshot and a time.
package gates

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/daemons"
	"vmfailback.io/failback/jobs/decide/storage"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// Name names a gate.
type Name string

// The gates, in the order they are checked. Before the last two, each storage system has one of its own name.
const (
	NodeReady Name = "NodeReady"
	Fenced    Name = "Fenced"
	Cordoned  Name = "Cordoned"
	Held      Name = "Held"
	Flapping  Name = "Flapping"
	Pressure  Name = "Pressure"
	Settling  Name = "Settling"
	DaemonSet Name = "DaemonSet"
	KubeVirt  Name = "KubeVirt"
)

// Gate is the first closed gate of a node, unless Open. Its zero value is closed.
type Gate struct {
	Open    bool   `json:"open"`
	Name    Name   `json:"name,omitempty"`
	Message string `json:"message,omitempty"`
	// OpensAt is set if time alone will open it.
	OpensAt time.Time `json:"opensAt,omitzero"`
}

// Checker checks the gates of a snapshot's nodes.
type Checker struct {
	s       *snapshot.Snapshot
	now     time.Time
	storage []storage.System
	daemons daemons.Pods
	// assumed holds the nodes whose gates are taken to be open.
	assumed sets.Set[string]
	checked map[string]Gate
	// virt is filled on first use.
	virt *virtPods
}

// New returns a Checker for a snapshot at a time.
func New(s *snapshot.Snapshot, now time.Time) *Checker {
	namespaces := sets.New[string]()
	for _, name := range s.Settings.ReadyDaemonSets {
		namespaces.Insert(name.Namespace)
	}
	return &Checker{s: s, now: now, storage: storage.Systems(s), daemons: daemons.Index(s, namespaces), assumed: sets.New[string](), checked: map[string]Gate{}}
}

// AssumeOpen makes every gate of the node pass.
func (c *Checker) AssumeOpen(node string) {
	c.checked[node] = Gate{Open: true}
	c.assumed.Insert(node)
}

// Check returns the state of a node's gates.
func (c *Checker) Check(node *corev1.Node) Gate {
	gate, known := c.checked[node.Name]
	if !known {
		gate = c.check(node)
		c.checked[node.Name] = gate
	}
	return gate
}

// OfNode checks the gates that the Node and boot-watch's record of it decide alone.
func OfNode(node *corev1.Node, record state.Node, settings config.Settings, drainTaint string, now time.Time) Gate {
	hold, held := node.Annotations[names.Hold]
	settled := record.BackAt(node, now).Add(settings.SettleTime)
	// These follow the node's state a moment late. Until they go, a plan would find the node unsuitable.
	stale := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeUnschedulable || t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
	})
	switch trouble := health.Trouble(node, drainTaint); {
	case trouble == health.Down:
		return Gate{Name: NodeReady, Message: "the node is not Ready"}
	case trouble == health.Fenced:
		return Gate{Name: Fenced, Message: fmt.Sprintf("the node is back, but still fenced; run `kubectl taint node %s %s-`", node.Name, corev1.TaintNodeOutOfService)}
	case trouble == health.Drained:
		return Gate{Name: Cordoned, Message: "the node is cordoned"}
	case trouble == health.Tainted:
		return Gate{Name: Cordoned, Message: "the node has KubeVirt's drain taint " + health.DrainTaintOn(node, drainTaint)}
	case held:
		return Gate{Name: Held, Message: fmt.Sprintf("the node is held (%s) by annotation %s", cmp.Or(text.Plain(hold), "no reason given"), names.Hold)}
	case record.Flapping(settings, now):
		return Gate{Name: Flapping, OpensAt: record.FlappingUntil,
			Message: fmt.Sprintf("the node is flapping: it came back %d times within %s, and gets no VMs until %s", settings.FlapLimit, settings.FlapWindow, text.Time(record.FlappingUntil))}
	case trouble == health.Pressure:
		return Gate{Name: Pressure, Message: fmt.Sprintf("the node reports %s", health.PressureOn(node))}
	case now.Before(settled) && record.Unrecorded: // A time that is promised must not slip.
		return Gate{Name: Settling, Message: fmt.Sprintf("the node is settling for %s (settleTime), once boot-watch has seen it come back", settings.SettleTime)}
	case now.Before(settled):
		return Gate{Name: Settling, OpensAt: settled, Message: "the node is settling until " + text.Time(settled) + " (settleTime)"}
	case stale >= 0:
		return Gate{Name: Settling, Message: "Kubernetes has yet to lift the taint " + node.Spec.Taints[stale].Key}
	}
	return Gate{Open: true}
}

// Unavailable reports whether the gate takes someone's act, or long, to open. Nobody waits for such a node.
func (g Gate) Unavailable() bool {
	return slices.Contains([]Name{NodeReady, Fenced, Cordoned, Held, Flapping}, g.Name)
}

func (c *Checker) check(node *corev1.Node) Gate {
	record, bootedAfter := c.s.State.Node(node.Name), c.bootedAfter(node)
	if gate := OfNode(node, record, c.s.Settings, c.s.DrainTaint(), c.now); !gate.Open {
		return gate
	}
	for _, system := range c.storage {
		if why := system.NodeProblem(node, bootedAfter); why != "" {
			return Gate{Name: Name(system.Name()), Message: why}
		}
	}
	if why := c.daemonSets(node, bootedAfter); why != "" {
		return Gate{Name: DaemonSet, Message: why}
	}
	if why := c.kubeVirt(node, record); why != "" {
		return Gate{Name: KubeVirt, Message: why}
	}
	return Gate{Open: true}
}

// bootedAfter returns the time before which a pod's status is stale. A kubelet soon brings every status up to date,
// so one that still seems stale after that only shows that the node's clock is behind.
func (c *Checker) bootedAfter(node *corev1.Node) time.Time {
	const staleFor = 15 * time.Minute
	record, known := c.s.State.Node(node.Name), c.s.State.Nodes[node.Name] != nil
	back := record.BackAt(node, c.now)
	switch {
	case c.now.Sub(back) > staleFor:
		return time.Time{}
	case known:
		return record.BootedAfter
	}
	// With no record, the last change of Ready may have been a boot. Pods can start a little before it.
	return back.Add(-time.Minute)
}

// ForClaims says what the volumes behind some claims still lack on a node whose gates are open, or returns "".
func (c *Checker) ForClaims(node *corev1.Node, claims []snapshot.Name) string {
	if c.assumed.Has(node.Name) {
		return ""
	}
	for _, claim := range claims {
		for _, system := range c.storage {
			if why := system.AttachProblem(claim, node, c.bootedAfter(node)); why != "" {
				return why
			}
		}
	}
	return ""
}

func (c *Checker) daemonSets(node *corev1.Node, bootedAfter time.Time) string {
	part := c.s.Parts.DaemonSets
	for _, name := range c.s.Settings.ReadyDaemonSets {
		switch ds := c.s.DaemonSets[name]; {
		case part.Unknown() != "":
			return "could not read the DaemonSets that readyDaemonSets names: " + part.Unknown()
		case part.Status == snapshot.NotInstalled: // A file without that kind.
		case ds == nil:
			return fmt.Sprintf("there is no DaemonSet %s, which readyDaemonSets names", name)
		case daemons.BelongsOn(ds, node) && c.daemons.Problem(ds, node.Name, bootedAfter) != "":
			return fmt.Sprintf("DaemonSet %s %s", name, c.daemons.Problem(ds, node.Name, bootedAfter))
		}
	}
	return ""
}
