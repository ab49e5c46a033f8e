package dump

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
)

// checkEmbedded bounds the JSON that is decoded later: in annotations, and in the state and the record of homes.
func checkEmbedded(o metav1.Object) error {
	const mostEntries = 500_000
	check := func(key string, value []byte) error {
		if err := limits.CheckLists(value, mostEntries); err != nil {
			return fmt.Errorf("%.80s: %w; remove it", key, err)
		}
		return nil
	}
	for key, value := range o.GetAnnotations() {
		if err := check(key, []byte(value)); err != nil {
			return err
		}
	}
	cm, isConfigMap := o.(*corev1.ConfigMap)
	if !isConfigMap || cm.Name != names.State && cm.Name != names.Homes {
		return nil
	}
	for key, value := range cm.Data {
		if err := check(key, []byte(value)); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(cm.BinaryData)) {
		if err := check(key, unpacked(cm.BinaryData[key])); err != nil {
			return err
		}
	}
	return nil
}

// unpacked returns as much as state.Unpack would decode, and leaves faults to it.
func unpacked(packed []byte) []byte {
	const mostBytes = 32 << 20
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(reader, mostBytes))
	return text
}
