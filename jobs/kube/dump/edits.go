package dump

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/unicode/norm"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// A file may have been edited in ways that the API server would refuse. No VM may drop out of the plan unnoticed for that.

var (
	spacedTime = regexp.MustCompile(`"(\d{4}-\d\d-\d\d) (\d\d:\d\d:[\d.]+(?:Z|[+-]\d\d:\d\d))"`)
	plainName  = regexp.MustCompile(`^[\w.:-]*$`)
)

// decodeEdited also takes times as YAML libraries rewrite them, with a space for the T.
func decodeEdited[T any](raw []byte, into T) error {
	const mostEntries = 100_000 // An empty container takes 400 bytes to hold, and 3 to write.
	if err := limits.CheckLists(raw, mostEntries); err != nil {
		return fmt.Errorf("%w, which no Kubernetes object has; remove it", err)
	}
	err := limits.Unmarshal(raw, into)
	if errors.As(err, new(*time.ParseError)) {
		err = limits.Unmarshal(spacedTime.ReplaceAll(raw, []byte(`"${1}T${2}"`)), into)
	}
	if bad, is := errors.AsType[*time.ParseError](err); is {
		return fmt.Errorf("%.40q is not an RFC 3339 time; write one like 2030-01-31T22:00:00Z", bad.Value)
	}
	return err
}

// misspelt refuses a kind that is a known one but for its case or punctuation.
func misspelt(typed schema.GroupKind) error {
	letters := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) {
			return r
		}
		return -1
	}, norm.NFKC.String(typed.Kind))
	for _, k := range snapshot.Kinds {
		if k.API.Group == typed.Group && strings.EqualFold(k.Name, letters) {
			return fmt.Errorf("kind %.40q must be spelt %s", typed.Kind, k.Name)
		}
	}
	return nil
}

func (f *file) checkName(kind string, o metav1.Object) {
	const mostKept = 1000
	invalid := !plainName.MatchString(o.GetName()) || o.GetNamespace() != "" && len(validation.IsDNS1123Label(o.GetNamespace())) > 0
	if invalid && len(f.doubts) < mostKept {
		f.doubts = append(f.doubts, fmt.Sprintf("%s %.80q has no valid name and namespace, so the plan may miss it", kind, snapshot.NameOf(o)))
	}
}

// checkEdits returns a few warnings about objects that the plan cannot make sense of.
func (f *file) checkEdits() []string {
	const most = 5
	for name, vmi := range f.s.VMIs {
		terms := home.Terms(home.Affinity(f.s.WorkloadOf(vmi)))
		_, err := nodeaffinity.NewPreferredSchedulingTerms(terms)
		if slices.ContainsFunc(terms, func(t corev1.PreferredSchedulingTerm) bool { return t.Weight < 1 }) {
			err = errors.New("a weight is not from 1 to 100")
		}
		if err != nil {
			f.doubts = append(f.doubts, fmt.Sprintf("the preferred node affinity of %s is not valid, so it may have no home: %v", name, err))
		}
	}
	slices.Sort(f.doubts)
	return f.doubts[:min(len(f.doubts), most)]
}
