package report

import (
	"fmt"
	"slices"
	"time"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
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
		// Until boot-watch has looked again, a return may only have gone unnoticed.
		untriggered := row.Reason == plan.NoReturnOwed && s.Stored.ObservedAt.After(since) && !s.Job.Active()
		switch {
		case node != "" && !slices.ContainsFunc(row.Workload.Ranking.Best(), isHome):
		case untriggered || !row.Reason.MayPass():
			o.Staying = append(o.Staying, row)
		default:
			o.Coming = append(o.Coming, row)
		}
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
