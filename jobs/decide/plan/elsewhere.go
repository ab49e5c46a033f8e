package plan

import (
	"fmt"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/state"
)

// mostNodesScored is how many feasible nodes the scheduler scores in full. Of more, it takes a sample.
const mostNodesScored = 100

// needsSteering reports whether a restart would go to a remembered home that the VM's affinity does not single out.
func (next *candidate) needsSteering(target *fit.Node) bool {
	choice := next.w.Ranking.Of(target.Name)
	return next.method == state.Restart && choice.Remembered && (choice.Weight == 0 || len(next.w.Ranking.Rivals(choice.Weight)) > 1)
}

// mightLandElsewhere guards a restart, where the scheduler picks the node.
func (p *planner) mightLandElsewhere(next *candidate, target *fit.Node) string {
	if len(p.s.Nodes) > mostNodesScored && !p.s.Settings.SchedulerScoresAllNodes {
		if feasible := p.cluster.Admitting(&next.Pod); feasible > mostNodesScored {
			return fmt.Sprintf("it needs a restart, and of the %d nodes that could take it the scheduler scores only a sample; "+
				"give it percentageOfNodesToScore: 100, and set schedulerScoresAllNodes", feasible)
		}
	}
	weight := next.w.Ranking.Weight(target.Name)
	if next.needsSteering(target) {
		weight += home.SteeringWeight
	}
	for _, choice := range next.w.Ranking.Rivals(weight) {
		rival := p.cluster.Node(choice.Node.Name)
		if rival == target || !p.feasible(next, rival) {
			continue
		}
		if choice.Weight != weight {
			return fmt.Sprintf("it needs a restart, and the scheduler might pick %s, whose weight is %d beside %d", rival.Name, choice.Weight, weight)
		}
		if p.notReadyFor(next, rival) != "" || p.cluster.MissingDriver(&next.Pod, rival) != "" {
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
	hasRoom := n.Name == next.w.Node || fit.Shortage(&next.Pod, n) == ""
	return hasRoom && p.cluster.Admits(&next.Pod, n) && p.cluster.Filter(&next.Pod, n, next.w.Pod) == ""
}
