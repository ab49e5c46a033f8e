package state

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
)

// What version 1 stored otherwise than today's.
type (
	nodeV1 struct {
		Cordoned     bool      `json:"cordoned"`
		CordonedAt   time.Time `json:"cordonedAt"`
		UncordonedAt time.Time `json:"uncordonedAt"`
		Booting      bool      `json:"booting"`
		Opened       bool      `json:"opened"`
	}
	moveV1 struct {
		Move
		// Release 1 only counted them.
		Siblings int `json:"siblings"`
	}
)

// fromVersion1 completes a state that has been decoded from version 1.
func (s *State) fromVersion1(cm *corev1.ConfigMap) error {
	var main struct {
		Nodes    map[string]nodeV1 `json:"nodes"`
		InFlight []moveV1          `json:"inFlight"`
	}
	var brakes struct {
		Down        []moveV1    `json:"restarts"`
		JobFailures JobFailures `json:"jobFailures"`
	}
	if err := limits.Unmarshal([]byte(cm.Data[mainKey]), &main); err != nil {
		return fmt.Errorf("%s is corrupt: %w", mainKey, err)
	}
	if err := limits.Unmarshal([]byte(cmp.Or(cm.Annotations[names.Brakes], "{}")), &brakes); err != nil {
		return fmt.Errorf("its annotation %s is corrupt: %w", names.Brakes, err)
	}
	s.Version, s.InFlight, s.JobFailures = version, nil, brakes.JobFailures
	for name, node := range s.Nodes {
		main.Nodes[name].complete(node, s.ObservedAt)
	}
	for _, old := range main.InFlight {
		s.InFlight = append(s.InFlight, old.upgraded())
	}
	for _, old := range brakes.Down {
		if s.Moving(old.ID) == nil { // The annotation listed the restarts in flight too.
			s.MarkDown(old.upgraded())
		}
	}
	return nil
}

func (old nodeV1) complete(node *Node, observedAt time.Time) {
	add := func(holds bool, p health.Period) {
		if holds {
			node.Troubles = append(node.Troubles, p)
		}
	}
	add(!old.UncordonedAt.IsZero(), health.Period{Cause: health.Drained, From: old.UncordonedAt, Until: old.UncordonedAt})
	add(old.Cordoned, health.Period{Cause: health.Drained, From: cmp.Or(old.CordonedAt, observedAt)})
	add(old.Booting, health.Period{Cause: health.Rebooted, From: cmp.Or(node.BootedAfter, observedAt)})
	node.GateClosed = node.Pending != nil && !old.Opened
}

func (old moveV1) upgraded() Move {
	const mostSiblings = 10_000
	move := old.Move
	move.Purpose, move.Phase = ForHome, cmp.Or(move.Phase, Stored)
	move.SiblingKeys = append(move.SiblingKeys, make([]Key, max(0, min(old.Siblings, mostSiblings)-len(move.SiblingKeys)))...)
	return move
}
