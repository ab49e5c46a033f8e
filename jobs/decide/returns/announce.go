package returns

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// mostEvents spares the API server when a large site returns. The next plan announces the rest.
const mostEvents = 200

// applyVerdicts ends the returns that are over, and returns an event for each verdict that is news.
func applyVerdicts(st *state.State, s *snapshot.Snapshot, d decision) (events []objects.Event) {
	for _, name := range slices.Sorted(maps.Keys(d.verdicts)) {
		v, record := d.verdicts[name], st.Nodes[name]
		if record == nil || record.Pending == nil || !record.Pending.Since.Equal(s.State.Nodes[name].Pending.Since) || record.Departures != s.State.Nodes[name].Departures {
			continue // The verdict is about another return than the stored one.
		}
		event := v.event()
		event.About = objects.NodeRef(s.Nodes[name])
		if digest := state.KeyOf(event.Reason, string(v.Gate.Name)); digest != record.Pending.Announced {
			record.Pending.Announced, events = digest, append(events, event)
		}
		record.Pending.PolicyRan, record.GateClosed = v.policyRan, !v.Gate.Open
		if v.ends {
			record.Pending = nil
		}
	}
	return events
}

func (v verdict) event() objects.Event {
	left := plan.Summary(v.Waiting)
	switch {
	case v.expired:
		return objects.Event{Warning: true, Reason: "ReturnExpired",
			Message: fmt.Sprintf("retryFor has run out. `failback status` says why VMs are still away (%s); `failback run` tries again.", left)}
	case v.ends:
		return objects.Event{Reason: "ReturnServed", Message: "Nothing is left to bring home."}
	case v.Verdict == report.Proceed:
		return objects.Event{Reason: "ReturnProceeding", Message: "The gates are open, and VMs can come home."}
	case v.Verdict == report.Insufficient:
		return objects.Event{Warning: true, Reason: "ReturnInsufficient", Message: fmt.Sprintf("None of the node's VMs fits on it (%s). failback keeps trying.", left)}
	case !v.Gate.Open:
		return objects.Event{Reason: "ReturnWaiting", Message: fmt.Sprintf("Gate %s is closed: %s.", v.Gate.Name, v.Gate.Message)}
	}
	return objects.Event{Reason: "ReturnWaiting", Message: fmt.Sprintf("The gates are open, but its VMs cannot move yet (%s).", left)}
}

// announceReasons returns an event for each VM whose reason is news, and forgets the VMs that are home.
func announceReasons(st *state.State, away []plan.Skip) (events []objects.Event) {
	announced := make(map[state.Key]string, len(away))
	for _, row := range away {
		key := state.KeyOf(row.Workload.Kind(), row.Namespace, row.Name)
		reason := st.VMs.Announced[key]
		// The move itself is the news of a VM that is queued, and a failing Job has an event of its own.
		worthAnEvent := row.Reason != plan.Queued && row.Reason != plan.JobFailing
		if reason != string(row.Reason) && worthAnEvent && len(events) < mostEvents {
			reason = string(row.Reason)
			events = append(events, objects.Event{About: row.Workload.Subject(), Reason: reason,
				Message: fmt.Sprintf("%s is on %s, not at home on %s: %s. %s", row.Name, cmp.Or(row.Node, "no node"), row.Home, row.Message, row.Remedy)})
		}
		if reason != "" {
			announced[key] = reason
		}
	}
	st.VMs.Announced = announced
	return events
}
