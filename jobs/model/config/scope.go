package config

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"vmfailback.io/failback/jobs/model/names"
)

const everyNamespace = "*"

// Scope is the namespaces setting: sorted names, perhaps with "*".
type Scope []string

func parseScope(text string) (Scope, error) {
	scope := tokens(text)
	for _, name := range scope {
		if name != everyNamespace && len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("%.70q is not a namespace name; the only pattern is a lone *", name)
		}
	}
	slices.Sort(scope)
	return slices.Compact(scope), nil
}

// Covers reports whether failback, installed in the namespace own, looks after the given one.
// The namespace's label wins over the setting, and a label that is not a clear yes keeps it out.
func (s Scope) Covers(namespace metav1.Object, own string) bool {
	if label, set := namespace.GetLabels()[names.Enabled]; set {
		enabled, err := parseBool(label)
		return err == nil && enabled
	}
	name := namespace.GetName()
	return slices.Contains(s, name) || slices.Contains(s, everyNamespace) && name != own && !isSystem(name)
}

func isSystem(namespace string) bool {
	switch namespace {
	case names.DefaultNamespace, "kubevirt", "cdi", "longhorn-system", "cert-manager", "harvester-system", "openshift":
		return true
	}
	return slices.ContainsFunc([]string{"kube-", "openshift-", "cattle-"}, func(prefix string) bool { return strings.HasPrefix(namespace, prefix) })
}
