package plan

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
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

// noteFreedRoom marks the VMs that lack room at home if the pods that are leaving, or a move that was planned after their turn, will free it.
func (p *planner) noteFreedRoom(skips []Skip) {
	for i, skip := range skips {
		if skip.Reason == NoRoomAtHome && p.final().refusal(p.candidates[skip.Workload], p.final().cluster.Node(skip.Home)) == nil {
			skips[i].Passing = true
		}
	}
}

// explainPassing runs last. Nothing passes while a pod at home is stuck in Terminating.
func (p *planner) explainPassing(skips []Skip) {
	stuckOn := map[string]string{}
	for pod := range p.departing {
		if pod.DeletionTimestamp != nil && p.now.Sub(pod.DeletionTimestamp.Time) > sourceLingers {
			stuckOn[pod.Spec.NodeName] = max(stuckOn[pod.Spec.NodeName], snapshot.NameOf(pod).String())
		}
	}
	for i, skip := range skips {
		switch pod := stuckOn[skip.Home]; {
		case !skip.Passing || !isBlocked(skip):
		case pod != "":
			skips[i].Message, skips[i].Passing = skip.Message+"; pod "+pod+" there is stuck in Terminating", false
		default:
			skips[i].Message += "; other moves, or pods that are leaving, will clear the way"
		}
	}
}
