package snapshot

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

func (r *reader) plainPods(ctx context.Context) error {
	scope := r.s.Scope()
	err := listSome(ctx, r, &appsv1.ReplicaSetList{}, func(rs *appsv1.ReplicaSet) bool {
		return scope.Has(rs.Namespace) && len(home.Terms(rs.Spec.Template.Spec.Affinity)) > 0
	})
	if err != nil || len(r.s.ReplicaSets) == 0 {
		return err
	}
	return listSome(ctx, r, &corev1.PodList{}, func(pod *corev1.Pod) bool {
		return ownerIn(r.s.ReplicaSets, names.KindReplicaSet, pod) != nil
	}, notLaunchers)
}

// workload rereads one workload, its owner and its migrations.
func (r *reader) workload(w *Workload) step {
	name := NameOf(w)
	in := func(resource schema.GroupVersionResource) kube.Query {
		return kube.Query{Resource: resource, Namespace: w.Namespace}
	}
	var steps []step
	if w.VMI != nil {
		delete(r.s.VMIs, name)
		for _, m := range w.Migrations {
			delete(r.s.Migrations, NameOf(m))
		}
		migrations := in(kube.Migrations)
		if len(validation.IsValidLabelValue(w.Name)) == 0 {
			migrations.LabelSelector = virtv1.MigrationSelectorLabel + "=" + w.Name
		}
		steps = append(steps, r.migrations(migrations, w), func(ctx context.Context) error {
			return getCustom[virtv1.VirtualMachineInstance](ctx, r, in(kube.VMIs), w.Name)
		})
	}
	switch {
	case w.VM != nil:
		delete(r.s.VMs, NameOf(w.VM))
		steps = append(steps, func(ctx context.Context) error {
			return getCustom[virtv1.VirtualMachine](ctx, r, in(kube.VMs), w.VM.Name)
		})
	case w.VMIRS != nil:
		delete(r.s.VMIRSs, NameOf(w.VMIRS))
		steps = append(steps, func(ctx context.Context) error {
			return getCustom[virtv1.VirtualMachineInstanceReplicaSet](ctx, r, in(kube.VMIRSs), w.VMIRS.Name)
		})
	case w.ReplicaSet != nil:
		delete(r.s.ReplicaSets, NameOf(w.ReplicaSet))
		steps = append(steps, func(ctx context.Context) error {
			return fetch[appsv1.ReplicaSet](ctx, r, &appsv1.ReplicaSetList{}, sets.New(NameOf(w.ReplicaSet)))
		})
	}
	return func(ctx context.Context) error { return together(ctx, steps...) }
}

// migrations reads those of the given workloads, and any of ours that has not finished.
func (r *reader) migrations(q kube.Query, away ...*Workload) step {
	wanted := sets.New[Name]()
	for _, w := range away {
		wanted.Insert(NameOf(w))
	}
	return func(ctx context.Context) error {
		return listCustom(ctx, r, q, func(m *virtv1.VirtualMachineInstanceMigration) bool {
			return r.depth == Whole || wanted.Has(Name{Namespace: m.Namespace, Name: m.Spec.VMIName}) || kube.IsOurs(m) && !m.IsFinal()
		})
	}
}

func (r *reader) budgets(away []*Workload) step {
	namespaces := sets.New[string]()
	for _, w := range away {
		namespaces.Insert(w.Namespace)
	}
	var opts []client.ListOption
	if len(namespaces) == 1 && r.depth != Whole {
		opts = append(opts, client.InNamespace(away[0].Namespace))
	}
	for name := range r.s.Budgets {
		if namespaces.Has(name.Namespace) {
			delete(r.s.Budgets, name)
		}
	}
	return func(ctx context.Context) error {
		return listSome(ctx, r, &policyv1.PodDisruptionBudgetList{}, func(b *policyv1.PodDisruptionBudget) bool {
			return r.depth == Whole || namespaces.Has(b.Namespace)
		}, opts...)
	}
}

func (r *reader) migrationCRD(ctx context.Context) error {
	err := getCustom[crd](ctx, r, kube.Query{Resource: kube.CRDs}, migrationCRD)
	r.change(func(s *Snapshot) { s.Unread.MigrationCRD = kube.OneLine(err) })
	return ctx.Err()
}
