package state

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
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
}

// History holds a VM's recent moves, in Unix seconds.
type History struct {
	// Owner is a digest of the UID that it belongs to. If it is empty, the name alone decides.
	Owner Key `json:"of,omitempty"`
	// Ends says when each move ended, well or not, oldest first.
	Ends []int64 `json:"ends,omitempty"`
	// Began is when the first move of the latest round began. A replica older than that has not been moved.
	Began  int64 `json:"began,omitempty"`
	Failed bool  `json:"failed,omitempty"`
	// Cleared is when a descheduler strategy was last allowed to evict the VM.
	Cleared int64 `json:"cleared,omitempty"`
	// HomeSet is when `failback set-home` last changed the VM's affinity.
	HomeSet int64   `json:"homeSet,omitempty"`
	Detours Detours `json:"detours,omitzero"`
	// Refusal is set while the cluster refuses to start the VM's move.
	Refusal Refusal `json:"refusal,omitzero"`
}

// Detours says when a VM last stepped aside to make room.
type Detours struct {
	Began int64 `json:"began"`
	Ended int64 `json:"ended"`
	// Open counts those since its last move home.
	Open int `json:"open,omitempty"`
}

// Cover reports whether a migration that began at the given time was one of them. The clocks of two nodes may differ a little.
func (d Detours) Cover(began time.Time) bool {
	const skew = 5
	return d.Ended != 0 && began.Unix() >= d.Began-skew && began.Unix() <= d.Ended
}

func (h *History) noteDetour(move Move, now time.Time) {
	if h.Detours.Open == 0 {
		h.Detours.Began = move.StartedAt.Unix()
	}
	h.Detours.Ended, h.Detours.Open = now.Unix(), h.Detours.Open+1
}

// HistoryID finds a history by the VM's name, and tells it from that of an earlier VM of the same name.
type HistoryID struct {
	Key   Key
	Owner types.UID
}

func (id HistoryID) owner() Key { return KeyOf(string(id.Owner))[:4] }

// HistoryOf returns a VM's history.
func (s *State) HistoryOf(id HistoryID) History {
	if h := s.VMs.History[id.Key]; h.Owner == "" || h.Owner == id.owner() {
		return h
	}
	return History{}
}

// EditHistory changes a VM's history.
func (s *State) EditHistory(id HistoryID, edit func(*History)) {
	h := s.HistoryOf(id)
	edit(&h)
	h.Owner = id.owner()
	s.VMs.History[id.Key] = h
}

// Refusal is a run of refused requests. They touched no VM, so they start no cooldown.
type Refusal struct {
	At      int64  `json:"at"`
	Count   int    `json:"count"`
	Message string `json:"message"`
}

// RetryAt returns when a return may trigger the next try.
func (r Refusal) RetryAt() time.Time {
	return time.Unix(r.At, 0).Add(doubled(15*time.Second, r.Count-1))
}

// NoteRefusal records that the cluster, or the policy, would not let a move start.
func (s *State) NoteRefusal(id HistoryID, message string, now time.Time) {
	s.EditHistory(id, func(h *History) {
		h.Refusal = Refusal{At: now.Unix(), Count: h.Refusal.Count + 1, Message: fmt.Sprintf("%.300s", message)}
	})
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
		return History{Ends: appendEnd(h.Ends, created), Began: h.Cleared, HomeSet: h.HomeSet}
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

func (h *History) noteEnd(move Move, result Result, now time.Time) {
	began := move.StartedAt.Unix()
	if move.Selector != "" && len(h.Ends) > 0 && h.Spares(move.Created) {
		// Bringing several replicas home is one round, and must not double the backoff each time.
		h.Ends, began = h.Ends[:len(h.Ends)-1], h.Began
	}
	*h = History{Ends: appendEnd(h.Ends, now), Began: began, Failed: result == Failed, HomeSet: h.HomeSet, Detours: Detours{Began: h.Detours.Began, Ended: h.Detours.Ended}}
}

// Forget drops the history that is too old to matter.
func (s *State) Forget(before time.Time) {
	for key, h := range s.VMs.History {
		if h.Last().Before(before) && max(h.Cleared, h.Refusal.At, h.HomeSet, h.Detours.Ended) < before.Unix() {
			delete(s.VMs.History, key)
		}
	}
}
