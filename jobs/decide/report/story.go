package report

import (
	"slices"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Story is what `failback status VM` tells.
type Story struct {
	snapshot.Placement
	// Away is nil unless it is.
	Away *plan.Skip `json:"away,omitempty"`
	// Moves holds those that are still on record, oldest first.
	Moves []PastMove `json:"moves"`
}

// PastMove is a move with the command that asked for it, and so gave any one-time consent. Both are empty for failback's own.
type PastMove struct {
	state.Outcome
	Command string `json:"command,omitempty"`
	By      string `json:"by,omitempty"`
}

// StoryOf picks one VM out of a status.
func StoryOf(s *snapshot.Snapshot, away []plan.Skip, place snapshot.Placement) Story {
	story := Story{Placement: place, Moves: []PastMove{}}
	if at := slices.IndexFunc(away, func(row plan.Skip) bool { return row.Namespace == place.Namespace && row.Name == place.Name }); at >= 0 {
		story.Away = &away[at]
	}
	for _, run := range s.State.Runs {
		command := ""
		if run.Trigger == state.TriggerManual {
			command = run.Request.Command()
		}
		for _, move := range run.Outcomes {
			ofAnEarlierVM := !move.EndedAt.IsZero() && move.EndedAt.Before(place.Owner.Created)
			// A restart gives a replica a new name.
			hasItsName := move.Name == place.Name || move.Owner != "" && move.Owner == place.Owner.Name
			if move.Namespace == place.Namespace && hasItsName && !ofAnEarlierVM {
				story.Moves = append(story.Moves, PastMove{move, command, run.By})
			}
		}
	}
	return story
}
