package launcher

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// CPUModel returns a guest's CPU model, with KubeVirt's default filled in.
func CPUModel(vmi *virtv1.VirtualMachineInstance) string {
	if cpu := vmi.Spec.Domain.CPU; cpu != nil && cpu.Model != "" {
		return cpu.Model
	}
	return virtv1.CPUModeHostModel
}

// addedForHostModel reports whether a pod's selector key is one that a migration adds to keep a
// host-model guest on CPUs like the one it started on.
func addedForHostModel(w *snapshot.Workload, key string) bool {
	if feature, ok := strings.CutPrefix(key, virtv1.CPUFeatureLabel); ok && CPUModel(w.VMI) == virtv1.CPUModeHostModel {
		cpu := w.VMI.Spec.Domain.CPU
		return cpu == nil || !slices.ContainsFunc(cpu.Features, func(f virtv1.CPUFeature) bool { return f.Name == feature })
	}
	return strings.HasPrefix(key, virtv1.SupportedHostModelMigrationCPU) || strings.HasPrefix(key, virtv1.CPUModelVendorLabel)
}

// guestCPU returns the labels that a migration's target needs. A pod that has never migrated does
// not show them: they come from the node that the guest started on.
func guestCPU(w *snapshot.Workload, source *corev1.Node) labels.Set {
	needs, fixed := labels.Set{}, false
	for key, value := range w.Pod.Spec.NodeSelector {
		if addedForHostModel(w, key) {
			needs[key] = value
			fixed = fixed || strings.HasPrefix(key, virtv1.SupportedHostModelMigrationCPU)
		}
	}
	model := CPUModel(w.VMI)
	for key, value := range source.Labels {
		hostModel, isModel := strings.CutPrefix(key, virtv1.HostModelCPULabel)
		feature, isFeature := strings.CutPrefix(key, virtv1.HostModelRequiredFeaturesLabel)
		switch {
		case strings.HasPrefix(key, virtv1.CPUModelVendorLabel), isModel && model == virtv1.CPUModeHostPassthrough:
			needs[key] = value
		case fixed || model != virtv1.CPUModeHostModel:
		case isModel:
			needs[virtv1.SupportedHostModelMigrationCPU+hostModel] = value
		case isFeature:
			needs[virtv1.CPUFeatureLabel+feature] = value
		}
	}
	return needs
}

// hardwareSelector returns the selectors that KubeVirt derives from a template. The running pod
// lacks those that were asked for since it started.
func hardwareSelector(spec *virtv1.VirtualMachineInstanceSpec) labels.Set {
	selector := labels.Set{}
	if spec.Architecture != "" {
		selector[corev1.LabelArchStable] = spec.Architecture
	}
	cpu := spec.Domain.CPU
	if cpu == nil {
		return selector
	}
	if cpu.Model != "" && cpu.Model != virtv1.CPUModeHostModel && cpu.Model != virtv1.CPUModeHostPassthrough {
		selector[virtv1.CPUModelLabel+cpu.Model] = "true"
	}
	for _, feature := range cpu.Features {
		if feature.Policy == "" || feature.Policy == "require" {
			selector[virtv1.CPUFeatureLabel+feature.Name] = "true"
		}
	}
	if cpu.DedicatedCPUPlacement {
		selector[virtv1.DeprecatedCPUManager] = "true" // Every supported KubeVirt sets this one.
	}
	return selector
}

func forbiddenFeatures(spec *virtv1.VirtualMachineInstanceSpec) (forbidden []corev1.NodeSelectorRequirement) {
	for _, feature := range ptr.Deref(spec.Domain.CPU, virtv1.CPU{}).Features {
		if feature.Policy == "forbid" {
			forbidden = append(forbidden, corev1.NodeSelectorRequirement{Key: virtv1.CPUFeatureLabel + feature.Name, Operator: corev1.NodeSelectorOpDoesNotExist})
		}
	}
	return forbidden
}
