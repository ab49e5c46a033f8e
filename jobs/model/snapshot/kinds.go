package snapshot

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
)

var (
	core = corev1.SchemeGroupVersion
	apps = appsv1.SchemeGroupVersion
	virt = virtv1.GroupVersion
)

// Kinds describes every kind that a snapshot holds, in the order of a snapshot file.
var Kinds = []*Kind{
	{API: core, Name: "ConfigMap", Resource: "configmaps",
		place: in(func(s *Snapshot) *map[string]*corev1.ConfigMap { return &s.ConfigMaps }, trimConfigMap, (*Snapshot).parseConfigMap)},
	{API: core, Name: "Namespace", Resource: "namespaces", ClusterScoped: true,
		place: in(func(s *Snapshot) *map[string]*corev1.Namespace { return &s.Namespaces }, onlyMeta)},
	{API: core, Name: "Node", Resource: "nodes", ClusterScoped: true, Watch: WatchByName,
		place: in(func(s *Snapshot) *map[string]*corev1.Node { return &s.Nodes }, trimNode)},
	{API: core, Name: names.KindPod, Resource: "pods", Watch: WatchByNode,
		place: in(func(s *Snapshot) *map[Name]*corev1.Pod { return &s.Pods }, trimPod)},
	{API: core, Name: "PersistentVolumeClaim", Resource: "persistentvolumeclaims",
		place: in(func(s *Snapshot) *map[Name]*corev1.PersistentVolumeClaim { return &s.Claims }, trimClaim)},
	{API: core, Name: "PersistentVolume", Resource: "persistentvolumes", ClusterScoped: true,
		place: in(func(s *Snapshot) *map[string]*corev1.PersistentVolume { return &s.Volumes }, trimVolume)},
	{API: core, Name: "ResourceQuota", Resource: "resourcequotas", Listed: InItsNamespace,
		Optional: &Optional{Key: "quotas", Part: func(p *Parts) *Part { return &p.Quotas }, Risk: "a quota would refuse the new pod"},
		place:    in(func(s *Snapshot) *map[Name]*corev1.ResourceQuota { return &s.Quotas }, allButMeta)},
	{API: core, Name: "LimitRange", Resource: "limitranges", Listed: InItsNamespace,
		Optional: &Optional{Key: "limitRanges", Part: func(p *Parts) *Part { return &p.LimitRanges }, Risk: "a LimitRange would refuse the new pod"},
		place:    in(func(s *Snapshot) *map[Name]*corev1.LimitRange { return &s.LimitRanges }, allButMeta)},
	{API: schedulingv1.SchemeGroupVersion, Name: "PriorityClass", Resource: "priorityclasses", ClusterScoped: true, Listed: Everywhere,
		Optional: &Optional{Key: "priorityClasses", Part: func(p *Parts) *Part { return &p.PriorityClasses },
			Risk: "the new pod's class is missing", Concerns: func(next *virtv1.VirtualMachineInstanceSpec) bool { return next.PriorityClassName != "" }},
		place: in(func(s *Snapshot) *map[string]*schedulingv1.PriorityClass { return &s.PriorityClasses }, trimPriorityClass)},
	{API: schema.GroupVersion{Group: "k8s.cni.cncf.io", Version: "v1"}, Name: "NetworkAttachmentDefinition", Resource: "network-attachment-definitions", Listed: Everywhere,
		Optional: &Optional{Key: "networks", Part: func(p *Parts) *Part { return &p.Networks },
			Risk: "the new pod's network is missing", Concerns: func(next *virtv1.VirtualMachineInstanceSpec) bool { return len(NetworksOf("", next)) > 0 }},
		place: in(func(s *Snapshot) *map[Name]*Network { return &s.Networks }, onlyMeta)},
	{API: apps, Name: names.KindReplicaSet, Resource: "replicasets",
		place: in(func(s *Snapshot) *map[Name]*appsv1.ReplicaSet { return &s.ReplicaSets }, trimReplicaSet)},
	{API: apps, Name: "DaemonSet", Resource: "daemonsets",
		Optional: &Optional{Key: "daemonSets", Part: func(p *Parts) *Part { return &p.DaemonSets }},
		place:    in(func(s *Snapshot) *map[Name]*appsv1.DaemonSet { return &s.DaemonSets }, trimDaemonSet, (*Snapshot).noticeLonghorn)},
	{API: policyv1.SchemeGroupVersion, Name: "PodDisruptionBudget", Resource: "poddisruptionbudgets", Listed: InItsNamespace,
		place: in(func(s *Snapshot) *map[Name]*policyv1.PodDisruptionBudget { return &s.Budgets }, allButMeta)},
	{API: storagev1.SchemeGroupVersion, Name: "CSINode", Resource: "csinodes", ClusterScoped: true,
		place: in(func(s *Snapshot) *map[string]*storagev1.CSINode { return &s.CSINodes }, allButMeta)},
	{API: virt, Name: names.KindVM, Resource: "virtualmachines",
		place: in(func(s *Snapshot) *map[Name]*virtv1.VirtualMachine { return &s.VMs }, trimVM)},
	{API: virt, Name: names.KindVMIRS, Resource: "virtualmachineinstancereplicasets",
		place: in(func(s *Snapshot) *map[Name]*virtv1.VirtualMachineInstanceReplicaSet { return &s.VMIRSs }, TrimVMIRS)},
	{API: virt, Name: names.KindVMI, Resource: "virtualmachineinstances",
		place: in(func(s *Snapshot) *map[Name]*virtv1.VirtualMachineInstance { return &s.VMIs }, trimVMI, (*Snapshot).noteMigrationOf)},
	{API: virt, Name: "VirtualMachineInstanceMigration", Resource: "virtualmachineinstancemigrations",
		place: in(func(s *Snapshot) *map[Name]*virtv1.VirtualMachineInstanceMigration { return &s.Migrations }, trimMigration)},
	{API: virt, Name: "KubeVirt", Resource: "kubevirts", Watch: WatchAll,
		Optional: &Optional{Key: "kubeVirt", Part: func(p *Parts) *Part { return &p.KubeVirt }},
		place:    single(func(s *Snapshot, kv *virtv1.KubeVirt) { s.KubeVirt = trimKubeVirt(kv) }, func(s *Snapshot) *virtv1.KubeVirt { return s.KubeVirt })},
	{API: LonghornAPI, Name: "Node", Resource: "nodes", Watch: WatchByName,
		Optional: &Optional{Key: "longhorn", Part: func(p *Parts) *Part { return &p.Longhorn }},
		place:    in(func(s *Snapshot) *map[string]*LonghornNode { return &s.LonghornNodes }, allButMeta)},
	{API: LonghornAPI, Name: "Volume", Resource: "volumes",
		Optional: &Optional{Key: "longhornVolumes", Part: func(p *Parts) *Part { return &p.LonghornVolumes }},
		place:    in(func(s *Snapshot) *map[string]*LonghornVolume { return &s.LonghornVolumes }, allButMeta)},
	{API: LonghornAPI, Name: "Replica", Resource: "replicas", OnlyForecasts: true,
		Optional: &Optional{Key: "longhornReplicas", Part: func(p *Parts) *Part { return &p.LonghornReplicas }},
		place:    in(func(s *Snapshot) *map[string]*LonghornReplica { return &s.LonghornReplicas }, trimReplica)},
	// The header of a snapshot file stands in for the CRD.
	{API: schema.GroupVersion{Group: "apiextensions.k8s.io", Version: "v1"}, Name: "CustomResourceDefinition", Resource: "customresourcedefinitions", ClusterScoped: true,
		Optional: &Optional{Key: "migrationCRD", Part: func(p *Parts) *Part { return &p.MigrationCRD }},
		place:    single((*Snapshot).noteCRD, func(*Snapshot) *CRD { return nil })},
}
