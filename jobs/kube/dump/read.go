// Package dump reads and writes a cluster as a file: the output of `failback snapshot`, or of `kubectl get`.
package dump

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/metrics"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// MaxFileBytes is the largest file that Read takes: over twice a kubectl dump of 10,000 VMs.
const MaxFileBytes = 1 << 30

// ErrTooLarge is the error for a file above MaxFileBytes.
var ErrTooLarge = errors.New("it is larger than 1 GiB; `failback snapshot` writes only what the plan needs")

// mostLiveBytes leaves room, within 1 GiB, for the garbage of parsing and for the plan.
const mostLiveBytes = 600 << 20

// Reader puts a snapshot together from the output of `failback snapshot`, or of `kubectl get` as YAML or JSON.
type Reader struct{ file }

// NewReader returns a Reader that has read nothing.
func NewReader() *Reader {
	return &Reader{file{s: snapshot.NewComplete(names.DefaultNamespace), seen: sets.New[schema.GroupKind]()}}
}

// Add reads one file. Of two objects with one name, the later counts.
func (r *Reader) Add(in io.Reader) error {
	limited := &io.LimitedReader{R: in, N: MaxFileBytes + 1}
	// PowerShell redirects output as UTF-16 or UTF-8, with a byte order mark.
	err := r.documents(transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if limited.N <= 0 {
		return ErrTooLarge
	}
	return err
}

// Snapshot fails if the files lack a kind that the plan needs, and returns a warning for each that it can do without.
func (r *Reader) Snapshot() (s *snapshot.Snapshot, warnings []string, err error) {
	if r.unended > 0 {
		return nil, nil, errNoEnd
	}
	if r.seen.Len() == 0 && !r.complete {
		return nil, nil, errors.New("it lacks objects that a plan could use; if the command that wrote it failed or was cut short, run that again")
	}
	if !r.complete {
		if warnings, err = r.checkKinds(); err != nil {
			return nil, nil, err
		}
	}
	r.s.Placements = home.Placements(r.s)
	return r.s, slices.Concat(warnings, r.checkOptionalKinds(), r.checkScope(), r.checkEdits()), nil
}

// Read is a Reader for one file.
func Read(in io.Reader) (s *snapshot.Snapshot, warnings []string, err error) {
	r := NewReader()
	if err := r.Add(in); err != nil {
		return nil, nil, err
	}
	return r.Snapshot()
}

// checkMemory goes by the heap, because what is kept of an object may be far more than its text, or far less.
func checkMemory() error {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if live[0].Value.Uint64() > mostLiveBytes {
		return errors.New("its objects take more than 600 MiB of memory; leave out the namespaces or kinds that do not matter")
	}
	return nil
}

type file struct {
	s    *snapshot.Snapshot
	seen sets.Set[schema.GroupKind]
	// complete says that `failback snapshot` wrote the file.
	complete bool
	// unended counts the headers whose end marker has not been read.
	unended int
	// values counts the objects and lists that were read, of any kind.
	values int
	doubts []string
}

func (f *file) document(text []byte) error {
	values, jsonErr := jsonValues(bytes.TrimPrefix(bytes.TrimSpace(text), []byte("---")))
	if errors.Is(jsonErr, io.ErrUnexpectedEOF) {
		return fmt.Errorf("not valid JSON: %w", errCutShort)
	}
	if jsonErr != nil {
		if len(values) > 0 {
			return fmt.Errorf("not valid JSON after value %d: %w", len(values), jsonErr)
		}
		value, err := toJSON(text)
		if err != nil {
			return err
		}
		values = []json.RawMessage{value}
	}
	for _, value := range values {
		if err := f.value(value, metav1.TypeMeta{}, 0); err != nil {
			return err
		}
	}
	return nil
}

// secondDocument finds a marker at which the YAML parser would stop without a word.
var secondDocument = regexp.MustCompile(`[\r\n](---|\.\.\.)\s+[^\s#]`)

// toJSON is strict, because two outputs joined without "---" repeat their keys, and one would be lost.
func toJSON(text []byte) (json.RawMessage, error) {
	if secondDocument.Match(text) {
		return nil, errors.New("it holds another document; separate them by a line with nothing but ---, and end lines with LF or CRLF")
	}
	if err := limits.CheckYAML(text); err != nil {
		return nil, err
	}
	value, err := yaml.YAMLToJSONStrict(text)
	switch {
	case err == nil:
		return value, nil
	case strings.Contains(err.Error(), "already set in map"):
		return nil, fmt.Errorf("a key is repeated; put a line with --- between joined outputs: %.200s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return nil, fmt.Errorf("not valid YAML or JSON: %.300s", strings.Join(strings.Fields(err.Error()), " "))
}

// jsonValues splits a stream of JSON objects. With an error it returns those before it.
func jsonValues(text []byte) ([]json.RawMessage, error) {
	if text = bytes.TrimSpace(text); len(text) == 0 || text[0] != '{' && text[0] != '[' {
		return nil, errors.New("not JSON")
	}
	var values []json.RawMessage
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return values, err
		}
		values = append(values, value)
	}
}

// value takes an object, a List or an array. The items of a typed list have no kind but the implied one.
func (f *file) value(raw json.RawMessage, implied metav1.TypeMeta, depth int) error {
	const deepest = 4
	var outline struct {
		metav1.TypeMeta `json:",inline"`
		Items           json.RawMessage `json:"items"`
	}
	switch {
	case string(raw) == "null":
		return nil
	case depth > deepest:
		return errors.New("lists are nested too deeply")
	case raw[0] == '[':
		outline.Kind, outline.Items = "List", raw
	case json.Unmarshal(raw, &outline) != nil:
		return fmt.Errorf("%.40s is not a Kubernetes object; give the output of `failback snapshot` or `kubectl get -o yaml`", raw)
	}
	f.values++
	if outline.Kind == "" {
		outline.TypeMeta = implied
	}
	itemKind, isList := strings.CutSuffix(outline.Kind, "List")
	if !isList || outline.Items == nil {
		return f.object(raw, outline.TypeMeta)
	}
	var items []json.RawMessage
	if err := json.Unmarshal(outline.Items, &items); err != nil {
		return fmt.Errorf("the items of a %s are not a list", outline.Kind)
	}
	implied = metav1.TypeMeta{APIVersion: outline.APIVersion, Kind: itemKind}
	f.seen.Insert(implied.GroupVersionKind().GroupKind())
	for i, item := range items {
		if err := f.value(item, implied, depth+1); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func (f *file) object(raw json.RawMessage, typ metav1.TypeMeta) error {
	if typ.Kind == "" || typ.APIVersion == "" {
		return errors.New("an object lacks its kind or apiVersion; was the file cut short?")
	}
	groupKind := typ.GroupVersionKind().GroupKind()
	if groupKind.Group == headerType.GroupVersionKind().Group {
		return f.marker(raw, typ)
	}
	i := slices.IndexFunc(snapshot.Kinds, func(k *snapshot.Kind) bool { return k.GVK().GroupKind() == groupKind })
	if i < 0 {
		return misspelt(groupKind)
	}
	k := snapshot.Kinds[i]
	o := k.New()
	if err := decodeEdited(raw, o); err != nil {
		return fmt.Errorf("%s: %w", strings.TrimSpace(typ.Kind+" "+o.GetName()), err)
	}
	if err := checkEmbedded(o); err != nil {
		return fmt.Errorf("%s %s: %w", typ.Kind, o.GetName(), err)
	}
	if o.GetName() == "" {
		return fmt.Errorf("a %s has no metadata.name", typ.Kind)
	}
	if !k.ClusterScoped && o.GetNamespace() == "" {
		o.SetNamespace(metav1.NamespaceDefault)
	}
	if earlier := f.s.ConfigMaps[o.GetName()]; typ.Kind == "ConfigMap" && earlier != nil && earlier.Namespace != o.GetNamespace() {
		return fmt.Errorf("there is a %s in both %s and %s; keep the one of the install that you mean", earlier.Name, earlier.Namespace, o.GetNamespace())
	}
	f.checkName(typ.Kind, o)
	f.seen.Insert(groupKind)
	f.s.Add(o)
	return checkMemory()
}

// marker takes an object of failback's own API group.
func (f *file) marker(raw json.RawMessage, typ metav1.TypeMeta) error {
	switch {
	case typ.APIVersion != headerType.APIVersion && typ.APIVersion != versionWithoutEnd:
		return fmt.Errorf("a newer failback wrote this snapshot (%.40s); upgrade the CLI", typ.APIVersion)
	case typ.Kind == endType.Kind:
		f.unended--
		return nil
	case typ.Kind != headerType.Kind:
		return fmt.Errorf("kind %.40q must be spelt %s or %s", typ.Kind, headerType.Kind, endType.Kind)
	case typ == headerType:
		f.unended++
	}
	return f.header(raw)
}

func (f *file) header(raw json.RawMessage) error {
	var h header
	if err := decodeEdited(raw, &h); err != nil {
		return fmt.Errorf("the Snapshot header: %w", err)
	}
	f.complete, f.s.TakenAt, f.s.CannotAim, f.s.WebhookDown = true, h.TakenAt, h.CannotAim, h.WebhookDown
	for _, kind := range h.Kinds {
		f.seen.Insert(schema.ParseGroupKind(kind))
	}
	for k, part := range f.s.Parts.Optional() {
		if why := h.Unread[k.Optional.Key]; why != "" {
			*part = snapshot.Failed(why)
		} else if slices.Contains(h.Empty, k.Optional.Key) {
			part.Found()
		}
	}
	return nil
}
