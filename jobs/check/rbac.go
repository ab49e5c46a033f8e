package check

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"vmfailback.io/failback/jobs/kube/rights"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

// rbac asks the API server about every right in the manifests, so it finds a missing binding too.
func (k checker) rbac(ctx context.Context) Result {
	roles, err := rights.Roles()
	if err != nil {
		return unreadable(err)
	}
	var denied []string
	total := 0
	for _, role := range slices.DeleteFunc(roles, func(role rbacv1.Role) bool { return role.Name == names.Viewer || role.Name == names.Operator }) {
		missing, asked, err := rights.Missing(ctx, k.client, role, "system:serviceaccount:"+k.client.Namespace+":"+role.Name)
		if err != nil {
			return unreadable(err)
		}
		total += asked
		for _, right := range missing {
			denied = append(denied, role.Name+" may not "+right)
		}
	}
	if len(denied) > 0 {
		return failed(text.SomeOf(denied), reapply)
	}
	return ok(fmt.Sprintf("the ServiceAccounts have all %d rights that they need", total))
}
