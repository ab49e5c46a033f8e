package homes

import (
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	version    = 1
	versionKey = "version"
	recordKey  = "homes.json.gz"
)

// ErrUnusable marks a record that is corrupt or from a newer release. It is never overwritten.
var ErrUnusable = errors.New("ConfigMap " + names.Homes + " is unusable, so only VMs with a node affinity come home")

// Decode reads the record. An empty ConfigMap is an empty record.
func Decode(cm *corev1.ConfigMap) (*Record, error) {
	record := New()
	if len(cm.Data)+len(cm.BinaryData) == 0 {
		return record, nil
	}
	stored, err := strconv.Atoi(cm.Data[versionKey])
	switch {
	case err != nil || stored < 1:
		err = errors.New("it has no version")
	case stored > version:
		err = fmt.Errorf("a newer failback wrote it (format %d; this one reads %d), so upgrade again to keep it", stored, version)
	default:
		err = unpack(cm.BinaryData[recordKey], record)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w. To start afresh, run `kubectl -n %s delete configmap %s`", ErrUnusable, err, cm.Namespace, names.Homes)
	}
	return record, nil
}

func unpack(packed []byte, record *Record) error {
	err := state.Unpack(packed, record)
	if err == nil && (record.Nodes == nil || record.VMs == nil) {
		err = errors.New("a part is null")
	}
	if err != nil {
		return fmt.Errorf("%s is corrupt: %w", recordKey, err)
	}
	return nil
}

// Encode writes the record into the ConfigMap, and keeps the keys that it does not know.
func (r *Record) Encode(cm *corev1.ConfigMap) error {
	packed, err := state.Pack(r)
	if err != nil {
		return fmt.Errorf("encoding the record of homes: %w", err)
	}
	if len(packed) > state.MaxBytes {
		return fmt.Errorf("the homes of %d VMs do not fit in ConfigMap %s; take some namespaces out of scope", len(r.VMs), names.Homes)
	}
	cm.Data, cm.BinaryData = state.With(cm.Data, versionKey, strconv.Itoa(version)), state.With(cm.BinaryData, recordKey, packed)
	return nil
}
