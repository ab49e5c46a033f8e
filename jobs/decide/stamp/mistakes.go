package stamp

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

// Mistake is a label or an annotation of a VM that cannot do what it seems meant to.
type Mistake struct {
	Message string
	// OptsOut says that it looks like an opt-out, and so counts as one.
	OptsOut bool
}

func (m Mistake) String() string {
	if m.OptsOut {
		return m.Message + "; until that is mended, failback leaves the VM alone"
	}
	return m.Message
}

// Mistakes returns those in one object's metadata, in a fixed order.
func Mistakes(meta Meta) (found []Mistake) {
	for where, set := range map[string]Annotations{"annotation": meta.Annotations, "label": meta.Labels} {
		for key, value := range set {
			if mistake := judgeKey(where, key, value); mistake.Message != "" {
				found = append(found, mistake)
			}
		}
	}
	slices.SortFunc(found, func(a, b Mistake) int { return strings.Compare(a.Message, b.Message) })
	return found
}

func judgeKey(where, key, value string) Mistake {
	meant := names.Meant(key)
	if meant == "" || meant == names.Stamped {
		return Mistake{}
	}
	subject := where + " " + text.Plain(key)
	method, methodErr := config.ParseMethodAnnotation(value)
	_, priorityErr := strconv.Atoi(strings.TrimSpace(value))
	switch {
	case meant == names.Home:
		return Mistake{subject + " does nothing; give the VM a home with `failback rehome NAME --to NODE`", false}
	case meant == names.Hold:
		return Mistake{subject + " is for nodes; on a VM, write the annotation " + names.Method + ": never", true}
	case meant == names.Enabled:
		return Mistake{subject + " is for namespaces; on a VM, write the annotation " + names.Method + ": never", config.IsFalse(value)}
	case key != meant || where != "annotation":
		restricts := meant == names.PreferNoEvict || meant == names.Method && method != config.MigrateOrRestart
		return Mistake{subject + " should be the annotation " + meant, restricts}
	case meant == names.Method && methodErr != nil:
		return Mistake{fmt.Sprintf("%s: %v", subject, methodErr), true}
	case meant == names.AllowDataLoss && !config.IsTrue(value) && !config.IsFalse(value):
		return Mistake{fmt.Sprintf("%s: %.40q is neither true nor false, so it counts as false", subject, value), false}
	case meant == names.Priority && priorityErr != nil:
		return Mistake{fmt.Sprintf("%s: %.40q is not an integer, so it counts as 0", subject, value), false}
	}
	return Mistake{}
}

// Mistakes returns those of an object and of its template.
func (o *Object) Mistakes() []Mistake {
	return slices.Compact(append(Mistakes(o.Metadata.Meta), Mistakes(o.template())...))
}
