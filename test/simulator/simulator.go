// Package simulator drives boot-watch's and the Job's real step functions against a cluster in memory, on a
// fake clock. A seed decides the cluster and every fault, so a run can be replayed.
package simulator

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// faultsFor is how long faults are injected, and settlesWithin how long failback then has to finish.
	faultsFor     = 50 * time.Minute
	settlesWithin = 4 * time.Hour
)

// Tally counts what happened in a run, by name.
type Tally map[string]int

// simulation is one run.
type simulation struct {
	*cluster
	random    *rand.Rand
	processes []*process
	timers    []timer
	// calm says that faults have stopped.
	calm bool
	// outageUntil is when the API server answers again.
	outageUntil time.Time
	judge       judge
	tally       Tally
	trace       io.Writer
	broken      error
}

type timer struct {
	at   time.Time
	fire func()
}

// Run simulates one seed, and returns the first promise that was broken. trace, if not nil, gets a line for each step.
func Run(seed uint64, trace io.Writer) (Tally, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{cluster: newCluster(random), random: random, tally: Tally{}, trace: trace}
	s.judge = newJudge()
	s.cron()
	if s.parsed.RememberHomes {
		s.keepHomes()
		s.storeHomes(cloneRecord(s.webhook.record), nil)
	}
	s.after(2*time.Minute, s.injectFault)
	s.after(faultsFor, s.endFaults)
	for end := s.now.Add(faultsFor + settlesWithin); s.broken == nil && !s.finished(); {
		if s.now.After(end) {
			s.fail("faults stopped %s ago, but %s", settlesWithin, s.unfinished())
			break
		}
		s.step()
		s.checkPromises()
	}
	return s.tally, s.broken
}

// step lets whatever is due next happen: a change in the cluster, a timer, or one action of one process.
func (s *simulation) step() {
	at, happen := s.nextChange(), func() {}
	for i, t := range s.timers {
		if t.at.Before(at) {
			at, happen = t.at, func() {
				s.timers = slices.Delete(s.timers, i, i+1)
				t.fire()
			}
		}
	}
	for _, p := range s.processes {
		if p.wakeAt.Before(at) {
			at, happen = p.wakeAt, func() { s.advance(p) }
		}
	}
	s.now = at
	s.reconcile()
	s.noteTruth()
	happen()
	s.reconcile()
}

func (s *simulation) after(d time.Duration, fire func()) {
	s.timers = append(s.timers, timer{s.now.Add(d), fire})
}

func (s *simulation) chance(p float64) bool { return !s.calm && s.random.Float64() < p }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (s *simulation) logf(format string, values ...any) {
	if s.trace != nil {
		_, _ = fmt.Fprintln(s.trace, s.now.Format("15:04:05.000"), fmt.Sprintf(format, values...))
	}
}

func (s *simulation) fail(format string, values ...any) {
	if s.broken == nil {
		s.broken = fmt.Errorf("at %s: %s", s.now.Format(time.TimeOnly), fmt.Sprintf(format, values...))
	}
}
