package config

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/model/names"
)

// Pause is what `failback pause` has noted beside the setting mode.
type Pause struct {
	// Before is the mode that it interrupted.
	Before Mode `json:"before"`
}

// modeOf returns the ConfigMap's mode, whatever its other keys hold.
func modeOf(cm *corev1.ConfigMap) Mode {
	settings, err := Parse(&corev1.ConfigMap{Data: labels.Set{KeyMode: cm.Data[KeyMode]}})
	if err != nil {
		return Report // It moves nothing either.
	}
	return settings.Mode
}

// StartPause edits the settings to pause. A second pause keeps the mode from before the first.
func StartPause(cm *corev1.ConfigMap) {
	if before := modeOf(cm); before != Paused {
		noted, _ := json.Marshal(Pause{Before: before}) // It cannot fail.
		metav1.SetMetaDataAnnotation(&cm.ObjectMeta, names.Pause, string(noted))
	}
	cm.Data = labels.Merge(cm.Data, labels.Set{KeyMode: string(Paused)})
}

// EndPause edits the settings to end a pause, if there is one, and returns the mode that they then have.
func EndPause(cm *corev1.ConfigMap) Mode {
	var noted Pause
	_ = json.Unmarshal([]byte(cm.Annotations[names.Pause]), &noted) // A pause by hand has no note.
	delete(cm.Annotations, names.Pause)
	mode := modeOf(cm)
	if mode != Paused {
		return mode
	}
	mode = Active
	if noted.Before == Report {
		mode = Report
	}
	cm.Data[KeyMode] = string(mode)
	return mode
}
