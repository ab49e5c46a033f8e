package plan

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/text"
)

// betterHomeExpected keeps a VM from a lesser home while a better one is on its way back. It would only move twice.
func (p *planner) betterHomeExpected(lesser choice) *obstacle {
	for _, better := range lesser.w.Ranking.Better(lesser.target.Name) {
		node := p.cluster.Node(better.Node.Name)
		why := p.notReadyFor(lesser.candidate, node)
		if why == "" || !p.cluster.AdmitsOnceBack(&lesser.Pod, node) {
			continue
		}
		if until := p.waitedForUntil(better.Node); p.now.Before(until) {
			return stays(BetterHomeExpected, fmt.Sprintf("%s could take it, but %s suits it better, and is waited for until %s (%s)",
				lesser.target.Name, node.Name, text.Time(until), why))
		}
	}
	return nil
}

// waitedForUntil returns when a node that is not ready for a VM is given up on.
func (p *planner) waitedForUntil(node *corev1.Node) time.Time {
	record := p.s.State.Node(node.Name)
	since := record.BackAt(node, p.now)
	switch gate, trouble := p.gates.Check(node), health.Trouble(node, p.s.DrainTaint()); {
	case gate.Unavailable() && trouble != "":
		since = p.account(node.Name).Latest(trouble).From
	case record.Pending != nil && gate.Name != gates.Held:
		return p.now.Add(p.s.Settings.RetryFor - record.Pending.Spent).Truncate(time.Minute)
	}
	if objects.InTheFuture(since, p.now) {
		return time.Time{}
	}
	return since.Add(p.s.Settings.BetterHomeWait)
}

// explainRoom tells the VMs that lack room at home if a move that was planned after their turn will free it.
func (p *planner) explainRoom(skips []Skip) {
	for i, skip := range skips {
		if skip.Reason == NoRoomAtHome && p.final().refusal(p.candidates[skip.Workload], p.final().cluster.Node(skip.Home)) == nil {
			skips[i].Message, skips[i].Passing = skip.Message+"; other moves off "+skip.Home+" will free the room", true
		}
	}
}
