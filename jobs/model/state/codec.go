package state

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	json "github.com/go-json-experiment/json/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
)

const (
	version  = 2
	mainKey  = "state.json"
	vmsKey   = "vms.json.gz"
	unfitKey = "unfit.json.gz"
)

// ErrUnusable marks a state that is corrupt or from a newer release. It is never overwritten.
var ErrUnusable = errors.New("ConfigMap " + names.State + " is unusable, so nothing is moved")

func unusable(cm *corev1.ConfigMap, cause error) error {
	return fmt.Errorf("%w: %w. To start afresh, run `kubectl -n %s delete configmap %s`, then `failback run`",
		ErrUnusable, cause, cm.Namespace, names.State)
}

// Summary is the part of the state that does not grow with the number of VMs.
type Summary struct {
	SucceededAt time.Time
	Scope       *config.Scope
	Counts      Counts
	Nodes       map[string]*Node
	Unfit       sets.Set[Key]
	// Restarts holds those in flight.
	Restarts []Move
	// Pending counts the nodes whose return is pending.
	Pending int
	MayWait bool
	// Stranded counts the VMs on nodes that are down and not fenced.
	Stranded int
	// Down counts the restarted VMs that did not come back, and JobFailures the Jobs in a row that failed.
	Down, JobFailures int
}

// Summarize reads the summary.
func Summarize(cm *corev1.ConfigMap) (*Summary, error) {
	s, err := decodeMain(cm)
	if err != nil {
		return nil, err
	}
	return s.Summary(), nil
}

// Summary returns the summary.
func (s *State) Summary() *Summary {
	summary := &Summary{SucceededAt: s.SucceededAt, Scope: s.Scope, Counts: s.Counts, Nodes: s.Nodes, Pending: s.PendingReturns(), MayWait: s.MayWait(), JobFailures: s.JobFailures.Count}
	summary.Down, summary.Unfit = len(s.Down), sets.New(s.Unfit...)
	summary.Restarts = slices.DeleteFunc(slices.Clone(s.InFlight), func(move Move) bool { return move.Method != Restart })
	for _, node := range s.Nodes {
		if node.Latest(health.Down).Lasts() && !node.Latest(health.Fenced).Lasts() {
			summary.Stranded += node.Stranded
		}
	}
	return summary
}

func decodeMain(cm *corev1.ConfigMap) (*State, error) {
	s := New()
	s.Origin = OriginOf(cm)
	if len(cm.Data) == 0 && len(cm.BinaryData) == 0 {
		return s, nil
	}
	text := []byte(cm.Data[mainKey])
	var header struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal(text, &header); {
	case err != nil:
		return nil, unusable(cm, fmt.Errorf("%s is corrupt: %w", mainKey, err))
	case header.Version > version:
		return nil, unusable(cm, fmt.Errorf("a newer failback wrote it (format %d; this one reads %d), so upgrade again to keep it", header.Version, version))
	case header.Version < 1:
		return nil, unusable(cm, fmt.Errorf("%s is corrupt: it has no version", mainKey))
	}
	if err := limits.Unmarshal(text, s); err != nil {
		return nil, unusable(cm, fmt.Errorf("%s is corrupt: %w", mainKey, err))
	}
	if s.Nodes == nil || slices.Contains(slices.Collect(maps.Values(s.Nodes)), nil) {
		return nil, unusable(cm, fmt.Errorf("%s is corrupt: a node's record is null", mainKey))
	}
	if header.Version == 1 {
		if err := s.fromVersion1(cm); err != nil {
			return nil, unusable(cm, err)
		}
	}
	if packed, ok := cm.BinaryData[unfitKey]; ok {
		if err := Unpack(packed, &s.Unfit); err != nil {
			return nil, unusable(cm, fmt.Errorf("%s is corrupt: %w", unfitKey, err))
		}
	}
	return s, nil
}

// OriginOf returns the ConfigMap without the state.
func OriginOf(cm *corev1.ConfigMap) *corev1.ConfigMap {
	rest := &corev1.ConfigMap{ObjectMeta: *cm.ObjectMeta.DeepCopy()}
	delete(rest.Annotations, names.Brakes)
	return rest
}

// Decode reads the whole state.
func Decode(cm *corev1.ConfigMap) (*State, error) {
	s, err := decodeMain(cm)
	if packed, ok := cm.BinaryData[vmsKey]; err == nil && ok {
		if err := unpack(packed, &s.VMs); err != nil {
			return nil, unusable(cm, fmt.Errorf("%s is corrupt: %w", vmsKey, err))
		}
	}
	return s, err
}

func unpack(packed []byte, into *VMs) error {
	if err := Unpack(packed, into); err != nil {
		return err
	}
	if into.History == nil {
		return errors.New("its history is null")
	}
	return nil
}

// Encode writes the state into the ConfigMap. If it does not fit, what matters least is shed
// first: old runs, then the oldest history. Returns and moves in flight are never shed.
func (s *State) Encode(cm *corev1.ConfigMap) error {
	for {
		text, textErr := json.Marshal(s)
		vms, vmsErr := Pack(s.VMs)
		if err := errors.Join(textErr, vmsErr); err != nil {
			return fmt.Errorf("encoding the state: %w", err)
		}
		cm.Data, cm.BinaryData = map[string]string{mainKey: string(text)}, map[string][]byte{vmsKey: vms}
		if len(s.Unfit) > 0 {
			cm.BinaryData[unfitKey], _ = Pack(s.Unfit) // Strings always encode.
		}
		if len(text)+len(vms)+len(cm.BinaryData[unfitKey]) <= MaxBytes {
			return nil
		}
		if !s.shed() {
			return fmt.Errorf("the record of %d nodes does not fit in ConfigMap %s", len(s.Nodes), names.State)
		}
	}
}

func (s *State) shed() bool {
	switch history := s.VMs.History; {
	case len(s.Runs) > 1:
		s.Runs = s.Runs[len(s.Runs)/2:]
	case len(history) > 0:
		oldest := slices.SortedFunc(maps.Keys(history), func(a, b Key) int { return history[a].Last().Compare(history[b].Last()) })
		for _, key := range oldest[:len(oldest)/8+1] {
			delete(history, key)
		}
	case len(s.VMs.Announced) > 0:
		s.VMs.Announced = nil
	default:
		return false
	}
	return true
}
