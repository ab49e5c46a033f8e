package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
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

// explainRoom tells the VMs that lack room at home what would free it.
func (p *planner) explainRoom(skips []Skip) {
	final := cmp.Or(p.later, p).cluster
	waitingOn := map[string][]*candidate{}
	for _, skip := range skips {
		if skip.Reason == NoRoomAtHome {
			waitingOn[skip.Node] = append(waitingOn[skip.Node], p.candidates[skip.Workload])
		}
	}
	for i, skip := range skips {
		if skip.Reason != NoRoomAtHome {
			continue
		}
		next, target := p.candidates[skip.Workload], final.Node(skip.Home)
		if p.freesRoomOn(skip.Home) && fit.Shortage(&next.Pod, target) == "" {
			skips[i].Message += "; failback's own moves off " + skip.Home + " will free the room"
			continue
		}
		for _, other := range waitingOn[skip.Home] {
			if other.w.Ranking.Of(skip.Node).Rank() > other.w.Ranking.Of(other.w.Node).Rank() && fit.Shortage(&next.Pod, target.Without(other.w.Pod)) == "" {
				skips[i].Message += fmt.Sprintf("; it and %s wait for each other's room, so move one of them to a third node", snapshot.NameOf(other.w))
				break
			}
		}
	}
}

func (p *planner) freesRoomOn(node string) bool {
	return p.vacated.Has(node) || slices.ContainsFunc(p.s.State.InFlight, func(move state.Move) bool { return move.From == node })
}
