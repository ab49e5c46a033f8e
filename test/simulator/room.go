package simulator

import (
	"slices"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
)

// This file has the two kinds of move that do not go home, and their part of promise 1.

// tangle puts two guests on each other's home, and fills both nodes so that neither can go back first.
func (s *simulation) tangle() func() {
	var settled []*instance
	for i := range s.instances() {
		g := i.guest
		if g.migrates && g.replicas == 1 && g.intent == nil && i.ready(s.now) && i.node.isWell() && g.homes[0] == i.node.name && s.extraPods(i) == 0 && !s.migrating(i) {
			settled = append(settled, i)
		}
	}
	elsewhere := slices.IndexFunc(settled, func(i *instance) bool { return i.node != settled[0].node })
	if elsewhere < 0 || len(s.stored.InFlight) > 0 || s.job.active() {
		return nil
	}
	x, y := settled[0], settled[elsewhere]
	if !s.hasRoom(y.node, x.size-y.size) || !s.hasRoom(x.node, y.size-x.size) {
		return nil
	}
	x.node, y.node = y.node, x.node
	var ends []func()
	for i, owner := range map[*instance]*instance{x: y, y: x} {
		n, filler := i.node, int64(0)
		for s.hasRoom(n, filler+gibibyte+max(0, owner.size-i.size)) {
			filler += gibibyte
		}
		n.filled += filler
		ends = append(ends, func() { n.filled -= filler })
	}
	s.runByHand()
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

// evacuate is an operator's cordon, and then their command.
func (s *simulation) evacuate() func() {
	n := s.someNode()
	if n.cordoned || n.tainted || s.job.active() {
		return nil
	}
	n.cordoned, n.troubledAt = true, s.now
	s.startJob(state.TriggerManual)
	s.job.request = state.Request{Evacuate: n.name}
	return func() { s.uncordon(n) }
}

// errand is a move with a purpose other than home.
type errand struct {
	trip
	purpose state.Purpose
}

// noteErrands notes which of those would be right just now. A VM steps aside only if it is away, and if it and another both lack room at home.
func (s *simulation) noteErrands() {
	if s.badSetting != nil || s.parsed.Mode != config.Active {
		return
	}
	var blocked []*instance
	for i := range s.instances() {
		if s.isBlocked(i) {
			blocked = append(blocked, i)
		}
	}
	for i := range s.instances() {
		if i.node == nil || !i.guest.migrates || !s.mayMove(i.guest) {
			continue
		}
		for _, n := range s.nodes {
			if i.node.cordoned && s.canTake(n, i) {
				s.judge.rightAt[errand{trip{i.vmi.UID, n}, state.ForEvacuation}] = s.now
			}
			if len(blocked) > 1 && slices.Contains(blocked, i) && s.canTake(n, i) {
				s.judge.rightAt[errand{trip{i.vmi.UID, n}, state.ForRoom}] = s.now
			}
		}
	}
}

func (s *simulation) isBlocked(i *instance) bool {
	if i.node == nil || !s.mayMove(i.guest) {
		return false
	}
	lesser := s.lesserHome(i)
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		isBetter := i.guest.rank(n) > i.guest.rank(i.node) || n == lesser
		return isBetter && !s.hasRoom(n, i.size)
	})
}
