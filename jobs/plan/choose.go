package plan

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/state"
)

// chooseHome returns the best node that can take the VM. If none can, the obstacle is that of the
// first choice, and the message adds the next one's.
func (p *planner) chooseHome(next *nextPod) (*node, *obstacle) {
	var refusals []*obstacle
	for _, choice := range next.w.Ranking.Better(next.w.Node) {
		if p.options.Target != nil && !p.options.Target(choice.Node.Name) {
			continue
		}
		target := p.cluster.nodes[choice.Node.Name]
		why := p.refusal(next, target, choice.Weight)
		if why == nil && p.later != nil {
			if why = p.later.refusal(next, p.later.cluster.nodes[target.Name], choice.Weight); why != nil {
				why.message = "once the pods that are terminating or moving have gone, " + why.message
			}
		}
		if why == nil {
			return target, nil
		}
		refusals = append(refusals, &obstacle{why.reason, target.Name + ": " + why.message})
	}
	if len(refusals) == 0 {
		return nil, &obstacle{NoReturnOwed, "its home owes no return"}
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

func (p *planner) refusal(next *nextPod, target *node, weight int64) *obstacle {
	if gate := p.gates.Check(target.Node); !gate.Open {
		return &obstacle{HomeNotReady, fmt.Sprintf("gate %s is closed: %s", gate.Name, gate.Message)}
	}
	if why := p.unsuitable(next, target); why != "" {
		return &obstacle{HomeUnsuitable, why}
	}
	if why := shortage(next, target); why != "" {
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
func (p *planner) unsuitable(next *nextPod, target *node) string {
	if len(next.pod.Spec.ResourceClaims) > 0 {
		return "the VM uses dynamic resource claims, whose fit failback cannot judge"
	}
	if next.method == state.Restart {
		// The scheduler is free to ignore a soft taint, and in practice then picks another node.
		why := cmp.Or(p.filter(next, target, next.w.Pod), untolerated(next.pod, target, corev1.TaintEffectPreferNoSchedule))
		if next.w.VM == nil && why == "" { // A new replica appears while the old one is still terminating.
			why = p.cluster.antiAffinity(next.pod, target, nil)
		}
		return cmp.Or(why, p.missingDriver(next, target))
	}
	hostname, labelled := target.Labels[corev1.LabelHostname]
	if !labelled || p.cluster.sharesHostname(target) {
		return "the node has no " + corev1.LabelHostname + " label of its own to aim a migration at"
	}
	pod, aimed := *next.pod, *next
	pod.Spec.NodeSelector = labels.Merge(labels.Set{corev1.LabelHostname: hostname}, pod.Spec.NodeSelector)
	aimed.pod = &pod
	why := cmp.Or(p.filter(&aimed, target, nil), p.missingDriver(next, target))
	if missing := missingLabels(next.cpu, target); why == "" && missing != "" {
		return fmt.Sprintf("its CPU cannot take a %s guest that runs on %s: it lacks %s", cpuModel(next.w.VMI), next.w.Node, missing)
	}
	return why
}

// mightLandElsewhere guards a restart, where the scheduler picks the node.
func (p *planner) mightLandElsewhere(next *nextPod, target *node, weight int64) string {
	for _, choice := range next.w.Ranking.Rivals(weight) {
		rival := p.cluster.nodes[choice.Node.Name]
		if rival == target || !p.feasible(next, rival) {
			continue
		}
		if choice.Weight != weight {
			return fmt.Sprintf("it needs a restart, and the scheduler might pick %s, whose weight is %d beside %d", rival.Name, choice.Weight, weight)
		}
		if !p.gates.Check(rival.Node).Open || p.missingDriver(next, rival) != "" {
			return fmt.Sprintf("it needs a restart, and the scheduler might pick %s, which has the same weight but is not ready for it", rival.Name)
		}
	}
	return p.softObjection(next, target)
}

// feasible reports whether the scheduler could put a restarted VM on the node.
func (p *planner) feasible(next *nextPod, n *node) bool {
	// Only some nodes' pods are in a snapshot, but the VM's own place is free once it has stopped.
	return p.cluster.admits(next, n) && p.filter(next, n, next.w.Pod) == "" && (n.Name == next.w.Node || shortage(next, n) == "")
}
