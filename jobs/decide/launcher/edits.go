package launcher

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// PendingEdit names an edit, other than to its placement, that a restart would apply to a guest. It returns "" if there is none.
func PendingEdit(s *snapshot.Snapshot, w *snapshot.Workload) string {
	if what := cmp.Or(changedInstanceType(w), changedField(w), removedPart(w)); what != "" {
		return what
	}
	if w.VM == nil {
		return ""
	}
	required := objects.VMCondition(w.VM, virtv1.VirtualMachineRestartRequired)
	namesNoField := required.Message == "" || strings.Contains(required.Message, "non-live-updatable")
	if required.Status != corev1.ConditionTrue || namesNoField && placementIsStaged(s, w) {
		return ""
	}
	return "KubeVirt reports RestartRequired" + text.Because(required.Message)
}

// placementIsStaged reports whether an edit of the placement may be what has raised RestartRequired.
func placementIsStaged(s *snapshot.Snapshot, w *snapshot.Workload) bool {
	template, running, same := &w.Template().Spec, &w.VMI.Spec, equality.Semantic.DeepEqual
	if !same(template.TopologySpreadConstraints, running.TopologySpreadConstraints) {
		return true
	}
	// An edit of an instance type cannot be seen, so such a VM gets no benefit of the doubt about the strategy.
	strategy, opaque := ptr.Deref(configuration(s).VMRolloutStrategy, ""), w.VM.Spec.Instancetype != nil || w.VM.Spec.Preference != nil
	appliedLive := strategy == virtv1.VMRolloutStrategyLiveUpdate || strategy == "" && s.KubeVirt != nil && opaque
	return !appliedLive && (!same(restartedSpec(s, w).NodeSelector, running.NodeSelector) || !same(template.Affinity, running.Affinity) || !same(template.Tolerations, running.Tolerations))
}

func changedInstanceType(w *snapshot.Workload) string {
	if w.VM == nil {
		return ""
	}
	running := cmp.Or(w.Annotations[virtv1.InstancetypeAnnotation], w.Annotations[virtv1.ClusterInstancetypeAnnotation])
	wanted := w.VM.Spec.Instancetype
	// A resize that was applied live leaves the old name on the VMI, and raises no condition.
	restartRequired := objects.VMCondition(w.VM, virtv1.VirtualMachineRestartRequired).Status == corev1.ConditionTrue
	if restartRequired && running != "" && wanted != nil && wanted.Name != "" && wanted.Name != running {
		return fmt.Sprintf("its instance type is now %s, not %s", wanted.Name, running)
	}
	running = cmp.Or(w.Annotations[virtv1.PreferenceAnnotation], w.Annotations[virtv1.ClusterPreferenceAnnotation])
	preference := ptr.Deref(w.VM.Spec.Preference, virtv1.PreferenceMatcher{})
	if restartRequired && preference.InferFromVolume == "" && preference.Name != running {
		return fmt.Sprintf("its preference is now %s, not %s", cmp.Or(preference.Name, "none"), cmp.Or(running, "none"))
	}
	return ""
}

// changedField names a field that the template sets, and the VMI does not have so. The VMI has more: the defaults.
func changedField(w *snapshot.Workload) string {
	wanted, running := w.Template().Spec, w.VMI.Spec
	wanted.NodeSelector, wanted.Affinity, wanted.Tolerations, wanted.TopologySpreadConstraints = nil, nil, nil, nil
	// A finished memory dump stays in the template, and reaches no VMI.
	wanted.Volumes = slices.DeleteFunc(slices.Clone(wanted.Volumes), func(v virtv1.Volume) bool { return v.MemoryDump != nil })
	// A hotplug raises the VMI's request and limit with its memory, but not the template's.
	atBoot := ptr.Deref(w.VMI.Status.Memory, virtv1.MemoryStatus{}).GuestAtBoot
	if atBoot != nil && running.Domain.Memory != nil && guestMemory(&running.Domain) > atBoot.Value() {
		wanted.Domain.Resources = *wanted.Domain.Resources.DeepCopy()
		delete(wanted.Domain.Resources.Requests, corev1.ResourceMemory)
		delete(wanted.Domain.Resources.Limits, corev1.ResourceMemory)
	}
	// Harvester writes the addresses that the guest was given back into its template.
	wanted.Domain.Devices.Interfaces = slices.Clone(wanted.Domain.Devices.Interfaces)
	for i, nic := range wanted.Domain.Devices.Interfaces {
		if slices.ContainsFunc(w.VMI.Status.Interfaces, func(has virtv1.VirtualMachineInstanceNetworkInterface) bool {
			return has.Name == nic.Name && has.MAC == nic.MacAddress
		}) {
			wanted.Domain.Devices.Interfaces[i].MacAddress = ""
		}
	}
	if path := firstDifference(reflect.ValueOf(wanted), reflect.ValueOf(running)); path != "" {
		return "the template's " + strings.Trim(path, ".") + " has changed"
	}
	return ""
}

// firstDifference returns the path of a value that is set in wanted and differs in actual. A leaf's path is ".".
func firstDifference(wanted, actual reflect.Value) string {
	switch {
	case wanted.IsZero():
		return ""
	case wanted.Kind() == reflect.Pointer && actual.IsNil():
		return "."
	case wanted.Kind() == reflect.Pointer && wanted.Elem().Kind() == reflect.Struct:
		return firstDifference(wanted.Elem(), actual.Elem())
	case wanted.Kind() == reflect.Struct && wanted.Type() != reflect.TypeFor[resource.Quantity]():
		for i := range wanted.NumField() {
			field := wanted.Type().Field(i)
			if !field.IsExported() {
				continue
			}
			if path := firstDifference(wanted.Field(i), actual.Field(i)); path != "" {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				return strings.TrimSuffix("."+name, ".") + path
			}
		}
		return ""
	case wanted.Kind() == reflect.Map:
		for _, key := range wanted.MapKeys() {
			if value := actual.MapIndex(key); !value.IsValid() || firstDifference(wanted.MapIndex(key), value) != "" {
				return "."
			}
		}
		return ""
	case wanted.Kind() == reflect.Slice:
		return firstMissingItem(wanted, actual)
	case equality.Semantic.DeepEqual(wanted.Interface(), actual.Interface()):
		return ""
	}
	return "."
}

// firstMissingItem looks for each item anywhere in the list, since hotplugs append to a VMI's lists.
func firstMissingItem(wanted, actual reflect.Value) string {
	for i := range wanted.Len() {
		found := false
		for j := range actual.Len() {
			found = found || firstDifference(wanted.Index(i), actual.Index(j)) == ""
		}
		if !found {
			return fmt.Sprintf("[%d]", i)
		}
	}
	return ""
}
