package rights_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/kube/rights"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// granted returns the resources on which the roles of one name allow a verb: on all their objects, or on named ones.
func granted(t *testing.T, account, verb string, onlyNamed bool) sets.Set[string] {
	t.Helper()
	roles, err := rights.Roles()
	require.NoError(t, err)
	resources := sets.New[string]()
	for _, role := range slices.DeleteFunc(roles, func(role rbacv1.Role) bool { return role.Name != account }) {
		for _, rule := range role.Rules {
			named, clusterWide := len(rule.ResourceNames) > 0, role.Kind == "ClusterRole"
			if !slices.Contains(rule.Verbs, verb) || named != onlyNamed || !named && !clusterWide {
				continue
			}
			for _, resource := range rule.Resources {
				resources.Insert(rule.APIGroups[0] + "/" + resource)
			}
		}
	}
	return resources
}

func TestTheRolesMatchTheTableOfKinds(t *testing.T) {
	listed, byName, watched := sets.New[string](), sets.New[string](), sets.New[string]()
	forForecasts := sets.New[string]()
	for _, kind := range snapshot.Kinds {
		resource := kind.API.Group + "/" + kind.Resource
		switch {
		case kind.Name == "ConfigMap" || kind.Name == "CustomResourceDefinition":
			byName.Insert(resource)
		case kind.OnlyForecasts:
			forForecasts.Insert(resource)
		default:
			listed.Insert(resource)
		}
		if kind.Watch != "" {
			watched.Insert(resource)
		}
	}
	for _, account := range []string{names.BootWatch, names.Descheduler, names.Viewer} {
		mayList := granted(t, account, "list", false).Delete("/events")
		if account == names.Viewer {
			listed = listed.Union(forForecasts)
		}
		assert.Equal(t, sets.List(listed), sets.List(mayList), "what %s may list", account)
		assert.Subset(t, sets.List(granted(t, account, "get", true)), sets.List(byName), "what %s may get by name", account)
	}
	assert.Equal(t, sets.List(watched), sets.List(granted(t, names.BootWatch, "watch", false)), "what boot-watch may watch")
}
