package state

import (
	"fmt"
	"slices"
	"time"

	json "github.com/go-json-experiment/json/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
)

// longestBackoff caps the wait before a Job, or a refused move, is tried again.
const longestBackoff = 30 * time.Minute

// Brakes is what stops restarts and delays Jobs. It is stored in an annotation, because a release 1 Job that
// finishes during an upgrade rewrites the data without the fields that it does not know, but leaves annotations alone.
type Brakes struct {
	// Down holds the restarts whose guests have not been seen to come back. While one is down, no other VM is restarted.
	Down []Move `json:"restarts,omitempty"`
	// Probation holds the latest restarts by request that succeeded. A guest can be Ready for a moment and then crash,
	// and KubeVirt never starts a Manual VM again.
	Probation   []Move      `json:"probation,omitempty"`
	JobFailures JobFailures `json:"jobFailures,omitzero"`
	Unknown     Unknown     `json:",embed"`
}

// JobFailures counts the Jobs in a row that could not start, or died.
type JobFailures struct {
	Count int `json:"count,omitempty"`
	// At, Cause and JobUID describe the latest.
	At      time.Time `json:"at,omitzero"`
	Cause   string    `json:"cause,omitempty"`
	JobUID  types.UID `json:"jobUID,omitempty"`
	Unknown Unknown   `json:",embed"`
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

// encodeBrakes lists the restarts in flight too. If release 1 then ends one, it is still watched until its guest is back.
func (s *State) encodeBrakes(cm *corev1.ConfigMap) error {
	brakes := s.Brakes
	brakes.Down = slices.Clone(s.Down)
	for _, move := range s.InFlight {
		if move.Method == Restart {
			move.Footprint = Footprint{}
			brakes.Down = append(brakes.Down, move)
		}
	}
	encoded, err := json.Marshal(brakes)
	if err != nil {
		return fmt.Errorf("encoding the state: %w", err)
	}
	delete(cm.Annotations, names.Brakes)
	if string(encoded) != "{}" {
		metav1.SetMetaDataAnnotation(&cm.ObjectMeta, names.Brakes, string(encoded))
	}
	return nil
}

func (s *State) decodeBrakes(cm *corev1.ConfigMap) error {
	encoded, stored := cm.Annotations[names.Brakes]
	if !stored {
		return nil
	}
	err := limits.Unmarshal([]byte(encoded), &s.Brakes)
	s.Down = slices.DeleteFunc(s.Down, func(move Move) bool { return s.Moving(move.ID) != nil })
	return err
}
