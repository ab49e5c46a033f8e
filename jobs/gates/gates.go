// Package gates says whether a node is really fit to take VMs. It is a pure function of a snapshot and a time.
package gates

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
)

// Name names a gate.
type Name string

// The gates, in the order they are checked.
const (
	NodeReady Name = "NodeReady"
	Cordoned  Name = "Cordoned"
	Held      Name = "Held"
	Flapping  Name = "Flapping"
	Pressure  Name = "Pressure"
	Settling  Name = "Settling"
	Longhorn  Name = "Longhorn"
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

// Keeper checks the gates of a snapshot's nodes.
type Keeper struct {
	s          *snapshot.Snapshot
	now        time.Time
	podsByNode map[string][]*corev1.Pod
	checked    map[string]Gate
	// handlers caches unreadyHandlers, which is the same for every node.
	handlers *string
}

// New returns a Keeper for a snapshot at a time.
func New(s *snapshot.Snapshot, now time.Time) *Keeper {
	k := &Keeper{s: s, now: now, podsByNode: map[string][]*corev1.Pod{}, checked: map[string]Gate{}}
	longhorn := s.LonghornNamespaces()
	for _, pod := range s.Pods {
		if longhorn.Has(pod.Namespace) {
			k.podsByNode[pod.Spec.NodeName] = append(k.podsByNode[pod.Spec.NodeName], pod)
		}
	}
	return k
}

// AssumeOpen makes every gate of the node pass.
func (k *Keeper) AssumeOpen(node string) { k.checked[node] = Gate{Open: true} }

// Check returns the state of a node's gates.
func (k *Keeper) Check(node *corev1.Node) Gate {
	gate, known := k.checked[node.Name]
	if !known {
		gate = k.check(node)
		k.checked[node.Name] = gate
	}
	return gate
}

func (k *Keeper) check(node *corev1.Node) Gate {
	record := k.s.State.Nodes[node.Name]
	ready, back := kube.NodeReady(node)
	// With no record, the last change of Ready may have been a boot. Pods can start a little before it.
	bootedAfter := back.Add(-time.Minute)
	if record == nil {
		record = &state.Node{}
	} else {
		bootedAfter = record.BootedAfter
	}
	if record.ReturnedAt.After(back) {
		back = record.ReturnedAt
	}
	hold, held := node.Annotations[names.Hold]
	settled, pressure := back.Add(k.s.Settings.SettleTime), pressureOn(node)
	switch {
	case !ready:
		return Gate{Name: NodeReady, Message: "the node is not Ready"}
	case node.Spec.Unschedulable:
		return Gate{Name: Cordoned, Message: "the node is cordoned"}
	case held:
		return Gate{Name: Held, Message: fmt.Sprintf("the node is held (%s) by annotation %s", cmp.Or(hold, "no reason given"), names.Hold)}
	case k.now.Before(record.FlappingUntil):
		return Gate{Name: Flapping, OpensAt: record.FlappingUntil,
			Message: "the node is flapping: it returned three times within an hour, and is held until " + Format(record.FlappingUntil)}
	case pressure != "":
		return Gate{Name: Pressure, Message: fmt.Sprintf("the node reports %s", pressure)}
	case k.now.Before(settled):
		return Gate{Name: Settling, OpensAt: settled, Message: "the node is settling until " + Format(settled) + " (settleTime)"}
	}
	if why := k.longhorn(node, bootedAfter); why != "" {
		return Gate{Name: Longhorn, Message: why}
	}
	if why := k.kubeVirt(node, back); why != "" {
		return Gate{Name: KubeVirt, Message: why}
	}
	return Gate{Open: true}
}

func pressureOn(node *corev1.Node) corev1.NodeConditionType {
	for _, c := range node.Status.Conditions {
		switch c.Type {
		case corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable:
			if c.Status == corev1.ConditionTrue {
				return c.Type
			}
		}
	}
	return ""
}

// Format prints a time as every message does.
func Format(t time.Time) string { return t.UTC().Format(time.RFC3339) }
