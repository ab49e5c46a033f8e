package report

import (
	"slices"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/objects"
)

// Verdict says what is to be done about a pending return.
type Verdict string

// The verdicts. Only NothingToDo ends a return.
const (
	Proceed      Verdict = "proceed"
	Wait         Verdict = "wait"
	Insufficient Verdict = "insufficient"
	NothingToDo  Verdict = "nothing-to-do"
)

// Preflight is a verdict with its grounds.
type Preflight struct {
	Verdict Verdict
	Gate    gates.Gate
	// Waiting lists the VMs that keep the return pending.
	Waiting []plan.Skip
}

// Preflight judges a node's pending return. The snapshot must hold that node's gates.
func (v *Survey) Preflight(name string) Preflight {
	node := v.s.Nodes[name]
	result := Preflight{Verdict: Wait, Gate: v.gates.Check(node), Waiting: v.waiting[name]}
	mayFit := func(skip plan.Skip) bool {
		return skip.Reason != plan.HomeUnsuitable && skip.Reason != plan.NoRoomAtHome && skip.Reason != plan.MightLandElsewhere
	}
	switch {
	case v.s.Parts.Workloads.Unknown() != "":
	case v.sent[name] > 0:
		result.Verdict = Proceed
	case v.s.State.MovingTo(name):
	case len(result.Waiting) == 0:
		// Until its gates open, the VMs that a quick reboot killed may yet restart elsewhere.
		if result.Gate.Open || !objects.RunsVMs(node) && result.Gate.Name == gates.KubeVirt {
			result.Verdict = NothingToDo
		}
	case !slices.ContainsFunc(result.Waiting, mayFit):
		result.Verdict = Insufficient
	}
	return result
}
