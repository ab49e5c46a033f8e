package state

import (
	"fmt"
	"slices"
	"time"
)

const (
	mostRuns = 20
	// The latest run keeps more outcomes, because `run --wait` follows them.
	mostOutcomesLatest  = 100
	mostOutcomesEarlier = 10
)

// toHomeBounds are the histogram's upper bounds, in seconds.
var toHomeBounds = []int{30, 60, 120, 300, 600, 1800, 3600, 6 * 3600, 24 * 3600}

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
	case NotStarted:
	}
	outcome.Message = fmt.Sprintf("%.300s", outcome.Message)
	r.Outcomes = append(r.Outcomes, outcome)
	r.keep(mostOutcomesLatest)
}

func (r *Run) keep(outcomes int) {
	extra := max(0, len(r.Outcomes)-outcomes)
	r.Outcomes, r.Omitted = r.Outcomes[extra:], r.Omitted+extra
}

// Excludes reports whether two moves may not be in flight together: they have one owner, or one
// could change where the scheduler puts the other.
func (m Move) Excludes(other Move) bool {
	sways := func(a, b Move) bool { return a.Alone || a.Affinity != nil && b.Method == Restart }
	return m.Key == other.Key || sways(m, other) || sways(other, m)
}

// Claim stores a move that is about to start. It refuses one too many, and one that another excludes.
// Since the state is written by compare-and-swap, this holds across racing runs.
func (s *State) Claim(move Move, maxParallel int) bool {
	if i := slices.IndexFunc(s.InFlight, move.Excludes); i >= 0 {
		return s.InFlight[i].ID == move.ID
	}
	if len(s.InFlight) >= maxParallel {
		return false
	}
	s.InFlight = append(s.InFlight, move)
	return true
}

// End records how a move ended. It does nothing if that is already recorded.
func (s *State) End(run Run, move Move, outcome Outcome, now time.Time) {
	i := slices.IndexFunc(s.InFlight, func(m Move) bool { return m.ID == move.ID })
	if i < 0 {
		return
	}
	s.InFlight = slices.Delete(s.InFlight, i, i+1)
	s.Open(run).Add(outcome)
	if outcome.Result == NotStarted {
		return
	}
	s.VMs.History[move.Key] = s.VMs.History[move.Key].after(move, outcome.Result, now)
	s.Counts.countMove(move.Method, outcome.Result)
	switch node := s.Nodes[move.To]; {
	case node == nil:
	case outcome.Result == Failed && move.Method == Restart:
		node.RestartFailedAt = now.UTC().Truncate(time.Second)
	case outcome.Result == Succeeded && node.Owed != nil:
		s.Counts.ToHome.observe(now.Sub(node.Owed.Since))
	}
}

func (c *Counts) countMove(method Method, result Result) {
	if c.Moves == nil {
		c.Moves = map[Method]map[Result]int{}
	}
	if c.Moves[method] == nil {
		c.Moves[method] = map[Result]int{}
	}
	c.Moves[method][result]++
}

func (h *Histogram) observe(d time.Duration) {
	if h.Buckets == nil {
		h.Buckets = map[int]uint64{}
	}
	seconds := max(0, d.Seconds())
	h.Count++
	h.Sum += seconds
	for _, bound := range toHomeBounds {
		count := h.Buckets[bound]
		if seconds <= float64(bound) {
			count++
		}
		h.Buckets[bound] = count
	}
}

// Expects reports whether a move to the node is in flight.
func (s *State) Expects(node string) bool {
	return slices.ContainsFunc(s.InFlight, func(m Move) bool { return m.To == node })
}
