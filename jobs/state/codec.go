package state

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/names"
)

const (
	version = 1
	mainKey = "state.json"
	vmsKey  = "vms.json.gz"
	// maxBytes leaves a margin under the 1 MiB that a ConfigMap may hold.
	maxBytes    = 950 << 10
	maxUnpacked = 32 << 20
)

// ErrUnusable marks a state that is corrupt or from a newer release. It is never overwritten.
var ErrUnusable = errors.New("ConfigMap " + names.State + " is unusable, so nothing is moved")

func unusable(cm *corev1.ConfigMap, cause error) error {
	return fmt.Errorf("%w: %w. To start afresh, run `kubectl -n %s delete configmap %s`, then `failback run`",
		ErrUnusable, cause, cm.Namespace, names.State)
}

// Summary is the part of the state that does not grow with the cluster.
type Summary struct {
	SucceededAt time.Time
	Scope       *config.Scope
	Counts      Counts
	// Owed counts the nodes whose return is owed.
	Owed int
}

// Summarize reads the summary.
func Summarize(cm *corev1.ConfigMap) (*Summary, error) {
	s, err := decodeMain(cm)
	if err != nil {
		return nil, err
	}
	summary := &Summary{SucceededAt: s.SucceededAt, Scope: s.Scope, Counts: s.Counts}
	for _, node := range s.Nodes {
		if node.Owed != nil {
			summary.Owed++
		}
	}
	return summary, nil
}

func decodeMain(cm *corev1.ConfigMap) (*State, error) {
	s := New()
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
	if err := json.Unmarshal(text, s); err != nil {
		return nil, unusable(cm, fmt.Errorf("%s is corrupt: %w", mainKey, err))
	}
	if s.Nodes == nil || slices.Contains(slices.Collect(maps.Values(s.Nodes)), nil) {
		return nil, unusable(cm, fmt.Errorf("%s is corrupt: a node's record is null", mainKey))
	}
	return s, nil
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
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxUnpacked))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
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
		text, err := json.Marshal(s)
		if err != nil {
			return fmt.Errorf("encoding the state: %w", err)
		}
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		if err := errors.Join(json.NewEncoder(writer).Encode(s.VMs), writer.Close()); err != nil {
			return fmt.Errorf("encoding the state: %w", err)
		}
		if len(text)+packed.Len() <= maxBytes {
			cm.Data, cm.BinaryData = map[string]string{mainKey: string(text)}, map[string][]byte{vmsKey: packed.Bytes()}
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
	case len(s.VMs.Told) > 0:
		s.VMs.Told = nil
	default:
		return false
	}
	return true
}
