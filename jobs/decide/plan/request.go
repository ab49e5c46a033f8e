package plan

import (
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Covers reports whether a request is about a workload.
func Covers(request state.Request, w *home.Workload) bool {
	subject := w.Subject()
	named := slices.ContainsFunc(request.VMs, func(t state.Target) bool { return t.Names(w.Name, subject.Kind, subject.Name) })
	switch {
	case request.Namespace != "" && request.Namespace != w.Namespace, len(request.VMs) > 0 && !named:
		return false
	case request.Node != "" && w.Ranking.Better(w.Node).Of(request.Node).Node == nil:
		return false
	case request.Selector == "":
		return true
	}
	selector, err := labels.Parse(request.Selector)
	if err != nil {
		return false
	}
	// As one set, so that a selector such as tier!=db is not passed by the half that lacks the label.
	return selector.Matches(labels.Merge(w.Labels, ptr.Deref(w.Owner(), metav1.ObjectMeta{}).Labels))
}

// overridden returns the snapshot without the settings that a request ignores.
func overridden(s *snapshot.Snapshot, request state.Request) *snapshot.Snapshot {
	view := *s
	if request.IgnoreCooldown {
		view.Settings.FlapLimit = 0
	}
	if request.IgnoreWindow {
		view.Settings.Window = config.Window{}
	}
	return &view
}

// unevictable reports whether a VM has prefer-no-eviction, so that only a restart by request can move it.
func unevictable(w *home.Workload) bool {
	return slices.ContainsFunc(annotationSources(w), func(source annotationSource) bool {
		_, set := source.Annotations[names.PreferNoEvict]
		return set
	})
}

// annotatedPriority is 0 if the annotation is missing or is no integer.
func annotatedPriority(w *home.Workload) int {
	for _, source := range annotationSources(w) {
		if n, err := strconv.Atoi(strings.TrimSpace(source.Annotations[names.Priority])); err == nil {
			return n
		}
	}
	return 0
}
