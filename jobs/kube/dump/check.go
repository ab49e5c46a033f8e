package dump

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/storage"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// checkKinds finds the kinds that were left out of a kubectl dump. Such a dump cannot tell "none"
// from "not asked for", so a kind counts as needed only when other objects point to it.
func (f *file) checkKinds() (warnings []string, err error) {
	s, missing := f.s, map[string]string{}
	need := func(k *snapshot.Kind, why string) {
		if f.lacks(k) {
			missing[k.GVK().GroupKind().String()] = why
		}
	}
	need(snapshot.KindOf[corev1.Node](), "to know where VMs can go")
	if len(s.Settings.Namespaces) == 0 && s.SettingsErr == nil {
		need(snapshot.KindOf[corev1.Namespace](), "their labels set the scope, as "+names.Config+" names no namespaces")
	}
	if len(missing)+len(s.VMs)+len(s.VMIRSs) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(s.Pods)), func(p *corev1.Pod) bool { return snapshot.IsLauncher(p) }) {
		need(snapshot.KindOf[virtv1.VirtualMachineInstance](), "to know where VMs run")
	}
	owners := map[string]*snapshot.Kind{names.KindVM: snapshot.KindOf[virtv1.VirtualMachine](), names.KindVMIRS: snapshot.KindOf[virtv1.VirtualMachineInstanceReplicaSet]()}
	for _, vmi := range s.VMIs {
		if !s.InScope(vmi.Namespace) {
			continue
		}
		if vmi.Status.Phase == virtv1.Running {
			need(snapshot.KindOf[corev1.Pod](), "for the stamp, and the room on each node")
		}
		if ref := metav1.GetControllerOf(vmi); ref != nil && owners[ref.Kind] != nil {
			need(owners[ref.Kind], "an owner's template says where home is")
		}
	}
	for _, pod := range s.Pods {
		if ref := metav1.GetControllerOf(pod); ref != nil && ref.Kind == names.KindReplicaSet && s.Settings.IncludePods && s.InScope(pod.Namespace) {
			need(snapshot.KindOf[appsv1.ReplicaSet](), "includePods is on")
		}
	}
	var claims []snapshot.Name
	for _, w := range home.Away(s) {
		claims = append(claims, w.Claims()...)
	}
	storage.Needs(s, claims, need)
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

func (f *file) lacks(k *snapshot.Kind) bool { return !f.seen.Has(k.GVK().GroupKind()) }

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

// checkScope warns of a name in the setting namespaces that may be misspelt.
func (f *file) checkScope() []string {
	unknown := slices.DeleteFunc(slices.Clone(f.s.Settings.Namespaces), func(name string) bool { return name == "*" || f.s.Namespaces[name] != nil })
	if len(unknown) == 0 || len(f.s.Namespaces) == 0 {
		return nil
	}
	return []string{"the setting namespaces names " + text.SomeOf(unknown) + ", but the file has no such Namespace; correct it in ConfigMap " + names.Config}
}

// checkOptionalKinds names the kinds without which the plan is made all the same, but may be too hopeful.
func (f *file) checkOptionalKinds() (warnings []string) {
	s, missing := f.s, map[string]string{}
	want := func(k *snapshot.Kind, loss string) {
		if f.lacks(k) {
			missing[k.Name] = loss
		}
	}
	daemonSets := snapshot.KindOf[appsv1.DaemonSet]()
	for k, part := range s.Parts.Optional() {
		// An empty list shows that a kind is installed. So does a header, of one that every cluster has.
		if !f.lacks(k) && (k.Listed != 0 && !f.complete || k == daemonSets) {
			part.Found()
		}
	}
	if len(s.Settings.ReadyDaemonSets) > 0 {
		want(daemonSets, "readyDaemonSets is not checked")
	}
	for _, w := range home.Away(s) {
		if w.VMI != nil && w.VMI.Status.MigrationState != nil && !f.complete {
			want(snapshot.KindOf[virtv1.VirtualMachineInstanceMigration](), "a VM that someone has aimed at its node, or that is cooling down, may be planned to move")
		}
		if w.VMI != nil && w.VMI.IsMigratable() && !plan.OwnConsent(w) {
			continue
		}
		for k := range s.Parts.Optional() {
			concerned := k.Optional.Concerns == nil || w.Template() != nil && k.Optional.Concerns(&w.Template().Spec)
			if k.Optional.Risk != "" && concerned {
				want(k, "a restart may be planned although "+k.Optional.Risk)
			}
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(missing)) {
		warnings = append(warnings, fmt.Sprintf("the file has no %s objects, so %s", kind, missing[kind]))
	}
	return warnings
}
