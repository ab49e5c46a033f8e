package homes

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
)

const (
	logVersion = 1
	logKey     = "absences.json.gz"
	mostInLog  = 10_000
)

// Entry is one absence, as `failback history --since` shows it.
type Entry struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Home      string       `json:"home"`
	Cause     health.Cause `json:"cause"`
	Left      time.Time    `json:"left"`
	// Back and How are empty while it lasts.
	Back time.Time `json:"back,omitzero"`
	How  Way       `json:"how,omitempty"`
	// DownSeconds is for how long the VM had no node.
	DownSeconds int64 `json:"downSeconds"`
}

// Way is how an absence ended.
type Way string

// The ways.
const (
	ByMigration Way = "migration"
	ByRestart   Way = "restart"
	ByNewHome   Way = "new-home"
)

// Log holds the absences that have ended, oldest first. It is kept in ConfigMap failback-absences.
type Log []Entry

// DecodeLog reads the log. An empty ConfigMap is an empty log.
func DecodeLog(cm *corev1.ConfigMap) (log Log, err error) {
	if _, err := unpack(cm, logVersion, logKey, &log); err != nil {
		return nil, fmt.Errorf("ConfigMap %s is unusable: %w. To start afresh, run `kubectl -n %s delete configmap %[1]s`", names.Absences, err, cm.Namespace)
	}
	return log, nil
}

// With adds the entries that are new. A leader that dies between its two writes leaves the next one the same to add.
func (l Log) With(entries []Entry) Log {
	for _, e := range entries {
		isSame := func(old Entry) bool {
			return old.Name == e.Name && old.Namespace == e.Namespace && old.Left.Equal(e.Left)
		}
		if !slices.ContainsFunc(l, isSame) {
			l = append(l, e)
		}
	}
	return l
}

// Encode writes as many of the latest entries as fit.
func (l Log) Encode(cm *corev1.ConfigMap) error {
	for l = l[max(0, len(l)-mostInLog):]; ; l = l[len(l)/8+1:] {
		if fits, err := pack(cm, logVersion, logKey, l); fits || err != nil {
			return err
		}
	}
}
