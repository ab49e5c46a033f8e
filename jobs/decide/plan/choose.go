package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// choice is a node that can take a VM, and how the VM would get there.
type choice struct {
	*candidate
	target *fit.Node
	// steered says that a restart counts on the webhook.
	steered bool
}

// chooseHome returns the best node that can take the VM. If none can, the obstacle is that of the
// first choice, and the message adds the next one's.
func (p *planner) chooseHome(next *candidate) (choice, *obstacle) {
	homes := p.homesInReach(next.w)
	if len(homes) == 0 {
		return choice{}, stays(NoReturnOwed, "no node that suits it better has come back from a reboot or a drain, so nothing has triggered a move")
	}
	var refusals []*obstacle
	for len(homes) > 0 {
		equals := homes.Best()
		homes = homes[len(equals):]
		for _, target := range p.inOrderOfMerit(next, equals) {
			chosen, why := p.try(next, target)
			if why == nil {
				return chosen, p.betterHomeExpected(chosen)
			}
			refusals = append(refusals, why.after(target.Name+": "))
		}
	}
	why := refusals[0]
	if len(refusals) > 1 {
		why.message += "; " + refusals[1].message
	}
	if len(refusals) > 2 {
		why.message += fmt.Sprintf("; %d more cannot take it either", len(refusals)-2)
	}
	return choice{}, why
}

// homesInReach returns the nodes that a VM may be sent to. Once a node has triggered its move, any node that is
// at least as good may have it, or it would go there by a detour.
func (p *planner) homesInReach(w *home.Workload) home.Ranking {
	better := w.Ranking.Better(w.Node)
	if p.options.Triggers != nil {
		least := int64(math.MaxInt64)
		for _, c := range better {
			if p.options.Triggers(c.Node.Name) {
				least = c.Rank()
			}
		}
		better = better.Above(least - 1)
	}
	if p.options.To == "" {
		return better
	}
	return slices.DeleteFunc(slices.Clone(better), func(c home.Choice) bool { return c.Node.Name != p.options.To })
}

// inOrderOfMerit sorts equal homes by the VM's soft rules, and then the least loaded first.
func (p *planner) inOrderOfMerit(next *candidate, equals home.Ranking) []*fit.Node {
	nodes, scores := make([]*fit.Node, len(equals)), map[*fit.Node]int{}
	for i, c := range equals {
		nodes[i] = p.cluster.Node(c.Node.Name)
	}
	if len(nodes) == 1 {
		return nodes
	}
	loads := map[*fit.Node]float64{}
	for _, n := range nodes {
		scores[n], loads[n] = p.cluster.SoftScore(&next.Pod, n), n.Load(&next.Pod)
	}
	slices.SortStableFunc(nodes, func(a, b *fit.Node) int {
		return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(loads[a], loads[b]))
	})
	return nodes
}

// try judges one target. If only its CPU bars a migration, the VM's own consent allows a restart instead.
func (p *planner) try(next *candidate, target *fit.Node) (choice, *obstacle) {
	if why := p.refusalInBothViews(next, target); why != nil {
		return choice{}, why
	}
	barred := cpuBarsMigration(next, target)
	if barred == "" {
		return choice{next, target, next.needsSteering(target)}, nil
	}
	if !p.consents(next.w) {
		return choice{}, p.askForConsent(next.w, stays(HomeUnsuitable, barred+"; only the VM's own annotation "+names.Method+": migrate-or-restart, or --allow-restart, would allow a restart"))
	}
	restart, why := p.restart(next.w)
	why = cmp.Or(p.restartedOffAWellHome(next.w), why)
	if why == nil {
		why = p.refusalInBothViews(restart, target)
	}
	if why != nil {
		return choice{}, why.after(barred + "; ")
	}
	return choice{restart, target, restart.needsSteering(target)}, nil
}

func cpuBarsMigration(next *candidate, target *fit.Node) string {
	missing := fit.MissingLabels(labels.Merge(next.CPU, next.UnenforcedCPU), target)
	if missing == "" {
		return ""
	}
	return fmt.Sprintf("its CPU cannot take a %s guest that runs on %s: it lacks %s", launcher.CPUModel(&next.w.VMI.Spec), next.w.Node, missing)
}

func (p *planner) refusalInBothViews(next *candidate, target *fit.Node) *obstacle {
	now := p.refusal(next, target)
	if p.later == nil {
		return now
	}
	switch later := p.later.refusal(next, p.later.cluster.Node(target.Name)); {
	case now != nil && later == nil:
		return now.passes()
	case now == nil && later != nil:
		return later.after("once the pods that are terminating or moving have gone, ")
	}
	return now
}

func (p *planner) refusal(next *candidate, target *fit.Node) *obstacle {
	if why := p.notReadyFor(next, target); why != "" {
		return stays(HomeNotReady, why)
	}
	if why := cmp.Or(p.unsuitable(next, target), p.wouldNotRun(next, target)); why != "" {
		return stays(HomeUnsuitable, why)
	}
	if why := fit.Shortage(&next.Pod, target); why != "" {
		return stays(NoRoomAtHome, why)
	}
	if next.method == state.Restart {
		if p.s.WebhookDown && next.needsSteering(target) {
			return stays(MightLandElsewhere, "it needs a restart, which the webhook must steer to its remembered home, and the webhook is down")
		}
		if why := p.mightLandElsewhere(next, target); why != "" {
			return stays(MightLandElsewhere, why)
		}
	}
	return nil
}

// notReadyFor names a closed gate, or something that the VM's own volumes need on the node.
func (p *planner) notReadyFor(next *candidate, n *fit.Node) string {
	if gate := p.gates.Check(n.Node); !gate.Open {
		return fmt.Sprintf("gate %s is closed: %s", gate.Name, gate.Message)
	}
	return p.gates.ForClaims(n.Node, next.Claims)
}

// unsuitable adds failback's own doubts to what the scheduler would refuse.
func (p *planner) unsuitable(next *candidate, target *fit.Node) string {
	if len(next.Spec.ResourceClaims) > 0 {
		return "the VM uses dynamic resource claims, whose fit failback cannot judge"
	}
	if next.method == state.Restart {
		// The scheduler is free to ignore a soft taint, and in practice then picks another node.
		return cmp.Or(p.schedulerRefuses(next, target), fit.Untolerated(next.Pod.Pod, target, corev1.TaintEffectPreferNoSchedule))
	}
	_, labelled := target.Labels[corev1.LabelHostname]
	if !labelled || p.cluster.SharesHostname(target) {
		return "the node has no " + corev1.LabelHostname + " label of its own to aim a migration at"
	}
	return p.schedulerRefuses(next, target)
}
