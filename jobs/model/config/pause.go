package config

import (
	"cmp"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/model/names"
)

// Pause is what `failback pause` has noted beside the setting mode.
type Pause struct {
	// Before is the mode that it interrupted.
	Before Mode      `json:"before"`
	By     string    `json:"by,omitempty"`
	At     time.Time `json:"at,omitzero"`
	// Until is zero for a pause that lasts until `failback resume`.
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
}

// pauseOf returns the zero value for a pause by hand, which has no note.
func pauseOf(cm *corev1.ConfigMap) (noted Pause) {
	if json.Unmarshal([]byte(cm.Annotations[names.Pause]), &noted) != nil {
		return Pause{}
	}
	return noted
}

// PauseIsOver reports whether a noted pause has run out, or someone has set another mode since.
func (s Settings) PauseIsOver(now time.Time) bool {
	ranOut := !s.Pause.Until.IsZero() && !now.Before(s.Pause.Until)
	return s.Pause != Pause{} && (ranOut || s.Mode != Paused)
}

// EndPauseIfOver edits the settings to end such a pause.
func EndPauseIfOver(cm *corev1.ConfigMap, now time.Time) {
	if (Settings{Mode: modeOf(cm), Pause: pauseOf(cm)}).PauseIsOver(now) {
		EndPause(cm)
	}
}

// modeOf returns the ConfigMap's mode, whatever its other keys hold.
func modeOf(cm *corev1.ConfigMap) Mode {
	settings, err := Parse(&corev1.ConfigMap{Data: labels.Set{KeyMode: cm.Data[KeyMode]}})
	if err != nil {
		return Report // It moves nothing either.
	}
	return settings.Mode
}

// StartPause edits the settings to pause, and returns the pause that then holds. It never shortens one, which may be someone else's.
func StartPause(cm *corev1.ConfigMap, pause Pause) Pause {
	pause.Before = modeOf(cm)
	if pause.Before == Paused {
		earlier := pauseOf(cm)
		if earlier.outlasts(pause) {
			return earlier
		}
		pause.Before, pause.Reason = cmp.Or(earlier.Before, Active), cmp.Or(pause.Reason, earlier.Reason)
	}
	noted, _ := json.Marshal(pause) // It cannot fail.
	metav1.SetMetaDataAnnotation(&cm.ObjectMeta, names.Pause, string(noted))
	cm.Data = labels.Merge(cm.Data, labels.Set{KeyMode: string(Paused)})
	return pause
}

func (p Pause) outlasts(other Pause) bool {
	return !other.Until.IsZero() && (p.Until.IsZero() || p.Until.After(other.Until))
}

// EndPause edits the settings to end a pause, if there is one, and returns the mode that they then have.
func EndPause(cm *corev1.ConfigMap) Mode {
	noted := pauseOf(cm)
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
