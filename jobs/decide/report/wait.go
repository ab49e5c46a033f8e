package report

import (
	"fmt"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Outlook is what `failback wait` goes by.
type Outlook struct {
	// Coming lists the VMs that are away and can still come home, and Staying those that will not by themselves.
	Coming, Staying []plan.Skip
	// Unsettled says what else is still to happen.
	Unsettled []string
}

// Settled reports whether there is nothing left to wait for.
func (o Outlook) Settled() bool { return len(o.Coming)+len(o.Unsettled) == 0 }

// OutlookOf judges the VMs of one node, or with "" of all, for someone who has been waiting since the given time.
func OutlookOf(s *snapshot.Snapshot, node string, since, now time.Time) (o Outlook) {
	for _, row := range TakeSurvey(s, now).Away {
		isHome := func(c home.Choice) bool { return c.Node.Name == node }
		switch {
		case node != "" && row.Home != node && (row.Reason == plan.HomeGone || !slices.ContainsFunc(row.Workload.Ranking.Best(), isHome)):
		case stays(s, row, since):
			o.Staying = append(o.Staying, row)
		default:
			o.Coming = append(o.Coming, row)
		}
	}
	if problem := HomesProblem(s); problem != "" {
		o.Unsettled = append(o.Unsettled, problem)
	}
	for _, move := range slices.Concat(s.State.InFlight, s.State.Down) {
		if node == "" || move.To == node {
			o.Unsettled = append(o.Unsettled, move.VM()+" is on its way to "+move.To)
		}
	}
	for _, place := range s.Placements {
		switch {
		case place.Undecided:
			o.Unsettled = append(o.Unsettled, fmt.Sprintf("the record of homes has yet to note that %s/%s has moved", place.Namespace, place.Name))
		case place.Node == place.Home && (node == "" || node == place.Node) && CountUnseen(s, []snapshot.Placement{place}).DownWithHome > 0:
			o.Unsettled = append(o.Unsettled, fmt.Sprintf("%s/%s is down with node %s", place.Namespace, place.Name, place.Node))
		}
	}
	return o
}

// stays reports whether a VM will not come home unless someone acts.
func stays(s *snapshot.Snapshot, row plan.Skip, since time.Time) bool {
	// Until boot-watch has looked again, a return may only have gone unnoticed.
	allNoticed, w := s.Stored.ObservedAt.After(since) && !s.Job.Active(), row.Workload
	mayTrigger := func(c home.Choice) bool {
		return s.State.ReturnPending(c.Node.Name, s.Settings) || health.Trouble(c.Node, s.DrainTaint()) != ""
	}
	switch {
	case row.Reason.Final(), row.AwaitsADecision, row.Reason == plan.HomeGone, row.Reason == plan.ReportOnly:
		return true
	case !allNoticed, row.Reason == plan.Migrating, row.Reason == plan.Stopped:
		return false
	case row.Reason == plan.HomeNotReady:
		gate := gates.OfNode(s.Nodes[row.Home], s.State.Node(row.Home), s.Settings, s.DrainTaint(), s.TakenAt)
		return gate.Name == gates.Held || gate.Name == gates.Fenced
	case slices.Contains([]plan.Reason{plan.WouldNotReturn, plan.HomeUnsuitable, plan.NoRoomAtHome, plan.MightLandElsewhere}, row.Reason):
		return !row.Passing
	}
	return row.Reason == plan.NoReturnOwed || wasShutDown(w) || !slices.ContainsFunc(w.Ranking.Better(w.Node), mayTrigger)
}

func wasShutDown(w *home.Workload) bool {
	if w.VMI == nil || !w.VMI.IsFinal() || w.VMIRS != nil {
		return false
	}
	if w.VM == nil {
		return true
	}
	strategy, _ := w.VM.RunStrategy() // KubeVirt starts no VM with an invalid one.
	return strategy != virtv1.RunStrategyAlways && (strategy != virtv1.RunStrategyRerunOnFailure || w.VMI.Status.Phase == virtv1.Succeeded)
}
