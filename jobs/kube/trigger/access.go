package trigger

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	rbacv1apply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/manifests"
)

// accessPart is one of the three objects without which the Job cannot start, or hangs.
type accessPart struct {
	kind     string
	key      client.ObjectKey
	found    client.Object
	original runtime.ApplyConfiguration
}

func accessParts(c *kube.Client) ([]accessPart, error) {
	const name = names.Descheduler
	role := &rbacv1apply.ClusterRoleApplyConfiguration{}
	if err := yaml.Unmarshal(manifests.DeschedulerClusterRole, role); err != nil {
		return nil, fmt.Errorf("decoding the built-in ClusterRole: %w", err)
	}
	binding := rbacv1apply.ClusterRoleBinding(name).WithLabels(role.Labels).
		WithRoleRef(rbacv1apply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(name)).
		WithSubjects(rbacv1apply.Subject().WithKind(rbacv1.ServiceAccountKind).WithNamespace(c.Namespace).WithName(name))
	return []accessPart{
		{"ServiceAccount", c.Own(name), &corev1.ServiceAccount{}, corev1apply.ServiceAccount(name, c.Namespace).WithLabels(role.Labels)},
		{"ClusterRole", client.ObjectKey{Name: name}, &rbacv1.ClusterRole{}, role},
		{"ClusterRoleBinding", client.ObjectKey{Name: name}, &rbacv1.ClusterRoleBinding{}, binding},
	}, nil
}

// ensureAccess names what is missing, or restores it. It restores by server-side apply, the one way
// to create an object that RBAC can limit to a name.
func ensureAccess(ctx context.Context, c *kube.Client, selfHeal bool) error {
	parts, err := accessParts(c)
	if err != nil {
		return err
	}
	var missing []string
	for _, part := range parts {
		switch err := c.Get(ctx, part.key, part.found); {
		case err == nil:
		case !apierrors.IsNotFound(err):
			return fmt.Errorf("reading %s %s: %w", part.kind, part.key.Name, err)
		case !selfHeal:
			missing = append(missing, part.kind+" "+part.key.Name)
		default:
			if err := c.Apply(ctx, part.original, client.FieldOwner(names.ManagedByUs)); err != nil {
				return fmt.Errorf("restoring %s %s: %w", part.kind, part.key.Name, err)
			}
			klog.FromContext(ctx).Info("Restored a missing object", "kind", part.kind, "name", part.key.Name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the Job cannot run without %s; run `kubectl apply -k` again, or add the self-heal component", strings.Join(missing, ", "))
	}
	return nil
}
