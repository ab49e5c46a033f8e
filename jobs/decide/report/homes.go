package report

import (
	"cmp"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Unseen counts the VMs of which failback cannot say that they are at home, although none of them is away.
type Unseen struct {
	// NoHome counts those that run and have no home, and DownWithHome those on a dead node that nobody has fenced.
	NoHome       int `json:"noHome"`
	DownWithHome int `json:"downWithHome"`
}

// CountUnseen counts among some placements.
func CountUnseen(s *snapshot.Snapshot, placements []snapshot.Placement) (unseen Unseen) {
	for _, place := range placements {
		switch {
		case objects.Dead(s.Nodes[place.Node]):
			unseen.DownWithHome++
		case place.Node != "" && place.Home == "":
			unseen.NoHome++
		}
	}
	return unseen
}

// departure says when a workload left its home, and why. Without a record, its own past is the only witness.
func departure(s *snapshot.Snapshot, row plan.Skip) (away homes.Absence, words string) {
	w := row.Workload
	away, words = homes.Absence{Since: w.CreationTimestamp.UTC(), Cause: homes.Moved}, "it was started away from home"
	if m := w.LastMigration(); m != nil {
		away.Since, words = cooldown.EndOf(m).UTC(), "migration "+m.Name+" moved it"
		if source := m.Annotations[virtv1.EvacuationMigrationAnnotation]; source != "" {
			words = "it was evacuated from node " + source
		}
	}
	if recorded, from := recordedAbsence(row); recorded != nil {
		return homes.Absence{Since: cmp.Or(recorded.Since, away.Since), Cause: recorded.Cause, DownFor: recorded.DownFor}, homes.Explain(recorded.Cause, from)
	}
	if set := time.Unix(s.HistoryOf(w).HomeSet, 0).UTC(); !set.Before(away.Since) {
		return homes.Absence{Since: set, Cause: homes.Rehomed}, homes.Explain(homes.Rehomed, row.Home)
	}
	return away, words
}

// recordedAbsence returns nil if the VM is away only by its affinity.
func recordedAbsence(row plan.Skip) (away *homes.Absence, from string) {
	w := row.Workload
	switch {
	case row.Reason == plan.HomeGone:
		return cmp.Or(w.Memory.AwayFromGone, &homes.Absence{Cause: health.Deleted}), row.Home
	case w.Memory.Home != nil && w.Ranking.Best().Of(w.Memory.Home.Name).Node != nil:
		return w.Memory.Away, w.Memory.Home.Name
	}
	return nil, ""
}

// Absences returns those that have lasted past a time, oldest first. The ones that still last come from a survey.
func Absences(s *snapshot.Snapshot, log homes.Log, since, now time.Time) []homes.Entry {
	entries := slices.DeleteFunc(append([]homes.Entry{}, log...), func(e homes.Entry) bool { return e.Back.Before(since) })
	for _, row := range TakeSurvey(s, now).Away {
		away, _ := departure(s, row)
		entries = append(entries, homes.Entry{Namespace: row.Namespace, Name: row.Workload.Subject().Name, Home: row.Home, Cause: away.Cause, Left: away.Since, DownSeconds: away.DownFor})
	}
	slices.SortStableFunc(entries, func(a, b homes.Entry) int { return a.Left.Compare(b.Left) })
	return entries
}

// HomesProblem says why the record of homes is not being kept, or returns "".
func HomesProblem(s *snapshot.Snapshot) string {
	switch {
	case !s.Settings.RememberHomes:
	case s.HomesErr != nil:
		return s.HomesErr.Error()
	case s.WebhookDown:
		return "no replica of Deployment " + names.Webhook + " is keeping the record of homes; see that its pods run"
	}
	return ""
}
