package report

import (
	"errors"
	"fmt"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Outlook is what `failback wait` goes by.
type Outlook struct {
	// Coming lists the VMs that are away and can still come home, and Staying those that will not by themselves.
	Coming  []plan.Skip `json:"coming"`
	Staying []plan.Skip `json:"staying"`
	// Unsettled says what else is still to happen.
	Unsettled []string `json:"unsettled"`
}

// Settled reports whether there is nothing left to wait for.
func (o Outlook) Settled() bool { return len(o.Coming)+len(o.Unsettled) == 0 }

// Awaited picks the VMs that someone waits for. The zero value is all.
type Awaited struct {
	// Node is their home.
	Node      string
	Namespace string
	// VMs holds those that were named.
	VMs []snapshot.Placement
}

// covers goes by the owner, since a restart gives a replica a new name.
func (a Awaited) covers(namespace, owner string) bool {
	isIt := func(p snapshot.Placement) bool { return p.Owner.Name == owner }
	inNamespace := a.Namespace == "" || a.Namespace == namespace
	return inNamespace && (len(a.VMs) == 0 || slices.ContainsFunc(a.VMs, isIt))
}

// OutlookOf judges some VMs, for someone who has been waiting since the given time.
func OutlookOf(s *snapshot.Snapshot, awaited Awaited, since, now time.Time) (o Outlook) {
	node := awaited.Node
	for _, row := range TakeSurvey(s, now).Away {
		switch {
		case node != "" && !isHomeOf(row, node), !awaited.covers(row.Namespace, row.Workload.Subject().Name):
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
		if (node == "" || move.To == node) && awaited.covers(move.Namespace, move.Subject.Name) {
			o.Unsettled = append(o.Unsettled, move.VM()+" is on its way to "+move.To)
		}
	}
	for _, place := range s.Placements {
		ready, _ := objects.NodeReady(s.Nodes[place.Node])
		downAtHome := place.Node != "" && place.Node == place.Home && !ready
		switch {
		case !awaited.covers(place.Namespace, place.Owner.Name):
		case place.Undecided:
			o.Unsettled = append(o.Unsettled, fmt.Sprintf("the record of homes has yet to note that %s/%s has moved", place.Namespace, place.Name))
		case downAtHome && (node == "" || node == place.Node):
			o.Unsettled = append(o.Unsettled, fmt.Sprintf("%s/%s is down with node %s", place.Namespace, place.Name, place.Node))
		}
	}
	return o
}

// Disappointment says why a wait that has settled is no success, or returns nil.
func (o Outlook) Disappointment(named bool) error {
	switch {
	case slices.ContainsFunc(o.Staying, func(row plan.Skip) bool { return row.Reason == plan.ReportOnly }):
		return errors.New("mode is report, so VMs that could come home stay away")
	case named && len(o.Staying) > 0:
		return errors.New("a VM that you named will not come home by itself")
	}
	return nil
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
