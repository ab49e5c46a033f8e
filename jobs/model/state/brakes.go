package state

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// longestBackoff caps the wait before a Job, or a refused move, is tried again.
const longestBackoff = 30 * time.Minute

// Brakes is what stops restarts and delays Jobs.
type Brakes struct {
	// Down holds the restarts whose guests have not been seen to come back. While one is down, no other VM is restarted.
	Down []Move `json:"restarts,omitempty"`
	// Probation holds the latest restarts by request that succeeded. A guest can be Ready for a moment and then crash,
	// and KubeVirt never starts a Manual VM again.
	Probation   []Move      `json:"probation,omitempty"`
	JobFailures JobFailures `json:"jobFailures,omitzero"`
}

// JobFailures counts the Jobs in a row that could not start, or died.
type JobFailures struct {
	Count int `json:"count,omitempty"`
	// At, Cause and JobUID describe the latest.
	At     time.Time `json:"at,omitzero"`
	Cause  string    `json:"cause,omitempty"`
	JobUID types.UID `json:"jobUID,omitempty"`
}

// RetryAt returns when the next Job may start. One failure may be chance, and is retried at once.
func (f JobFailures) RetryAt() time.Time {
	if f.Count < 2 {
		return time.Time{}
	}
	return f.At.Add(doubled(time.Minute, f.Count-2))
}

// Expired reports whether the latest failure is so old that no Job can have been needed since.
func (f JobFailures) Expired(now time.Time) bool { return now.Sub(f.At).Abs() > 2*longestBackoff }

func doubled(wait time.Duration, times int) time.Duration {
	for ; times > 0 && wait < longestBackoff; times-- {
		wait *= 2
	}
	return min(wait, longestBackoff)
}

// MarkDown records that a restarted guest did not come back.
func (s *State) MarkDown(move Move) {
	move.Phase, move.Footprint = Down, Footprint{}
	s.Down = append(s.Down, move)
}

// PutOnProbation records that a restarted guest came back just now.
func (s *State) PutOnProbation(move Move, now time.Time) {
	const most = 5
	move.Footprint, move.ExcusedAt = Footprint{}, Stamp(now)
	s.Probation = append(slices.Clone(s.Probation[max(0, len(s.Probation)-most+1):]), move)
}

// EndProbation stops watching the guests that are down, or have lasted.
func (s *State) EndProbation(now time.Time) {
	const lasts = 10 * time.Minute
	s.Probation = slices.DeleteFunc(slices.Clone(s.Probation), func(move Move) bool {
		isDown := slices.ContainsFunc(s.Down, func(down Move) bool { return down.ID == move.ID })
		return isDown || move.Unexcused(now).Abs() > lasts
	})
}

// Watched returns the restarts whose guests may be down.
func (b Brakes) Watched() []Move { return slices.Concat(b.Down, b.Probation) }
