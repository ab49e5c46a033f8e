package launcher

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// platformKeys are the selector keys, or their prefixes, that KubeVirt adds by its version and feature gates, or
// for parts of a guest that no move changes. The running pod shows whether it does.
var platformKeys = []string{
	virtv1.NodeSchedulable, corev1.LabelArchStable, virtv1.HypervLabel, virtv1.RealtimeLabel,
	virtv1.SEVLabel, virtv1.TDXLabel, virtv1.SecureExecutionLabel, "vm-arch.",
}

func nodeSelector(s *snapshot.Snapshot, w *snapshot.Workload, spec *virtv1.VirtualMachineInstanceSpec, method state.Method) labels.Set {
	selector := labels.Set{}
	for key, value := range w.Pod.Spec.NodeSelector {
		if slices.ContainsFunc(platformKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			selector[key] = value
		}
	}
	if _, native := selector[corev1.LabelArchStable]; native && spec.Architecture != "" {
		selector[corev1.LabelArchStable] = strings.ToLower(spec.Architecture)
	}
	maps.Copy(selector, namespaceSelector(s.Namespaces[w.Namespace]))
	maps.Copy(selector, developerConfiguration(s).NodeSelectors)
	maps.Copy(selector, spec.NodeSelector)
	maps.Copy(selector, cpuSelector(w, spec))

	machine := spec.Domain.Machine
	if running := w.VMI.Status.Machine; method == state.Migrate && running != nil && running.Type != "" {
		machine = running // Not the alias that was asked for, but the exact type that it stood for.
	}
	if machine == nil || machine.Type == "" {
		return selector
	}
	// Older versions of KubeVirt neither label nodes with machine types nor select by them.
	_, labelled := s.Nodes[w.Node].Labels[virtv1.SupportedMachineTypeLabel+machine.Type]
	if labelled || keyWithPrefix(w.Pod.Spec.NodeSelector, virtv1.SupportedMachineTypeLabel) != "" {
		selector[virtv1.SupportedMachineTypeLabel+machine.Type] = "true"
	}
	return selector
}

// namespaceSelector returns what admission adds to every pod of a namespace.
func namespaceSelector(namespace *corev1.Namespace) labels.Set {
	selector := labels.Set{}
	if namespace == nil {
		return selector
	}
	for _, key := range snapshot.NodeSelectorAnnotations {
		parsed, _ := labels.ConvertSelectorToLabelsMap(namespace.Annotations[key]) // With a bad one, no pod would be running.
		maps.Copy(selector, parsed)
	}
	return selector
}

func configuration(s *snapshot.Snapshot) *virtv1.KubeVirtConfiguration {
	if s.KubeVirt == nil {
		return &virtv1.KubeVirtConfiguration{}
	}
	return &s.KubeVirt.Spec.Configuration
}

func developerConfiguration(s *snapshot.Snapshot) virtv1.DeveloperConfiguration {
	return ptr.Deref(configuration(s).DeveloperConfiguration, virtv1.DeveloperConfiguration{})
}

func keyWithPrefix(set labels.Set, prefix string) string {
	for key := range set {
		if strings.HasPrefix(key, prefix) {
			return key
		}
	}
	return ""
}

// forbiddenLabels returns the node affinity that KubeVirt adds to the user's.
func forbiddenLabels(spec *virtv1.VirtualMachineInstanceSpec) (forbidden []corev1.NodeSelectorRequirement) {
	forbid := func(key string) {
		forbidden = append(forbidden, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist})
	}
	if CPUModel(spec) == virtv1.CPUModeHostModel {
		forbid(virtv1.NodeHostModelIsObsoleteLabel)
	}
	for _, feature := range ptr.Deref(spec.Domain.CPU, virtv1.CPU{}).Features {
		if feature.Policy == "forbid" {
			forbid(virtv1.CPUFeatureLabel + feature.Name)
		}
	}
	return forbidden
}
