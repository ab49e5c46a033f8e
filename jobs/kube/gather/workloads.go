package gather

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

func (r *reader) plainPods(ctx context.Context) error {
	scope := r.s.Scope()
	err := listSome(r, func(rs *appsv1.ReplicaSet) bool {
		return scope.Has(rs.Namespace) && len(home.Terms(rs.Spec.Template.Spec.Affinity)) > 0
	})(ctx)
	if err != nil || len(r.s.ReplicaSets) == 0 {
		return err
	}
	return listSome(r, func(pod *corev1.Pod) bool { return r.s.PlainWorkloadOf(pod) != nil }, notLaunchers)(ctx)
}

// family rereads a workload's owner with all its VMIs or plain pods. A bare VMI is a family of its own.
func (r *reader) family(f state.Family) step {
	r.change(func(s *snapshot.Snapshot) { s.Remove(f) })
	owner := snapshot.Name{Namespace: f.Subject.Namespace, Name: f.Subject.Name}
	members := &client.ListOptions{Namespace: owner.Namespace, LabelSelector: f.Selects()}
	switch f.Subject.Kind {
	case names.KindVM:
		// The VM comes first: KubeVirt drops its request to start only once the VMI exists.
		return inOrder(get[virtv1.VirtualMachine](r, owner), get[virtv1.VirtualMachineInstance](r, owner))
	case names.KindVMIRS:
		return inParallel(get[virtv1.VirtualMachineInstanceReplicaSet](r, owner), listAll[virtv1.VirtualMachineInstance](r, members))
	case names.KindReplicaSet:
		return inParallel(get[appsv1.ReplicaSet](r, owner), listAll[corev1.Pod](r, members))
	default:
		return get[virtv1.VirtualMachineInstance](r, snapshot.Name{Namespace: owner.Namespace, Name: f.Instance})
	}
}

// migrations reads those of the given workloads, and any of ours that has not finished.
func (r *reader) migrations(away []*home.Workload, opts ...client.ListOption) step {
	wanted := sets.New[snapshot.Name]()
	for _, w := range away {
		wanted.Insert(snapshot.NameOf(w))
		for _, m := range w.Migrations {
			delete(r.s.Migrations, snapshot.NameOf(m))
		}
	}
	list := listSome(r, func(m *virtv1.VirtualMachineInstanceMigration) bool {
		takesASlot := objects.IsOurs(m) && !m.IsFinal()
		return r.whole || takesASlot || wanted.Has(snapshot.Name{Namespace: m.Namespace, Name: m.Spec.VMIName})
	}, opts...)
	return func(ctx context.Context) error { return client.IgnoreNotFound(list(ctx)) }
}

// pool rereads the VMs of a pool.
func (r *reader) pool(namespace string, uid types.UID) step {
	inPool := func(vm snapshot.Object) bool { return objects.PoolOf(vm) == uid }
	vms := snapshot.KindOf[virtv1.VirtualMachine]()
	r.change(func(s *snapshot.Snapshot) { vms.Forget(s, inPool) })
	return r.list(vms, inPool, client.InNamespace(namespace))
}
