package dump

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// object is anything that a snapshot file holds.
type object interface {
	metav1.Object
	GetObjectKind() schema.ObjectKind
}

// kind says how to read objects of one kind from a file, and where a snapshot keeps them.
type kind struct {
	gvk        schema.GroupVersionKind
	namespaced bool
	empty      func() object
	stored     func(*snapshot.Snapshot) []object
}

func kindOf[T any, P interface {
	*T
	object
}, K comparable](gvk schema.GroupVersionKind, namespaced bool, stored func(*snapshot.Snapshot) map[K]P) kind {
	return kind{gvk, namespaced, func() object { return P(new(T)) }, func(s *snapshot.Snapshot) []object {
		var objects []object
		for item := range maps.Values(stored(s)) {
			objects = append(objects, item)
		}
		slices.SortFunc(objects, func(a, b object) int { return snapshot.CompareNames(snapshot.NameOf(a), snapshot.NameOf(b)) })
		return objects
	}}
}

var kinds = func() []kind {
	core, apps, virt := corev1.SchemeGroupVersion.WithKind, appsv1.SchemeGroupVersion.WithKind, virtv1.GroupVersion.WithKind
	return []kind{
		kindOf(core("ConfigMap"), true, func(s *snapshot.Snapshot) map[string]*corev1.ConfigMap { return s.ConfigMaps }),
		kindOf(core("Namespace"), false, func(s *snapshot.Snapshot) map[string]*corev1.Namespace { return s.Namespaces }),
		kindOf(core("Node"), false, func(s *snapshot.Snapshot) map[string]*corev1.Node { return s.Nodes }),
		kindOf(core(names.KindPod), true, func(s *snapshot.Snapshot) map[snapshot.Name]*corev1.Pod { return s.Pods }),
		kindOf(core("PersistentVolumeClaim"), true, func(s *snapshot.Snapshot) map[snapshot.Name]*corev1.PersistentVolumeClaim { return s.Claims }),
		kindOf(core("PersistentVolume"), false, func(s *snapshot.Snapshot) map[string]*corev1.PersistentVolume { return s.Volumes }),
		kindOf(core("ResourceQuota"), true, func(s *snapshot.Snapshot) map[snapshot.Name]*corev1.ResourceQuota { return s.Quotas }),
		kindOf(schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), false,
			func(s *snapshot.Snapshot) map[string]*schedulingv1.PriorityClass { return s.PriorityClasses }),
		kindOf(apps(names.KindReplicaSet), true, func(s *snapshot.Snapshot) map[snapshot.Name]*appsv1.ReplicaSet { return s.ReplicaSets }),
		kindOf(apps("DaemonSet"), true, func(s *snapshot.Snapshot) map[snapshot.Name]*appsv1.DaemonSet { return s.DaemonSets }),
		kindOf(policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), true,
			func(s *snapshot.Snapshot) map[snapshot.Name]*policyv1.PodDisruptionBudget { return s.Budgets }),
		kindOf(storagev1.SchemeGroupVersion.WithKind("CSINode"), false, func(s *snapshot.Snapshot) map[string]*storagev1.CSINode { return s.CSINodes }),
		kindOf(virt(names.KindVM), true, func(s *snapshot.Snapshot) map[snapshot.Name]*virtv1.VirtualMachine { return s.VMs }),
		kindOf(virt(names.KindVMIRS), true, func(s *snapshot.Snapshot) map[snapshot.Name]*virtv1.VirtualMachineInstanceReplicaSet { return s.VMIRSs }),
		kindOf(virt(names.KindVMI), true, func(s *snapshot.Snapshot) map[snapshot.Name]*virtv1.VirtualMachineInstance { return s.VMIs }),
		kindOf(virt("VirtualMachineInstanceMigration"), true,
			func(s *snapshot.Snapshot) map[snapshot.Name]*virtv1.VirtualMachineInstanceMigration {
				return s.Migrations
			}),
		kindOf(virt("KubeVirt"), true, func(s *snapshot.Snapshot) map[bool]*virtv1.KubeVirt {
			if s.KubeVirt == nil {
				return nil
			}
			return map[bool]*virtv1.KubeVirt{true: s.KubeVirt}
		}),
		kindOf(kube.Longhorn.WithKind("Node"), true, func(s *snapshot.Snapshot) map[string]*snapshot.LonghornNode { return s.LonghornNodes }),
		kindOf(kube.Longhorn.WithKind("Volume"), true, func(s *snapshot.Snapshot) map[string]*snapshot.LonghornVolume { return s.LonghornVolumes }),
		// The header of a written snapshot stands in for the CRD.
		kindOf(kube.CRDs.GroupVersion().WithKind("CustomResourceDefinition"), false, func(*snapshot.Snapshot) map[string]*snapshot.CRD { return nil }),
	}
}()

func kindNamed(gk schema.GroupKind) (kind, bool) {
	i := slices.IndexFunc(kinds, func(k kind) bool { return k.gvk.GroupKind() == gk })
	if i < 0 {
		return kind{}, false
	}
	return kinds[i], true
}

func kindNames() (all []string) {
	for _, k := range kinds {
		all = append(all, k.gvk.GroupKind().String())
	}
	return all
}
