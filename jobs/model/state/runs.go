package state

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

const (
	mostRuns = 20
	// The latest run keeps more outcomes, because `run --wait` follows them.
	mostOutcomesLatest  = 100
	mostOutcomesEarlier = 10
)

// Result is how a trip ended.
type Result string

// The results.
const (
	Succeeded Result = "succeeded"
	Failed    Result = "failed"
	// NotStarted means that the VM was not touched, so there is nothing to back off from.
	NotStarted Result = "not-started"
	// Cancelled means that the move was no longer wanted. It is no failure.
	Cancelled Result = "cancelled"
	// Planned is the result of every trip in report mode.
	Planned Result = "planned"
)

// Outcome is a trip that has ended.
type Outcome struct {
	Trip
	Purpose Purpose `json:"purpose,omitempty"`
	Result  Result  `json:"result"`
	Message string  `json:"message,omitempty"`
	// Owner is the replica set, if there is one.
	Owner     string    `json:"owner,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// Trigger says what started a run.
type Trigger string

// The triggers. Only a return limits a run to the nodes whose returns are pending.
const (
	TriggerReturn Trigger = "return"
	TriggerManual Trigger = "manual"
	// TriggerPolicy sees to a restart that a stock strategy has asked for.
	TriggerPolicy Trigger = "policy"
	// TriggerFollowUp only sees to the moves that a dead run left in flight.
	TriggerFollowUp Trigger = "follow-up"
)

// Run is the record of one run.
type Run struct {
	names.Identity
	JobUID     types.UID   `json:"jobUID,omitempty"`
	Trigger    Trigger     `json:"trigger"`
	Mode       config.Mode `json:"mode"`
	StartedAt  time.Time   `json:"startedAt"`
	FinishedAt time.Time   `json:"finishedAt,omitzero"`
	Moved      int         `json:"moved"`
	Failed     int         `json:"failed"`
	Skipped    int         `json:"skipped"`
	Planned    int         `json:"planned,omitempty"`
	// Outcomes holds the latest outcomes, and Omitted counts those before them.
	Outcomes []Outcome `json:"outcomes,omitempty"`
	Omitted  int       `json:"omitted,omitempty"`
	Error    string    `json:"error,omitempty"`
	// Request is what an operator asked for, and Returned names the first of the nodes whose returns it served.
	Request  Request  `json:"request,omitzero"`
	Returned []string `json:"returned,omitempty"`
	// By is who asked, also for a run of all VMs, whose Request is empty.
	By string `json:"by,omitempty"`
	// Skips names the first of the VMs that Skipped counts.
	Skips     []Skip `json:"skips,omitempty"`
	Cancelled bool   `json:"cancelled,omitempty"`
}

// Skip is a VM that a run left where it was.
type Skip struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Reason    string `json:"reason"`
}

// MostNamed is how many nodes, and how many skipped VMs, a run's record names.
const MostNamed = 20

// Open returns the record of a run, adding it first if it is new.
func (s *State) Open(run Run) *Run {
	for i := range s.Runs {
		if s.Runs[i].Name == run.Name && s.Runs[i].StartedAt.Equal(run.StartedAt) {
			return &s.Runs[i]
		}
	}
	for i := range s.Runs {
		s.Runs[i].keep(mostOutcomesEarlier)
	}
	s.Runs = append(s.Runs[max(0, len(s.Runs)-mostRuns+1):], run)
	return &s.Runs[len(s.Runs)-1]
}

// Add records an outcome.
func (r *Run) Add(outcome Outcome) {
	switch outcome.Result {
	case Succeeded:
		r.Moved++
	case Failed:
		r.Failed++
	case Planned:
		r.Planned++
	case NotStarted, Cancelled:
	}
	outcome.Message = text.Printable(fmt.Sprintf("%.300s", outcome.Message))
	r.Outcomes = append(r.Outcomes, outcome)
	r.keep(mostOutcomesLatest)
}

func (r *Run) keep(outcomes int) {
	extra := max(0, len(r.Outcomes)-outcomes)
	r.Outcomes, r.Omitted = r.Outcomes[extra:], r.Omitted+extra
}

// RunOf returns the record of a Job's run, or nil.
func (s *State) RunOf(job types.UID) *Run {
	for i := range slices.Backward(s.Runs) {
		if s.Runs[i].JobUID == job {
			return &s.Runs[i]
		}
	}
	return nil
}

// LastOutcome returns how the latest move of a VM on record ended, or the zero value.
func (s *State) LastOutcome(namespace, name string) Outcome {
	for _, run := range slices.Backward(s.Runs) {
		for _, outcome := range slices.Backward(run.Outcomes) {
			if outcome.Namespace == namespace && outcome.Name == name {
				return outcome
			}
		}
	}
	return Outcome{}
}
