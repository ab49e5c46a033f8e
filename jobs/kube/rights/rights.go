// Package rights asks the API server about the rights in the manifests.
package rights

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/manifests"
)

// Missing describes each right of a role that a user lacks. An empty user is the caller. It also returns how many there are.
func Missing(ctx context.Context, c *kube.Client, role rbacv1.Role, user string) (missing []string, asked int, err error) {
	for _, right := range rightsOf(role, c.Namespace) {
		granted, err := allowed(ctx, c, right, user)
		if err != nil {
			return nil, 0, err
		}
		asked++
		if !granted {
			missing = append(missing, describe(right))
		}
	}
	return missing, asked, nil
}

func allowed(ctx context.Context, c *kube.Client, right authorizationv1.ResourceAttributes, user string) (bool, error) {
	if user == "" {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}
		err := c.Create(ctx, review)
		return review.Status.Allowed, err
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &right}}
	err := c.Create(ctx, review)
	return review.Status.Allowed, err
}

func describe(right authorizationv1.ResourceAttributes) string {
	resource := schema.GroupResource{Group: right.Group, Resource: right.Resource}.String()
	return strings.TrimSpace(right.Verb + " " + path.Join(resource, right.Subresource) + " " + right.Name)
}

// Roles returns every Role and ClusterRole in the manifests. Each has the name of its ServiceAccount, if it has one.
func Roles() (roles []rbacv1.Role, err error) {
	files, err := fs.Glob(manifests.RBAC, "*.yaml")
	for _, name := range files {
		file, err := manifests.RBAC.Open(name)
		if err != nil {
			return nil, err
		}
		for decoder := utilyaml.NewYAMLToJSONDecoder(file); ; {
			var role rbacv1.Role
			err := decoder.Decode(&role)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return nil, fmt.Errorf("decoding the built-in %s: %w", name, err)
			}
			roles = append(roles, role)
		}
	}
	return roles, err
}

// OfAViewer returns an error that names every right of failback-viewer that the caller lacks, or nil if there is none.
func OfAViewer(ctx context.Context, c *kube.Client) error {
	return lacking(ctx, c, "ClusterRole "+names.Viewer, names.Viewer)
}

// OfAnOperator is the same for the roles of someone who acts.
func OfAnOperator(ctx context.Context, c *kube.Client) error {
	return lacking(ctx, c, fmt.Sprintf("the ClusterRoles %s and %s, and to Role %[2]s in failback's namespace", names.Viewer, names.Operator), names.Viewer, names.Operator)
}

func lacking(ctx context.Context, c *kube.Client, bindTo string, wanted ...string) error {
	roles, err := Roles()
	var all []string
	for _, role := range slices.DeleteFunc(roles, func(role rbacv1.Role) bool { return !slices.Contains(wanted, role.Name) }) {
		missing, _, askErr := Missing(ctx, c, role, "")
		all, err = append(all, missing...), cmp.Or(err, askErr)
	}
	if err != nil || len(all) == 0 {
		return err
	}
	return fmt.Errorf("you may not: %s. Ask to be bound to %s", strings.Join(all, ", "), bindTo)
}

func rightsOf(role rbacv1.Role, own string) (rights []authorizationv1.ResourceAttributes) {
	for _, rule := range role.Rules {
		objects, namespace := rule.ResourceNames, own
		if len(objects) == 0 {
			objects = []string{""}
		}
		// An object that a ClusterRole names is failback's own, or has no namespace.
		if role.Kind == "ClusterRole" && (len(rule.ResourceNames) == 0 || role.Name != names.Viewer || rule.APIGroups[0] == kube.CRDs.Group || rule.APIGroups[0] == admissionv1.GroupName) {
			namespace = ""
		}
		for _, named := range rule.Resources {
			resource, subresource, _ := strings.Cut(named, "/")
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
