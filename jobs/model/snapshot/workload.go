package snapshot

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Values of the label kubevirt.io on KubeVirt's pods.
const (
	VirtLauncher   = "virt-launcher"
	VirtHandler    = "virt-handler"
	VirtAPI        = "virt-api"
	VirtController = "virt-controller"
)

// IsLauncher reports whether a pod runs a VMI.
func IsLauncher(pod metav1.Object) bool { return pod.GetLabels()[virtv1.AppLabel] == VirtLauncher }

// Workload is a VMI, or a plain ReplicaSet pod, with all that belongs to it.
type Workload struct {
	// ObjectMeta is the VMI's or the plain pod's.
	*metav1.ObjectMeta
	Node string
	// VMI is nil for a plain pod.
	VMI *virtv1.VirtualMachineInstance
	// Pod is the active pod. A VMI may have none.
	Pod *corev1.Pod
	// Others are the VMI's other pods that have not ended, such as the source of its last migration.
	Others []*corev1.Pod
	// At most one owner is set, and none if the owner is gone or of another kind.
	VM         *virtv1.VirtualMachine
	VMIRS      *virtv1.VirtualMachineInstanceReplicaSet
	ReplicaSet *appsv1.ReplicaSet
	Migrations []*virtv1.VirtualMachineInstanceMigration
}

// Kind is VirtualMachineInstance or Pod.
func (w *Workload) Kind() string {
	if w.VMI == nil {
		return names.KindPod
	}
	return names.KindVMI
}

// Template returns the template of the VM or VMIRS that owns the workload, or nil.
func (w *Workload) Template() *virtv1.VirtualMachineInstanceTemplateSpec {
	switch {
	case w.VM != nil:
		return w.VM.Spec.Template
	case w.VMIRS != nil:
		return w.VMIRS.Spec.Template
	}
	return nil
}

// Owner returns the metadata of the VM, VMIRS or ReplicaSet, or nil.
func (w *Workload) Owner() *metav1.ObjectMeta {
	switch {
	case w.VM != nil:
		return &w.VM.ObjectMeta
	case w.VMIRS != nil:
		return &w.VMIRS.ObjectMeta
	case w.ReplicaSet != nil:
		return &w.ReplicaSet.ObjectMeta
	}
	return nil
}

// Subject returns the object that outlives a restart, which events should be about.
func (w *Workload) Subject() corev1.ObjectReference {
	if ref := metav1.GetControllerOf(w); ref != nil {
		return corev1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: w.Namespace, Name: ref.Name, UID: ref.UID}
	}
	return corev1.ObjectReference{APIVersion: virtv1.GroupVersion.String(), Kind: w.Kind(), Namespace: w.Namespace, Name: w.Name, UID: w.UID}
}

// HistoryID finds a VMI's or plain pod's history, and says whether other replicas share it.
func HistoryID(object metav1.Object) (id state.HistoryID, replica bool) {
	id = state.HistoryID{Key: state.KeyOf(names.KindVMI, object.GetNamespace(), object.GetName()), Owner: object.GetUID()}
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		id.Owner, replica = ref.UID, ref.Kind == names.KindVMIRS || ref.Kind == names.KindReplicaSet
		if replica {
			id.Key = state.KeyOf(ref.Kind, object.GetNamespace(), ref.Name)
		}
	}
	return id, replica
}

// HistoryOf returns a VMI's or plain pod's history.
func (s *Snapshot) HistoryOf(object metav1.Object) state.History {
	id, _ := HistoryID(object)
	return s.State.HistoryOf(id)
}

// Claims returns the claims that the workload uses now or would use after a restart.
func (w *Workload) Claims() (claims []Name) {
	var host []corev1.Volume
	if w.VMI != nil {
		claims = ClaimsOf(w.Namespace, w.VMI.Spec.Volumes)
	}
	if template := w.Template(); template != nil {
		claims = append(claims, ClaimsOf(w.Namespace, template.Spec.Volumes)...)
	}
	if w.Pod != nil {
		host = w.Pod.Spec.Volumes
	}
	if w.ReplicaSet != nil {
		host = slices.Concat(host, w.ReplicaSet.Spec.Template.Spec.Volumes)
	}
	for _, v := range host {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, Name{Namespace: w.Namespace, Name: v.PersistentVolumeClaim.ClaimName})
		}
	}
	slices.SortFunc(claims, CompareNames)
	return slices.Compact(claims)
}

// ClaimsOf returns the claims behind a guest's volumes.
func ClaimsOf(namespace string, volumes []virtv1.Volume) (claims []Name) {
	add := func(name string) { claims = append(claims, Name{Namespace: namespace, Name: name}) }
	for _, v := range volumes {
		switch {
		case v.PersistentVolumeClaim != nil:
			add(v.PersistentVolumeClaim.ClaimName)
		case v.DataVolume != nil:
			add(v.DataVolume.Name)
		case v.Ephemeral != nil && v.Ephemeral.PersistentVolumeClaim != nil:
			add(v.Ephemeral.PersistentVolumeClaim.ClaimName)
		}
	}
	return claims
}

// IsShared reports whether several nodes may write to a claim at once.
func (s *Snapshot) IsShared(name Name) bool {
	claim := s.Claims[name]
	return claim != nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany)
}

// CompareNames orders by namespace, then name.
func CompareNames(a, b Name) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// MigrationsOf drops the finished migrations of an earlier VMI of the same name, and sorts the
// rest, oldest first.
func MigrationsOf(vmi *virtv1.VirtualMachineInstance, named []*virtv1.VirtualMachineInstanceMigration) []*virtv1.VirtualMachineInstanceMigration {
	own := slices.DeleteFunc(slices.Clone(named), func(m *virtv1.VirtualMachineInstanceMigration) bool {
		return m.IsFinal() && !m.CreationTimestamp.IsZero() && m.CreationTimestamp.Before(&vmi.CreationTimestamp)
	})
	slices.SortFunc(own, func(a, b *virtv1.VirtualMachineInstanceMigration) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	return own
}

// offer sorts the live pods of this very VMI. The active one is the newest on its node.
func (w *Workload) offer(pod *corev1.Pod) {
	ref := metav1.GetControllerOfNoCopy(pod)
	if objects.PodEnded(pod) || ref != nil && !sameUID(ref.UID, w.UID) {
		return
	}
	isNewest := w.Pod == nil || cmp.Or(pod.CreationTimestamp.Compare(w.Pod.CreationTimestamp.Time), strings.Compare(pod.Name, w.Pod.Name)) > 0
	if pod.Spec.NodeName == w.Node && isNewest {
		w.Pod, pod = pod, w.Pod
	}
	if pod != nil {
		w.Others = append(w.Others, pod)
	}
}

// VMIOf returns the name of the VMI that a launcher pod runs.
func VMIOf(pod *corev1.Pod) Name {
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil && ref.Kind == names.KindVMI {
		return Name{Namespace: pod.Namespace, Name: ref.Name}
	}
	if IsLauncher(pod) {
		return Name{Namespace: pod.Namespace, Name: pod.Annotations[virtv1.DomainAnnotation]}
	}
	return Name{}
}

func ownerIn[T metav1.Object](owners map[Name]T, kind string, object metav1.Object) (none T) {
	ref := metav1.GetControllerOfNoCopy(object)
	if ref == nil || ref.Kind != kind {
		return none
	}
	if owner, ok := owners[Name{Namespace: object.GetNamespace(), Name: ref.Name}]; ok && sameUID(owner.GetUID(), ref.UID) {
		return owner
	}
	return none
}

// sameUID tolerates the missing UIDs of a file that was written by hand.
func sameUID(a, b types.UID) bool { return a == b || a == "" || b == "" }

// PodRules returns the part of an affinity that is about other pods, or nil if there is none.
func PodRules(a *corev1.Affinity) *corev1.Affinity {
	if a == nil || a.PodAffinity == nil && a.PodAntiAffinity == nil {
		return nil
	}
	return &corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity}
}

// ReachesPastItsNode reports whether a pod with this affinity bears on other nodes than its own.
func ReachesPastItsNode(affinity *corev1.Affinity) bool {
	switch {
	case affinity == nil:
		return false
	case affinity.PodAffinity != nil:
		return true
	case affinity.PodAntiAffinity == nil:
		return false
	}
	wide := func(term corev1.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname }
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, wide) ||
		slices.ContainsFunc(affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution,
			func(term corev1.WeightedPodAffinityTerm) bool { return wide(term.PodAffinityTerm) })
}

// Workloads returns the VMIs, and with includePods the ReplicaSets' pods, that keep accepts, in no order.
// keep sees a workload with its owner, but before its launcher pod and migrations are attached.
func (s *Snapshot) Workloads(keep func(*Workload) bool) []*Workload {
	var kept []*Workload
	byVMI := map[Name]*Workload{}
	for name, vmi := range s.VMIs {
		if w := s.WorkloadOf(vmi); keep(w) {
			kept, byVMI[name] = append(kept, w), w
		}
	}
	for _, pod := range s.Pods {
		if w := byVMI[VMIOf(pod)]; w != nil {
			w.offer(pod)
		} else if w := s.PlainWorkloadOf(pod); w != nil && s.Settings.IncludePods && !objects.PodEnded(pod) && keep(w) {
			kept = append(kept, w)
		}
	}
	for _, m := range s.Migrations {
		if w := byVMI[Name{Namespace: m.Namespace, Name: m.Spec.VMIName}]; w != nil {
			w.Migrations = append(w.Migrations, m)
		}
	}
	for _, w := range byVMI {
		w.Migrations = MigrationsOf(w.VMI, w.Migrations)
	}
	return kept
}

// WorkloadOf returns a VMI with its owner.
func (s *Snapshot) WorkloadOf(vmi *virtv1.VirtualMachineInstance) *Workload {
	return &Workload{
		ObjectMeta: &vmi.ObjectMeta, Node: vmi.Status.NodeName, VMI: vmi,
		VM: ownerIn(s.VMs, names.KindVM, vmi), VMIRS: ownerIn(s.VMIRSs, names.KindVMIRS, vmi),
	}
}

// PlainWorkloadOf returns a pod with its ReplicaSet, or nil if the snapshot holds none for it.
func (s *Snapshot) PlainWorkloadOf(pod *corev1.Pod) *Workload {
	set := ownerIn(s.ReplicaSets, names.KindReplicaSet, pod)
	if set == nil {
		return nil
	}
	return &Workload{ObjectMeta: &pod.ObjectMeta, Node: pod.Spec.NodeName, Pod: pod, ReplicaSet: set}
}

// VolumeOf returns the volume that a claim is bound to, or nil.
func (s *Snapshot) VolumeOf(claim Name) *corev1.PersistentVolume {
	if c := s.Claims[claim]; c != nil {
		return s.Volumes[c.Spec.VolumeName]
	}
	return nil
}

// LastMigration returns the migration that brought the VM to its node, if that is still on record.
func (w *Workload) LastMigration() *virtv1.VirtualMachineInstanceMigration {
	for _, m := range slices.Backward(w.Migrations) {
		if m.Status.Phase != virtv1.MigrationSucceeded {
			continue
		}
		if s := m.Status.MigrationState; s != nil && s.TargetNode != "" && s.TargetNode != w.Node {
			return nil
		}
		return m
	}
	return nil
}

// TargetPodOf returns a migration's target pod, or nil.
func (s *Snapshot) TargetPodOf(m *virtv1.VirtualMachineInstanceMigration) *corev1.Pod {
	for _, pod := range s.Pods {
		if uid, isTarget := pod.Labels[virtv1.MigrationJobLabel]; isTarget && uid == string(m.UID) && IsLauncher(pod) {
			return pod
		}
	}
	return nil
}
