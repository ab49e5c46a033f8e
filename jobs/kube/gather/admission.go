package gather

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// admission reads what could refuse a restarted guest's pod.
func (r *reader) admission(away []*home.Workload) step {
	namespace := ""
	if len(away) == 1 && !r.whole {
		namespace = away[0].Namespace
	}
	return inParallel(r.quotas(namespace), r.optional(&r.s.Parts.PriorityClasses, func(ctx context.Context) error {
		r.change(func(s *snapshot.Snapshot) { clear(s.PriorityClasses) })
		return listAll[*schedulingv1.PriorityClass](ctx, r, &schedulingv1.PriorityClassList{})
	}))
}

// quotas reads those of a namespace, or with "" of all.
func (r *reader) quotas(namespace string) step {
	return r.optional(&r.s.Parts.Quotas, func(ctx context.Context) error {
		r.change(func(s *snapshot.Snapshot) {
			maps.DeleteFunc(s.Quotas, func(name snapshot.Name, _ *corev1.ResourceQuota) bool { return name.Namespace == namespace })
		})
		return listAll[*corev1.ResourceQuota](ctx, r, &corev1.ResourceQuotaList{}, client.InNamespace(namespace))
	})
}
