package dump

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
)

// checkEmbedded bounds the JSON that is decoded later: in annotations, and in the state. state.Unpack bounds what is packed.
func checkEmbedded(o metav1.Object) error {
	check := func(key string, value []byte) error {
		if err := limits.CheckLists(value, limits.MostStoredEntries); err != nil {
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
	if !isConfigMap || cm.Name != names.State {
		return nil
	}
	for key, value := range cm.Data {
		if err := check(key, []byte(value)); err != nil {
			return err
		}
	}
	return nil
}
