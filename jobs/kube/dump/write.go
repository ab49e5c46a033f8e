package dump

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// header is the first item of a written snapshot. It holds what plain objects cannot say, and
// tells a reader that a kind with no objects was not simply forgotten.
type header struct {
	metav1.TypeMeta `json:",inline"`
	TakenAt         time.Time `json:"takenAt"`
	CannotAim       bool      `json:"migrationsCannotBeAimed,omitempty"`
	WebhookDown     bool      `json:"webhookDown,omitempty"`
	Unread          unread    `json:"unread,omitzero"`
	// Kinds lists those that were looked for. Release 1 wrote no list, and looked for fewer.
	Kinds []string `json:"kinds,omitempty"`
}

// unread says why a part could not be read.
type unread struct {
	KubeVirt        string `json:"kubeVirt,omitempty"`
	MigrationCRD    string `json:"migrationCRD,omitempty"`
	Longhorn        string `json:"longhorn,omitempty"`
	LonghornVolumes string `json:"longhornVolumes,omitempty"`
	DaemonSets      string `json:"daemonSets,omitempty"`
	Quotas          string `json:"quotas,omitempty"`
	PriorityClasses string `json:"priorityClasses,omitempty"`
}

func (u *unread) fields(parts *snapshot.Parts) map[*string]*snapshot.Part {
	return map[*string]*snapshot.Part{
		&u.KubeVirt: &parts.KubeVirt, &u.MigrationCRD: &parts.MigrationCRD, &u.Longhorn: &parts.Longhorn, &u.LonghornVolumes: &parts.LonghornVolumes,
		&u.DaemonSets: &parts.DaemonSets, &u.Quotas: &parts.Quotas, &u.PriorityClasses: &parts.PriorityClasses,
	}
}

func unreadOf(parts snapshot.Parts) (u unread) {
	for why, part := range u.fields(&parts) {
		*why = part.Unknown()
	}
	return u
}

func (u unread) applyTo(parts *snapshot.Parts) {
	for why, part := range u.fields(parts) {
		if *why != "" {
			*part = snapshot.Failed(*why)
		}
	}
}

var headerType = metav1.TypeMeta{APIVersion: "vmfailback.io/v1", Kind: "Snapshot"}

// WriteYAML writes the snapshot as a stream of documents.
func WriteYAML(out io.Writer, s *snapshot.Snapshot) error {
	return write(out, s, "", "---\n", "", text.YAML)
}

// WriteJSON writes the snapshot as a List, one item to a line.
func WriteJSON(out io.Writer, s *snapshot.Snapshot) error {
	return write(out, s, `{"apiVersion":"v1","kind":"List","items":[`+"\n", ",\n", "\n]}\n", func(item []byte) ([]byte, error) { return item, nil })
}

// write goes item by item, so that a large cluster is never held as text.
func write(out io.Writer, s *snapshot.Snapshot, before, between, after string, convert func([]byte) ([]byte, error)) error {
	buffered := bufio.NewWriter(out)
	emit := func(separator string, item []byte, err error) error {
		if err == nil {
			item, err = convert(item)
		}
		if err == nil {
			_, err = fmt.Fprintf(buffered, "%s%s", separator, item)
		}
		return err
	}
	item, err := json.Marshal(header{headerType, s.TakenAt.UTC(), s.CannotAim, s.WebhookDown, unreadOf(s.Parts), kindNames()})
	if err := emit(before, item, err); err != nil {
		return err
	}
	for _, k := range kinds {
		for _, o := range k.stored(s) {
			o.GetObjectKind().SetGroupVersionKind(k.gvk)
			item, err := json.Marshal(o)
			if err := emit(between, item, err); err != nil {
				return fmt.Errorf("writing %s %s: %w", k.gvk.Kind, o.GetName(), err)
			}
		}
	}
	if _, err := buffered.WriteString(after); err != nil {
		return err
	}
	return buffered.Flush()
}
