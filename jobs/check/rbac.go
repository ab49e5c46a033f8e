package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/manifests"
)

// rbac asks the API server about every right in the manifests, so it finds a missing binding too.
func (k checker) rbac(ctx context.Context) Result {
	roles, err := builtInRoles()
	if err != nil {
		return unreadable(err)
	}
	var denied []string
	asked := 0
	for _, role := range roles {
		for _, right := range rightsOf(role, k.client.Namespace) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:" + k.client.Namespace + ":" + role.Name, ResourceAttributes: &right,
			}}
			if err := k.client.Create(ctx, review); err != nil {
				return unreadable(err)
			}
			if asked++; !review.Status.Allowed {
				denied = append(denied, fmt.Sprintf("%s may not %s %s", role.Name, right.Verb, strings.TrimSuffix(right.Resource+"/"+right.Subresource, "/")))
			}
		}
	}
	if len(denied) > 0 {
		return failed(text.SomeOf(denied), reapply)
	}
	return ok(fmt.Sprintf("the ServiceAccounts have all %d rights that they need", asked))
}

func builtInRoles() (roles []rbacv1.Role, err error) {
	files, err := fs.Glob(manifests.RBAC, "*.yaml")
	for _, name := range files {
		file, err := manifests.RBAC.Open(name)
		if err != nil {
			return nil, err
		}
		for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
			var role rbacv1.Role
			if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("decoding the built-in %s: %w", name, err)
			}
			roles = append(roles, role)
		}
	}
	return roles, err
}

func rightsOf(role rbacv1.Role, namespace string) (rights []authorizationv1.ResourceAttributes) {
	if role.Kind == "ClusterRole" {
		namespace = ""
	}
	for _, rule := range role.Rules {
		objects := rule.ResourceNames
		if len(objects) == 0 {
			objects = []string{""}
		}
		for _, path := range rule.Resources {
			resource, subresource, _ := strings.Cut(path, "/")
			for _, verb := range rule.Verbs {
				for _, name := range objects {
					rights = append(rights, authorizationv1.ResourceAttributes{
						Namespace: namespace, Verb: verb, Group: rule.APIGroups[0], Resource: resource, Subresource: subresource, Name: name,
					})
				}
			}
		}
	}
	return rights
}
