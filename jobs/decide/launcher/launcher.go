// Package launcher predicts the pod that a move would bring into being. Fit is judged on it, not on the
// running pod, which may carry a past migration's selector and anti-affinity or an outdated template.
package launcher

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Next is the pod that a move would make.
type Next struct {
	fit.Pod
	// CPU holds the node labels that the guest's CPU needs for a migration.
	CPU labels.Set
}

// Predict returns the next pod of a running workload.
func Predict(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) *Next {
	next := &Next{Pod: fit.Pod{Requests: fit.RequestsOf(w.Pod), Claims: w.Claims(), Replaces: w.Pod}}
	if w.VMI == nil {
		template := w.ReplicaSet.Spec.Template
		next.Pod.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: template.Labels}, Spec: template.Spec}
		// Admission may have added to the running pod, and would again.
		next.Spec.NodeSelector = labels.Merge(w.Pod.Spec.NodeSelector, template.Spec.NodeSelector)
		for name, quantity := range fit.RequestsOf(next.Pod.Pod) {
			if quantity.Cmp(next.Requests[name]) > 0 {
				next.Requests[name] = quantity
			}
		}
	} else {
		next.render(s, w, method)
	}
	next.Namespace, next.Name = w.Namespace, w.Name
	next.Spec.NodeName, next.Spec.Containers, next.Spec.InitContainers = "", w.Pod.Spec.Containers, w.Pod.Spec.InitContainers
	next.Spec.Resources = &corev1.ResourceRequirements{Requests: next.Requests}
	return next
}

func (next *Next) render(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) {
	spec, podLabels := &w.VMI.Spec, maps.Clone(w.Pod.Labels)
	if method == state.Restart {
		spec = &w.Template().Spec
		maps.DeleteFunc(podLabels, func(key, _ string) bool {
			_, fromVMI := w.VMI.Labels[key]
			return fromVMI || key == virtv1.CreatedByLabel || key == virtv1.MigrationJobLabel
		})
		podLabels = labels.Merge(podLabels, w.Template().ObjectMeta.Labels)
		fit.AddTo(next.Requests, growth(&w.VMI.Spec.Domain, &spec.Domain, next.Requests))
	} else {
		next.CPU = guestCPU(w, s.Nodes[w.Node])
	}
	// Admission gave the running pod some tolerations, and would again.
	admitted := slices.DeleteFunc(slices.Clone(w.Pod.Spec.Tolerations), func(t corev1.Toleration) bool {
		return slices.ContainsFunc(w.VMI.Spec.Tolerations, func(own corev1.Toleration) bool { return own.MatchToleration(&t) })
	})
	next.Pod.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: podLabels}, Spec: corev1.PodSpec{
		NodeSelector: labels.Merge(spec.NodeSelector, platformSelector(s, w)),
		Affinity:     spec.Affinity, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		Tolerations: append(admitted, spec.Tolerations...), ResourceClaims: w.Pod.Spec.ResourceClaims,
	}}
	if method == state.Restart {
		next.Spec.NodeSelector = labels.Merge(next.Spec.NodeSelector, hardwareSelector(spec))
		if w.VM != nil && w.VM.Spec.Instancetype != nil { // It adds its own selector to every VMI.
			next.Spec.NodeSelector = labels.Merge(w.VMI.Spec.NodeSelector, next.Spec.NodeSelector)
		}
		next.ForbiddenLabels = forbiddenFeatures(spec)
	}
	if a := w.Pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		// KubeVirt adds the same expressions to every term.
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, e := range term.MatchExpressions {
				if isKubeVirtLabel(e.Key) && e.Operator == corev1.NodeSelectorOpDoesNotExist {
					next.ForbiddenLabels = append(next.ForbiddenLabels, e)
				}
			}
		}
	}
}

func isKubeVirtLabel(key string) bool {
	return strings.Contains(key, "kubevirt.io/") || key == corev1.LabelArchStable || key == virtv1.DeprecatedCPUManager
}

// platformSelector returns the selectors that KubeVirt and admission add to any pod of this VM.
func platformSelector(s *snapshot.Snapshot, w *snapshot.Workload) labels.Set {
	_, migrated := w.Pod.Labels[virtv1.MigrationJobLabel]
	last := w.LastMigration()
	selector := labels.Set{}
	for key, value := range w.Pod.Spec.NodeSelector {
		_, users := w.VMI.Spec.NodeSelector[key]
		// Without the migration's record, any foreign key of a migrated pod may be its aim.
		aim := key == corev1.LabelHostname || migrated && last == nil && !isKubeVirtLabel(key)
		if last != nil {
			_, added := last.Spec.AddedNodeSelector[key]
			aim = aim || added
		}
		if !users && !aim && !addedForHostModel(w, key) {
			selector[key] = value
		}
	}
	if kv := s.KubeVirt; kv != nil && kv.Spec.Configuration.DeveloperConfiguration != nil {
		maps.Copy(selector, kv.Spec.Configuration.DeveloperConfiguration.NodeSelectors)
	}
	return selector
}

// growth returns what a restart would request on top, because the template has grown since the VMI started.
func growth(running, template *virtv1.DomainSpec, requests corev1.ResourceList) corev1.ResourceList {
	before, extra := demand(running), corev1.ResourceList{}
	for name, quantity := range demand(template) {
		if had, known := before[name]; known || name != corev1.ResourceMemory {
			if quantity.Sub(had); quantity.Sign() > 0 {
				extra[name] = quantity
			}
		}
	}
	if _, explicit := demand(template)[corev1.ResourceCPU]; !explicit && vCPUs(template) > vCPUs(running) {
		perCPU := requests.Cpu().MilliValue() / vCPUs(running)
		extra[corev1.ResourceCPU] = *resource.NewMilliQuantity(perCPU*(vCPUs(template)-vCPUs(running)), resource.DecimalSI)
	}
	return extra
}

func demand(domain *virtv1.DomainSpec) corev1.ResourceList {
	list := corev1.ResourceList{}
	fit.AddTo(list, domain.Resources.Requests)
	if _, set := list[corev1.ResourceMemory]; !set && domain.Memory != nil && domain.Memory.Guest != nil {
		list[corev1.ResourceMemory] = domain.Memory.Guest.DeepCopy()
	}
	if domain.Memory != nil && domain.Memory.Hugepages != nil {
		list[corev1.ResourceName(corev1.ResourceHugePagesPrefix+domain.Memory.Hugepages.PageSize)] = list.Memory().DeepCopy()
	}
	if cpu := domain.CPU; cpu != nil && cpu.DedicatedCPUPlacement && list.Cpu().IsZero() {
		list[corev1.ResourceCPU] = *resource.NewQuantity(vCPUs(domain), resource.DecimalSI)
	}
	one := func(device string) {
		if device != "" {
			fit.AddTo(list, corev1.ResourceList{corev1.ResourceName(device): *resource.NewQuantity(1, resource.DecimalSI)})
		}
	}
	for _, gpu := range domain.Devices.GPUs {
		one(gpu.DeviceName)
	}
	for _, device := range domain.Devices.HostDevices {
		one(device.DeviceName)
	}
	return list
}

func vCPUs(domain *virtv1.DomainSpec) int64 {
	if domain.CPU == nil {
		return 1
	}
	const most = 1 << 12 // Keeps the product of nonsense values from overflowing.
	count := func(n uint32) int64 { return int64(min(max(n, 1), most)) }
	return count(domain.CPU.Sockets) * count(domain.CPU.Cores) * count(domain.CPU.Threads)
}
