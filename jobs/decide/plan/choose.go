package plan

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/state"
)

// candidate is a workload that may move, with its method and the pod that the move would make.
type candidate struct {
	*launcher.Next
	w      *home.Workload
	method state.Method
}

// chooseHome returns the best node that can take the VM. If none can, the obstacle is that of the
// first choice, and the message adds the next one's.
func (p *planner) chooseHome(next *candidate) (*fit.Node, *obstacle) {
	var refusals []*obstacle
	for _, choice := range next.w.Ranking.Better(next.w.Node) {
		if p.options.Target != nil && !p.options.Target(choice.Node.Name) {
			continue
		}
		target := p.cluster.Node(choice.Node.Name)
		why := p.refusal(next, target, choice.Weight)
		if why == nil && p.later != nil {
			if why = p.later.refusal(next, p.later.cluster.Node(target.Name), choice.Weight); why != nil {
				why.message = "once the pods that are terminating or moving have gone, " + why.message
			}
		}
		if why == nil {
			return target, nil
		}
		refusals = append(refusals, &obstacle{why.reason, target.Name + ": " + why.message})
	}
	if len(refusals) == 0 {
		return nil, &obstacle{NoReturnOwed, "no node that suits it better has come back from a reboot or a drain, so nothing has triggered a move"}
	}
	why := refusals[0]
	if len(refusals) > 1 {
		why.message += "; " + refusals[1].message
	}
	if len(refusals) > 2 {
		why.message += fmt.Sprintf("; %d more cannot take it either", len(refusals)-2)
	}
	return nil, why
}

func (p *planner) refusal(next *candidate, target *fit.Node, weight int64) *obstacle {
	if gate := p.gates.Check(target.Node); !gate.Open {
		return &obstacle{HomeNotReady, fmt.Sprintf("gate %s is closed: %s", gate.Name, gate.Message)}
	}
	if why := p.unsuitable(next, target); why != "" {
		return &obstacle{HomeUnsuitable, why}
	}
	if why := fit.Shortage(&next.Pod, target); why != "" {
		return &obstacle{NoRoomAtHome, why}
	}
	if next.method == state.Restart {
		if why := p.mightLandElsewhere(next, target, weight); why != "" {
			return &obstacle{MightLandElsewhere, why}
		}
	}
	return nil
}

// unsuitable adds what the scheduler would overlook to what it would refuse.
func (p *planner) unsuitable(next *candidate, target *fit.Node) string {
	if len(next.Spec.ResourceClaims) > 0 {
		return "the VM uses dynamic resource claims, whose fit failback cannot judge"
	}
	if next.method == state.Restart {
		// The scheduler is free to ignore a soft taint, and in practice then picks another node.
		why := cmp.Or(p.cluster.Filter(&next.Pod, target, next.w.Pod), fit.Untolerated(next.Pod.Pod, target, corev1.TaintEffectPreferNoSchedule))
		if next.w.VM == nil && why == "" { // A new replica appears while the old one is still terminating.
			why = p.cluster.AntiAffinity(next.Pod.Pod, target, nil)
		}
		return cmp.Or(why, p.cluster.MissingDriver(&next.Pod, target))
	}
	hostname, labelled := target.Labels[corev1.LabelHostname]
	if !labelled || p.cluster.SharesHostname(target) {
		return "the node has no " + corev1.LabelHostname + " label of its own to aim a migration at"
	}
	pod, aimed := *next.Pod.Pod, next.Pod
	pod.Spec.NodeSelector = labels.Merge(labels.Set{corev1.LabelHostname: hostname}, pod.Spec.NodeSelector)
	aimed.Pod = &pod
	why := cmp.Or(p.cluster.Filter(&aimed, target, nil), p.cluster.MissingDriver(&next.Pod, target))
	if missing := fit.MissingLabels(next.CPU, target); why == "" && missing != "" {
		return fmt.Sprintf("its CPU cannot take a %s guest that runs on %s: it lacks %s", launcher.CPUModel(next.w.VMI), next.w.Node, missing)
	}
	return why
}

// mightLandElsewhere guards a restart, where the scheduler picks the node.
func (p *planner) mightLandElsewhere(next *candidate, target *fit.Node, weight int64) string {
	for _, choice := range next.w.Ranking.Rivals(weight) {
		rival := p.cluster.Node(choice.Node.Name)
		if rival == target || !p.feasible(next, rival) {
			continue
		}
		if choice.Weight != weight {
			return fmt.Sprintf("it needs a restart, and the scheduler might pick %s, whose weight is %d beside %d", rival.Name, choice.Weight, weight)
		}
		if !p.gates.Check(rival.Node).Open || p.cluster.MissingDriver(&next.Pod, rival) != "" {
			return fmt.Sprintf("it needs a restart, and the scheduler might pick %s, which has the same weight but is not ready for it", rival.Name)
		}
	}
	if rule := p.cluster.SoftObjection(&next.Pod, target); rule != "" {
		return "it needs a restart, and " + rule + " might make the scheduler pick another node"
	}
	return ""
}

// feasible reports whether the scheduler could put a restarted VM on the node.
func (p *planner) feasible(next *candidate, n *fit.Node) bool {
	// Only some nodes' pods are in a snapshot, but the VM's own place is free once it has stopped.
	return p.cluster.Admits(&next.Pod, n) && p.cluster.Filter(&next.Pod, n, next.w.Pod) == "" && (n.Name == next.w.Node || fit.Shortage(&next.Pod, n) == "")
}
