package webhook

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/config"
)

// applyWarnings says which live edits an update undoes, since `kubectl apply` does so without a word.
func applyWarnings(old, edited *corev1.ConfigMap) (warnings []string) {
	appliedBefore, appliedNow := lastApplied(old), lastApplied(edited)
	for _, key := range slices.Sorted(maps.Keys(old.Data)) {
		live, next := old.Data[key], edited.Data[key]
		editedLive := live != appliedBefore[key]
		if appliedNow != nil && editedLive && next != live && next == appliedNow[key] {
			warnings = append(warnings, fmt.Sprintf("this resets %s from %.60q to %.60q; to keep a live edit, put it in your overlay", key, live, next))
		}
	}
	before, beforeErr := config.Parse(old)
	after, afterErr := config.Parse(edited)
	if beforeErr == nil && afterErr == nil && before.Window.Text != "" && after.Window.Text != "" && before.TimeZone.String() != after.TimeZone.String() {
		warnings = append(warnings, fmt.Sprintf("window %.60q is now by the clock in %s, and no longer in %s", edited.Data["window"], after.TimeZone, before.TimeZone))
	}
	return warnings
}

// lastApplied returns the settings as `kubectl apply` last set them, or nil.
func lastApplied(cm *corev1.ConfigMap) map[string]string {
	var applied corev1.ConfigMap
	_ = kube.Unmarshal([]byte(cm.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) // Server-side apply has none, and reports a conflict by itself.
	return applied.Data
}
