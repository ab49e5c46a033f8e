package remember

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// Steering is all that the choice of a node for a new launcher pod depends on.
type Steering struct {
	Settings config.Settings
	State    *state.Summary
	// Nodes need not have the labels that Unjudged names.
	Nodes []*corev1.Node
}

// Unjudged reports whether a label is one of the hundreds that KubeVirt generates for each node.
func Unjudged(key string) bool { return strings.Contains(key, "node.kubevirt.io/") }

// Target returns the node that a launcher pod should prefer, or "". awayFrom is its VM's remembered home, if it is away.
func (s Steering) Target(pod *corev1.Pod, owner state.Key, awayFrom string) string {
	for _, restart := range s.State.Restarts {
		if homes.KeyOf(restart.Subject.UID) != owner {
			continue
		}
		if restart.Steered {
			return restart.To
		}
		return "" // It was planned on the pod as it is.
	}
	at := slices.IndexFunc(s.Nodes, func(node *corev1.Node) bool { return node.Name == awayFrom })
	if at < 0 || s.Settings.Mode != config.Active || stamp.Never(stamp.MetaOf(pod.ObjectMeta)) != "" {
		return ""
	}
	if !gatesHaveOpened(s.State.Nodes[awayFrom], s.Nodes[at]) || s.outweighed(pod.Spec.Affinity, awayFrom) {
		return ""
	}
	return awayFrom
}

// gatesHaveOpened reports whether boot-watch has seen them open, and nothing has happened to the node since.
func gatesHaveOpened(record *state.Node, node *corev1.Node) bool {
	if record == nil || !record.Opened || record.Cordoned || metav1.HasAnnotation(node.ObjectMeta, names.Hold) {
		return false
	}
	return homes.Node{BootID: record.BootID, ReadySince: record.ReadySince}.Trouble(node) == ""
}

// outweighed reports whether the pod's own affinity prefers another node, or might.
func (s Steering) outweighed(affinity *corev1.Affinity, node string) bool {
	for _, term := range home.Terms(affinity) {
		if slices.ContainsFunc(term.Preference.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool { return Unjudged(e.Key) }) {
			return true
		}
	}
	return home.NewRanker(s.Nodes...).Rank(affinity).AwayOn(node)
}
