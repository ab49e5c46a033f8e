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
	// Unread says why an optional kind could not be read, and Empty names those that are installed but have no objects.
	Unread map[string]string `json:"unread,omitempty"`
	Empty  []string          `json:"empty,omitempty"`
	// Kinds lists those that were looked for. Release 1 wrote no list, and looked for fewer.
	Kinds []string `json:"kinds,omitempty"`
}

func headerOf(s *snapshot.Snapshot) header {
	h := header{TypeMeta: headerType, TakenAt: s.TakenAt.UTC(), CannotAim: s.CannotAim, WebhookDown: s.WebhookDown, Unread: map[string]string{}}
	for _, k := range snapshot.Kinds {
		h.Kinds = append(h.Kinds, k.GVK().GroupKind().String())
	}
	for k, part := range s.Parts.Optional() {
		if why := part.Unknown(); why != "" {
			h.Unread[k.Optional.Key] = why
		} else if k.Listed != 0 && part.Status == snapshot.Read && len(k.Stored(s)) == 0 {
			h.Empty = append(h.Empty, k.Optional.Key)
		}
	}
	return h
}

var headerType = metav1.TypeMeta{APIVersion: "vmfailback.io/v2", Kind: "Snapshot"}

// WriteYAML writes the snapshot as a stream of documents.
func WriteYAML(out io.Writer, s *snapshot.Snapshot) error {
	return write(out, s, "", "---\n", "", text.YAML)
}

// WriteJSON writes the snapshot as a List, one item to a line.
func WriteJSON(out io.Writer, s *snapshot.Snapshot) error {
	return write(out, s, `{"apiVersion":"v1","kind":"List","items":[`+"\n", ",\n", "\n]}\n", func(item []byte) ([]byte, error) { return text.JSON(item), nil })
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
	item, err := json.Marshal(headerOf(s))
	if err := emit(before, item, err); err != nil {
		return err
	}
	for _, k := range snapshot.Kinds {
		for _, o := range k.Stored(s) {
			o.GetObjectKind().SetGroupVersionKind(k.GVK())
			item, err := json.Marshal(o)
			if err := emit(between, item, err); err != nil {
				return fmt.Errorf("writing %s %s: %w", k.Name, o.GetName(), err)
			}
		}
	}
	item, err = json.Marshal(endType)
	if err := emit(between, item, err); err != nil {
		return err
	}
	if _, err := buffered.WriteString(after); err != nil {
		return err
	}
	return buffered.Flush()
}
