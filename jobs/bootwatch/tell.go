package bootwatch

import (
	"fmt"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
)

// mostEvents spares the API server when a large site returns. The next plan tells the rest.
const mostEvents = 200

// settle ends the returns that are over, and returns an event for each verdict that is news.
func settle(st *state.State, s *snapshot.Snapshot, d decision) (events []kube.Event) {
	for name, v := range d.verdicts {
		record := st.Nodes[name]
		if record == nil || record.Owed == nil || !record.Owed.Since.Equal(s.State.Nodes[name].Owed.Since) {
			continue // The verdict is about another return than the stored one.
		}
		event := v.event()
		event.About = kube.NodeRef(s.Nodes[name])
		told := state.KeyOf(event.Reason, string(v.Gate.Name))
		if told != record.Owed.Told {
			record.Owed.Told, events = told, append(events, event)
		}
		if record.Owed.PolicyRan = v.policyRan; v.ends {
			record.Owed = nil
		}
	}
	return events
}

func (v verdict) event() kube.Event {
	left := plan.Summary(v.Waiting)
	switch {
	case v.expired:
		return kube.Event{Warning: true, Reason: "ReturnExpired",
			Message: fmt.Sprintf("retryFor has run out. `failback status` says why VMs are still away (%s); `failback run` tries again.", left)}
	case v.ends:
		return kube.Event{Reason: "ReturnServed", Message: "Nothing is left to bring home."}
	case v.Verdict == plan.Proceed:
		return kube.Event{Reason: "ReturnProceeding", Message: "The gates are open, and VMs can come home."}
	case v.Verdict == plan.Insufficient:
		return kube.Event{Warning: true, Reason: "ReturnInsufficient", Message: fmt.Sprintf("None of the node's VMs fits on it (%s). The return stays owed.", left)}
	case !v.Gate.Open:
		return kube.Event{Reason: "ReturnWaiting", Message: fmt.Sprintf("Gate %s is closed: %s.", v.Gate.Name, v.Gate.Message)}
	}
	return kube.Event{Reason: "ReturnWaiting", Message: fmt.Sprintf("The gates are open, but its VMs cannot move yet (%s).", left)}
}

// tellReasons returns an event for each VM whose reason is news, and forgets the VMs that are home.
func tellReasons(st *state.State, away []plan.Skip) (events []kube.Event) {
	told := make(map[state.Key]string, len(away))
	for _, row := range away {
		key := state.KeyOf(row.Workload.Kind(), row.Namespace, row.Name)
		reason := st.VMs.Told[key]
		// The move itself is the news of a VM that is queued.
		if reason != string(row.Reason) && row.Reason != plan.Queued && len(events) < mostEvents {
			reason = string(row.Reason)
			events = append(events, kube.Event{About: row.Workload.Subject(), Reason: reason,
				Message: fmt.Sprintf("%s is on %s, not at home on %s: %s. %s", row.Name, row.Node, row.Home, row.Message, row.Remedy)})
		}
		if reason != "" {
			told[key] = reason
		}
	}
	st.VMs.Told = told
	return events
}
