package home

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// SteeringWeight is the weight of the term that the webhook adds to a launcher pod.
const SteeringWeight = 100

// SteeringTerm returns that term.
func SteeringTerm(node string) corev1.PreferredSchedulingTerm {
	return corev1.PreferredSchedulingTerm{Weight: SteeringWeight, Preference: corev1.NodeSelectorTerm{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}
}

// Heading is what steering needs of a VM's entry in the record.
type Heading struct {
	Home     string
	Starting state.Key
}

// HeadingOf returns that.
func HeadingOf(vm homes.VM) Heading {
	return Heading{unique.Make(vm.Current().Home).Value(), vm.Starting}
}

// Steering is all that the choice of a node for a new launcher pod depends on.
type Steering struct {
	Settings   config.Settings
	State      *state.Summary
	DrainTaint string
	// Nodes need not have the labels that Unjudged names.
	Nodes map[string]*corev1.Node
	Now   time.Time
}

// Unjudged reports whether a label is one of the hundreds that KubeVirt generates for each node.
func Unjudged(key string) bool { return strings.Contains(key, "node.kubevirt.io/") }

// Target returns the node that a new pod of the VMI should prefer, or "".
func (s Steering) Target(pod *corev1.Pod, vmi VMI, heading Heading) string {
	for _, restart := range s.State.Restarts {
		if restart.Subject.UID != vmi.Owner {
			continue
		}
		if restart.Steered {
			return restart.To
		}
		return "" // It was planned on the pod as it is.
	}
	node := s.Nodes[heading.Home]
	previousStartHung := heading.Starting != "" && heading.Starting != vmi.Instance
	switch {
	case node == nil, vmi.Node == heading.Home, s.Settings.Mode != config.Active, stamp.Never(stamp.MetaOf(pod.ObjectMeta)) != "":
	case previousStartHung, s.State.Unfit.Has(homes.KeyOf(vmi.Owner)):
	case s.aGateIsKnownToBeClosed(node), s.outweighed(pod.Spec.Affinity, node.Name):
	default:
		return node.Name
	}
	return ""
}

// FollowsAFailure reports whether a VMI's last migration failed. KubeVirt tries an evacuation again and again, and
// steering each try to a node where it hangs would hold the drain.
func FollowsAFailure(w *snapshot.Workload) bool {
	for _, m := range slices.Backward(w.Migrations) {
		if m.IsFinal() {
			return m.Status.Phase == virtv1.MigrationFailed
		}
	}
	last := w.VMI.Status.MigrationState
	return last != nil && last.Failed
}

// aGateIsKnownToBeClosed also holds if anything has happened to the node that boot-watch has yet to see.
func (s Steering) aGateIsKnownToBeClosed(node *corev1.Node) bool {
	record := s.State.Nodes[node.Name]
	if record == nil {
		return true
	}
	_, unseen := record.Observe(health.Sighting{Node: node, DrainTaint: s.DrainTaint, Now: s.Now})
	return record.GateClosed || len(unseen) > 0 || !gates.OfNode(node, *record, s.Settings, s.DrainTaint, s.Now).Open
}

// outweighed reports whether the pod's own affinity prefers another node, or might.
func (s Steering) outweighed(affinity *corev1.Affinity, node string) bool {
	return hasUnjudgedTerms(affinity) || len(Terms(affinity)) > 0 && NewRanker(slices.Collect(maps.Values(s.Nodes))...).Rank(affinity).AwayOn(node)
}

func hasUnjudgedTerms(affinity *corev1.Affinity) bool {
	return slices.ContainsFunc(Terms(affinity), func(term corev1.PreferredSchedulingTerm) bool {
		return slices.ContainsFunc(term.Preference.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool { return Unjudged(e.Key) })
	})
}
