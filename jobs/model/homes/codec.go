package homes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	version    = 2
	versionKey = "version"
	recordKey  = "homes.json.gz"
)

// ErrUnusable marks a record that is corrupt or from a newer release. It is never overwritten.
var ErrUnusable = errors.New("ConfigMap " + names.Homes + " is unusable, so only VMs with a node affinity come home")

// Decode reads the record. An empty ConfigMap is an empty record.
func Decode(cm *corev1.ConfigMap) (*Record, error) {
	record := New()
	stored, err := unpack(cm, version, recordKey, record)
	switch {
	case err != nil:
	case record.Nodes == nil || record.VMs == nil:
		err = errors.New(recordKey + " is corrupt: a part is null")
	case stored == 1:
		err = record.fromVersion1(cm)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w. To start afresh, run `kubectl -n %s delete configmap %s`", ErrUnusable, err, cm.Namespace, names.Homes)
	}
	return record, nil
}

// unpack returns the version that was stored, which is 0 for an empty ConfigMap.
func unpack[T any](cm *corev1.ConfigMap, newest int, key string, into *T) (int, error) {
	stored, err := strconv.Atoi(cm.Data[versionKey])
	switch {
	case len(cm.Data)+len(cm.BinaryData) == 0:
		return 0, nil
	case err != nil || stored < 1:
		return 0, errors.New("it has no version")
	case stored > newest:
		return 0, fmt.Errorf("a newer failback wrote it (format %d; this one reads %d), so upgrade again to keep it", stored, newest)
	}
	if err := state.Unpack(cm.BinaryData[key], into); err != nil {
		return 0, fmt.Errorf("%s is corrupt: %w", key, err)
	}
	return stored, nil
}

// pack reports whether the value fits.
func pack[T any](cm *corev1.ConfigMap, version int, key string, value T) (bool, error) {
	packed, err := state.Pack(value)
	if err != nil || len(packed) > state.MaxBytes {
		return false, err
	}
	cm.Data, cm.BinaryData = map[string]string{versionKey: strconv.Itoa(version)}, map[string][]byte{key: packed}
	return true, nil
}

// Encode writes the record into the ConfigMap. Only if it is full are the VMs out of scope forgotten.
func (r *Record) Encode(cm *corev1.ConfigMap) error {
	fits, err := pack(cm, version, recordKey, r)
	if !fits && err == nil {
		maps.DeleteFunc(r.VMs, func(_ state.Key, vm VM) bool { return !vm.OutOfScopeAt.IsZero() })
		fits, err = pack(cm, version, recordKey, r)
	}
	if !fits && err == nil {
		return fmt.Errorf("the homes of %d VMs do not fit in ConfigMap %s; take some namespaces out of scope", len(r.VMs), names.Homes)
	}
	return err
}

// fromVersion1 turns into troubles what that version said of a deleted node, and of a VM that was down with its home.
func (r *Record) fromVersion1(cm *corev1.ConfigMap) error {
	var old struct {
		Nodes map[string]struct {
			DeletedAt time.Time `json:"deletedAt"`
		} `json:"nodes"`
	}
	_, err := unpack(cm, 1, recordKey, &old)
	note := func(name string, p health.Period) {
		if node := r.Nodes[name]; node.Latest(p.Cause).Cause == "" {
			node.Troubles = append(node.Troubles, p)
			r.Nodes[name] = node
		}
	}
	for name, node := range old.Nodes {
		if !node.DeletedAt.IsZero() {
			note(name, health.Period{Cause: health.Deleted, From: node.DeletedAt})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.VMs)) {
		switch vm := r.VMs[key]; {
		case vm.Away == nil:
		case vm.Away.Node == vm.Home:
			note(vm.Home, health.Period{Cause: vm.Away.Cause, From: vm.Away.Since})
			vm.Away = nil
			r.VMs[key] = vm
		default:
			r.NoteDeparture(vm.Home)
		}
	}
	return err
}
