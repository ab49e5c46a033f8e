package gather

import (
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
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
		return r.s.PlainWorkloadOf(pod) != nil
	}, notLaunchers)
}

func (r *reader) budgets(away []*home.Workload) step {
	namespaces := sets.New[string]()
	for _, w := range away {
		namespaces.Insert(w.Namespace)
	}
	var opts []client.ListOption
	if len(namespaces) == 1 && !r.whole {
		opts = append(opts, client.InNamespace(away[0].Namespace))
	}
	for name := range r.s.Budgets {
		if namespaces.Has(name.Namespace) {
			delete(r.s.Budgets, name)
		}
	}
	return func(ctx context.Context) error {
		return listSome(ctx, r, &policyv1.PodDisruptionBudgetList{}, func(b *policyv1.PodDisruptionBudget) bool {
			return r.whole || namespaces.Has(b.Namespace)
		}, opts...)
	}
}

// family rereads a workload's owner with all its VMIs or plain pods. A bare VMI is a family of its own.
func (r *reader) family(f state.Family) step {
	r.change(func(s *snapshot.Snapshot) { s.Remove(f) })
	kubeVirt, subject := r.client.KubeVirt, f.Subject
	vmis := kubeVirt.VirtualMachineInstances(subject.Namespace)
	switch subject.Kind {
	case names.KindVM:
		// The VM comes first: KubeVirt drops its request to start only once the VMI exists.
		return inOrder(get(r, kubeVirt.VirtualMachines(subject.Namespace).Get, subject.Name), get(r, vmis.Get, subject.Name))
	case names.KindVMIRS:
		return inParallel(get(r, kubeVirt.VirtualMachineInstanceReplicaSets(subject.Namespace).Get, subject.Name), func(ctx context.Context) error {
			return kube.EachListed(ctx, vmis.List, kube.Query{LabelSelector: f.Selects().String()}, func(vmi *virtv1.VirtualMachineInstance) { r.add(vmi) })
		})
	case names.KindReplicaSet:
		return inParallel(func(ctx context.Context) error {
			return fetch[appsv1.ReplicaSet](ctx, r, &appsv1.ReplicaSetList{}, sets.New(snapshot.Name{Namespace: subject.Namespace, Name: subject.Name}))
		}, func(ctx context.Context) error {
			return listAll[*corev1.Pod](ctx, r, &corev1.PodList{}, client.InNamespace(subject.Namespace), client.MatchingLabelsSelector{Selector: f.Selects()})
		})
	default:
		return get(r, vmis.Get, f.Instance)
	}
}

// migrations reads those of the given workloads, and any of ours that has not finished.
func (r *reader) migrations(q kube.Query, away ...*home.Workload) step {
	wanted := sets.New[snapshot.Name]()
	for _, w := range away {
		wanted.Insert(snapshot.NameOf(w))
		for _, m := range w.Migrations {
			delete(r.s.Migrations, snapshot.NameOf(m))
		}
	}
	list := r.client.KubeVirt.VirtualMachineInstanceMigrations(q.Namespace).List
	return func(ctx context.Context) error {
		return client.IgnoreNotFound(kube.EachListed(ctx, list, q, func(m *virtv1.VirtualMachineInstanceMigration) {
			takesASlot := objects.IsOurs(m) && !m.IsFinal()
			if r.whole || takesASlot || wanted.Has(snapshot.Name{Namespace: m.Namespace, Name: m.Spec.VMIName}) {
				r.add(m)
			}
		}))
	}
}

// pool rereads the VMs of a pool.
func (r *reader) pool(namespace string, uid types.UID) step {
	r.change(func(s *snapshot.Snapshot) {
		maps.DeleteFunc(s.VMs, func(_ snapshot.Name, vm *virtv1.VirtualMachine) bool { return objects.PoolOf(vm) == uid })
	})
	return func(ctx context.Context) error {
		return kube.EachListed(ctx, r.client.KubeVirt.VirtualMachines(namespace).List, kube.Query{}, func(vm *virtv1.VirtualMachine) {
			if objects.PoolOf(vm) == uid {
				r.add(vm)
			}
		})
	}
}
