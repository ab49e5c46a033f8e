package report

import (
	"cmp"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Unseen counts the VMs of which failback cannot say that they are at home, although none of them is away.
type Unseen struct {
	// NoHome counts those that run and have no home, and DownWithHome those that were last seen on a home that is down.
	NoHome       int `json:"noHome"`
	DownWithHome int `json:"downWithHome"`
}

// CountUnseen counts among some placements.
func CountUnseen(s *snapshot.Snapshot, placements []snapshot.Placement) (unseen Unseen) {
	for _, place := range placements {
		switch ready, _ := objects.NodeReady(s.Nodes[place.Node]); {
		case place.Node == "":
		case place.Home == "":
			unseen.NoHome++
		case place.Home == place.Node && !ready:
			unseen.DownWithHome++
		}
	}
	return unseen
}

// departure says when a workload left its home, and why. Without a record, its own past is the only witness.
func departure(ranker *home.Ranker, w *home.Workload) (since time.Time, cause string) {
	since, cause = w.CreationTimestamp.UTC(), "it was started away from home"
	if m := w.LastMigration(); m != nil {
		since, cause = cooldown.EndOf(m).UTC(), "migration "+m.Name+" moved it"
		if source := m.Annotations[virtv1.EvacuationMigrationAnnotation]; source != "" {
			cause = "it was evacuated from node " + source
		}
	}
	if memory := ranker.MemoryOf(w.Workload); memory.Home != nil && memory.Away != nil && w.Ranking.Better(w.Node).Of(memory.Home.Name).Node != nil {
		return cmp.Or(memory.Away.Since, since), memory.Away.Cause.Of(memory.Home.Name)
	}
	return since, cause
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
