package dump

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// checkKinds finds the kinds that were left out of a kubectl dump. Such a dump cannot tell "none"
// from "not asked for", so a kind counts as needed only when other objects point to it.
func (f *file) checkKinds() (warnings []string, err error) {
	s, missing := f.s, map[string]string{}
	need := func(group, kind, why string) {
		if groupKind := (schema.GroupKind{Group: group, Kind: kind}); !f.seen.Has(groupKind) {
			missing[groupKind.String()] = why
		}
	}
	need("", "Node", "to know where VMs can go")
	if len(s.Settings.Namespaces) == 0 && s.SettingsErr == nil {
		need("", "Namespace", "their labels set the scope, as "+names.Config+" names no namespaces")
	}
	if len(missing)+len(s.VMs)+len(s.VMIRSs) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(s.Pods)), func(p *corev1.Pod) bool { return snapshot.IsLauncher(p) }) {
		need(virtv1.GroupVersion.Group, names.KindVMI, "to know where VMs run")
	}
	for _, vmi := range s.VMIs {
		if !s.InScope(vmi.Namespace) {
			continue
		}
		if vmi.Status.Phase == virtv1.Running {
			need("", names.KindPod, "for the stamp, and the room on each node")
		}
		if ref := metav1.GetControllerOf(vmi); ref != nil && (ref.Kind == names.KindVM || ref.Kind == names.KindVMIRS) {
			need(virtv1.GroupVersion.Group, ref.Kind, "an owner's template says where home is")
		}
	}
	for _, pod := range s.Pods {
		if ref := metav1.GetControllerOf(pod); ref != nil && ref.Kind == names.KindReplicaSet && s.Settings.IncludePods && s.InScope(pod.Namespace) {
			need(appsv1.GroupName, ref.Kind, "includePods is on")
		}
	}
	for _, w := range home.Away(s) {
		f.needStorage(w, need)
	}
	if len(s.LonghornNodes) > 0 {
		need(appsv1.GroupName, "DaemonSet", "for the Longhorn gate")
	}
	for name := range s.DaemonSets {
		if name.Namespace == snapshot.LonghornNamespace {
			need(kube.Longhorn.Group, "Node", "for the Longhorn gate")
		}
	}
	if len(missing) == 0 {
		return f.warnings(), nil
	}
	var lacks []string
	for _, kind := range slices.Sorted(maps.Keys(missing)) {
		lacks = append(lacks, fmt.Sprintf("%s (%s)", kind, missing[kind]))
	}
	return nil, fmt.Errorf("it lacks objects of a kind that the plan needs: %s. Add them with `kubectl get KIND -A -o yaml`, or use `failback snapshot`",
		strings.Join(lacks, ", "))
}

func (f *file) needStorage(w *home.Workload, need func(group, kind, why string)) {
	const why = "a VM that is away has a volume"
	for _, name := range w.Claims() {
		need("", "PersistentVolumeClaim", why)
		claim := f.s.Claims[name]
		if claim == nil || claim.Spec.VolumeName == "" {
			continue
		}
		need("", "PersistentVolume", why)
		if volume := f.s.Volumes[claim.Spec.VolumeName]; volume != nil && volume.Spec.CSI != nil {
			need(storagev1.GroupName, "CSINode", why)
			if volume.Spec.CSI.Driver == snapshot.LonghornDriver {
				need(kube.Longhorn.Group, "Volume", why)
			}
		}
	}
}

func (f *file) warnings() (warnings []string) {
	if f.s.ConfigMaps[names.Config] == nil {
		warnings = append(warnings, "the file has no ConfigMap "+names.Config+", so the default settings apply")
	}
	if f.s.Settings.RememberHomes && f.s.ConfigMaps[names.Homes] == nil {
		warnings = append(warnings, "the file has no ConfigMap "+names.Homes+", so no VM has a remembered home")
	}
	if len(f.s.Namespaces) == 0 {
		warnings = append(warnings, "the file has no Namespace objects, so the label "+names.Enabled+" is not seen")
	}
	if len(f.s.VMIs) == 0 {
		warnings = append(warnings, "the file has no "+names.KindVMI+" objects, so no VM can be away")
	}
	if f.s.KubeVirt == nil {
		warnings = append(warnings, "the file has no KubeVirt object, so the KubeVirt gate is not checked")
	}
	return warnings
}

// checkOptionalKinds names the kinds without which the plan is made all the same, but may be too hopeful.
func (f *file) checkOptionalKinds() (warnings []string) {
	s, missing := f.s, map[string]string{}
	want := func(group, kind, loss string) {
		if groupKind := (schema.GroupKind{Group: group, Kind: kind}); !f.seen.Has(groupKind) {
			missing[kind] = loss
		}
	}
	if f.seen.Has(schema.GroupKind{Group: appsv1.GroupName, Kind: "DaemonSet"}) && s.Parts.DaemonSets.Status == snapshot.NotInstalled {
		s.Parts.DaemonSets.Status = snapshot.Read
	}
	if len(s.Settings.ReadyDaemonSets) > 0 {
		want(appsv1.GroupName, "DaemonSet", "readyDaemonSets is not checked")
	}
	for _, w := range home.Away(s) {
		if w.VMI != nil && w.VMI.Status.MigrationState != nil && !f.complete {
			want(virtv1.GroupVersion.Group, "VirtualMachineInstanceMigration", "a VM that someone has aimed at its node, or that is cooling down, may be planned to move")
		}
		if w.VMI != nil && w.VMI.IsMigratable() && !plan.OwnConsent(w) {
			continue
		}
		want("", "ResourceQuota", "a restart may be planned although a quota would refuse the new pod")
		if w.Template() != nil && w.Template().Spec.PriorityClassName != "" {
			want(schedulingv1.GroupName, "PriorityClass", "a restart may be planned although the new pod's class is missing")
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(missing)) {
		warnings = append(warnings, fmt.Sprintf("the file has no %s objects, so %s", kind, missing[kind]))
	}
	return warnings
}
