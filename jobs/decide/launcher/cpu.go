package launcher

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// The labels by which KubeVirt keeps a guest with a fixed clock rate on nodes that can give it that.
const (
	tscSchedulable = "scheduling.node.kubevirt.io/tsc-frequency-"
	tscFrequency   = virtv1.CPUTimerLabel + "tsc-frequency"
	tscScalable    = virtv1.CPUTimerLabel + "tsc-scalable"
)

// CPUModel returns a guest's CPU model, with KubeVirt's default filled in.
func CPUModel(spec *virtv1.VirtualMachineInstanceSpec) string {
	return cmp.Or(ptr.Deref(spec.Domain.CPU, virtv1.CPU{}).Model, virtv1.CPUModeHostModel)
}

// cpuSelector returns the selectors that KubeVirt derives from the CPU that a spec asks for.
func cpuSelector(w *snapshot.Workload, spec *virtv1.VirtualMachineInstanceSpec) labels.Set {
	selector, cpu := labels.Set{}, ptr.Deref(spec.Domain.CPU, virtv1.CPU{})
	if model := CPUModel(spec); model != virtv1.CPUModeHostModel && model != virtv1.CPUModeHostPassthrough {
		selector[virtv1.CPUModelLabel+model] = "true"
	}
	for _, feature := range cpu.Features {
		if feature.Policy == "" || feature.Policy == "require" {
			selector[virtv1.CPUFeatureLabel+feature.Name] = "true"
		}
	}
	if _, renamed := w.Pod.Spec.NodeSelector[virtv1.CPUManager]; cpu.DedicatedCPUPlacement && renamed {
		selector[virtv1.CPUManager] = "true"
	} else if cpu.DedicatedCPUPlacement {
		selector[virtv1.DeprecatedCPUManager] = "true"
	}
	if features := w.VMI.Spec.Domain.Features; features != nil && features.Hyperv != nil && features.Hyperv.EVMCS != nil {
		if vendor := keyWithPrefix(w.Pod.Spec.NodeSelector, virtv1.CPUModelVendorLabel); vendor != "" && ptr.Deref(features.Hyperv.EVMCS.Enabled, true) {
			selector[vendor] = "true"
		}
	}
	return selector
}

// migrationCPU returns the labels that a migration's target needs for the CPU that the guest has now.
// A pod that has never migrated does not show them: they come from the node that the guest started on.
func migrationCPU(w *snapshot.Workload, source *corev1.Node) (enforced, unenforced labels.Set) {
	running := labels.Set(w.Pod.Spec.NodeSelector)
	enforced, unenforced = labels.Set{}, labels.Set{}
	switch CPUModel(&w.VMI.Spec) {
	case virtv1.CPUModeHostPassthrough:
		unenforced = withPrefix(source.Labels, virtv1.HostModelCPULabel, virtv1.CPUFeatureLabel)
	case virtv1.CPUModeHostModel:
		enforced = withPrefix(running, virtv1.SupportedHostModelMigrationCPU, virtv1.CPUFeatureLabel)
		// KubeVirt takes any such selector for the sign of an earlier migration, also a feature that the user asked for.
		if len(enforced) == 0 {
			enforced = hostModelOf(source)
		} else if keyWithPrefix(running, virtv1.SupportedHostModelMigrationCPU) == "" {
			unenforced = hostModelOf(source)
		}
	}
	maps.Copy(enforced, withPrefix(source.Labels, virtv1.CPUModelVendorLabel))
	maps.Copy(enforced, withPrefix(running, tscSchedulable))
	if hints := w.VMI.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil {
		enforced[tscSchedulable+strconv.FormatInt(*hints.TSCFrequency, 10)] = "true"
	}
	return enforced, unenforced
}

func withPrefix(set labels.Set, prefixes ...string) labels.Set {
	found := labels.Set{}
	for key, value := range set {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			found[key] = value
		}
	}
	return found
}

func hostModelOf(node *corev1.Node) labels.Set {
	needs := labels.Set{}
	for key, value := range node.Labels {
		if model, ok := strings.CutPrefix(key, virtv1.HostModelCPULabel); ok {
			needs[virtv1.SupportedHostModelMigrationCPU+model] = value
		}
		if feature, ok := strings.CutPrefix(key, virtv1.HostModelRequiredFeaturesLabel); ok {
			needs[virtv1.CPUFeatureLabel+feature] = value
		}
	}
	return needs
}

// freshTSCFrequency returns the rate that KubeVirt picks for a new VMI that needs one: the cluster's lowest.
func freshTSCFrequency(s *snapshot.Snapshot, w *snapshot.Workload) (lowest int64) {
	hints := w.VMI.Status.TopologyHints
	if (hints == nil || hints.TSCFrequency == nil) && keyWithPrefix(w.Pod.Spec.NodeSelector, tscSchedulable) == "" {
		return 0
	}
	if configured := ptr.Deref(developerConfiguration(s).MinimumClusterTSCFrequency, 0); configured > 0 {
		return configured
	}
	for _, node := range s.Nodes {
		if rate := tscOf(node); rate > 0 && node.Labels[virtv1.NodeSchedulable] == "true" && (lowest == 0 || rate < lowest) {
			lowest = rate
		}
	}
	return lowest
}

func tscOf(node *corev1.Node) int64 {
	rate, _ := strconv.ParseInt(node.Labels[tscFrequency], 10, 64) // No label, no rate.
	return rate
}

// ClockProblem says why a node cannot give a restarted guest its clock rate, or returns "".
func (next *Next) ClockProblem(node *corev1.Node) string {
	const partsPerMillion = 250 // What QEMU tolerates.
	own, wanted := tscOf(node), next.TSCFrequency
	tolerance := own / 1_000_000 * partsPerMillion
	scalesDown := wanted < own && node.Labels[tscScalable] == "true"
	if wanted == 0 || own == 0 || scalesDown || max(own-wanted, wanted-own) <= tolerance {
		return ""
	}
	return fmt.Sprintf("its TSC runs at %d Hz, and cannot be scaled to the %d Hz that KubeVirt would give the guest", own, wanted)
}
