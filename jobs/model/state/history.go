package state

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// mostEnds is enough for a cooldown of one minute to double to six hours.
	mostEnds = 10
	// restartWithin is how soon after an eviction a new VMI counts as its result.
	restartWithin = 10 * time.Minute
)

// Key is a short digest of a name, so that the record of a VM has a fixed size.
type Key string

// KeyOf digests the parts of a name.
func KeyOf(parts ...string) Key {
	sum := sha256.Sum256([]byte(strings.Join(parts, "/")))
	return Key(base64.RawURLEncoding.EncodeToString(sum[:9]))
}

// VMs is what is remembered per VM.
type VMs struct {
	// History is keyed by owner where there is one, because a restarted replica has a new name.
	History map[Key]History `json:"history,omitempty"`
	// Announced holds the reason last announced for each VM that is away.
	Announced map[Key]string `json:"told,omitempty"`
	Unknown   Unknown        `json:",embed"`
}

// History holds a VM's recent moves, in Unix seconds.
type History struct {
	// Ends says when each move ended, well or not, oldest first.
	Ends []int64 `json:"ends,omitempty"`
	// Began is when the first move of the latest round began. A replica older than that has not been moved.
	Began  int64 `json:"began,omitempty"`
	Failed bool  `json:"failed,omitempty"`
	// Cleared is when a descheduler strategy was last allowed to evict the VM.
	Cleared int64 `json:"cleared,omitempty"`
	// Refusal is set while the cluster refuses to start the VM's move.
	Refusal Refusal `json:"refusal,omitzero"`
	Unknown Unknown `json:",embed"`
}

// Refusal is a run of refused requests. They touched no VM, so they start no cooldown.
type Refusal struct {
	At      int64   `json:"at"`
	Count   int     `json:"count"`
	Message string  `json:"message"`
	Unknown Unknown `json:",embed"`
}

// RetryAt returns when a return may trigger the next try.
func (r Refusal) RetryAt() time.Time {
	return time.Unix(r.At, 0).Add(doubled(15*time.Second, r.Count-1))
}

// NoteRefusal records that the cluster, or the policy, would not let a move start.
func (s *State) NoteRefusal(key Key, message string, now time.Time) {
	history := s.VMs.History[key]
	history.Refusal = Refusal{At: now.Unix(), Count: history.Refusal.Count + 1, Message: fmt.Sprintf("%.300s", message)}
	s.VMs.History[key] = history
}

// Last returns when the latest move ended, or the zero time.
func (h History) Last() time.Time {
	if len(h.Ends) == 0 {
		return time.Time{}
	}
	return time.Unix(h.Ends[len(h.Ends)-1], 0)
}

// Settled turns a clearance into a restart if the VMI, created at the given time, appeared just
// after it. A filter never learns whether the eviction that it allowed took place.
func (h History) Settled(created time.Time) History {
	cleared := time.Unix(h.Cleared, 0)
	if age := created.Sub(cleared); h.Cleared != 0 && age >= 0 && age <= restartWithin && h.Last().Before(cleared) {
		return History{Ends: appendEnd(h.Ends, created), Began: h.Cleared, Unknown: h.Unknown}
	}
	return h
}

// Spares reports whether a replica created at the given time is untouched by this history: its
// siblings got home, and its own turn is still to come.
func (h History) Spares(created time.Time) bool {
	return !h.Failed && created.Unix() < h.Began
}

func appendEnd(ends []int64, t time.Time) []int64 {
	return append(slices.Clone(ends[max(0, len(ends)-mostEnds+1):]), t.Unix())
}

func (h History) after(move Move, result Result, now time.Time) History {
	began := move.StartedAt.Unix()
	if move.Selector != "" && len(h.Ends) > 0 && h.Spares(move.Created) {
		// Bringing several replicas home is one round, and must not double the backoff each time.
		h.Ends, began = h.Ends[:len(h.Ends)-1], h.Began
	}
	return History{Ends: appendEnd(h.Ends, now), Began: began, Failed: result == Failed, Unknown: h.Unknown}
}

// Forget drops the history that is too old to matter.
func (s *State) Forget(before time.Time) {
	for key, h := range s.VMs.History {
		if h.Last().Before(before) && max(h.Cleared, h.Refusal.At) < before.Unix() {
			delete(s.VMs.History, key)
		}
	}
}
