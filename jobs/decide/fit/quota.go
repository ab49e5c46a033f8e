package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// OverQuota names a quota that would refuse a pod with these requests, or returns "". freed is a pod that
// will have gone by then, or nil.
func OverQuota(s *snapshot.Snapshot, namespace, priorityClass string, requests corev1.ResourceList, freed *corev1.Pod) string {
	needs, returns := charges(requests, freed), corev1.ResourceList{}
	if freed != nil {
		returns = charges(RequestsOf(freed), freed)
		addKubeVirtsOwn(needs, returns, freed)
	}
	for _, name := range slices.SortedFunc(maps.Keys(s.Quotas), snapshot.CompareNames) {
		quota := s.Quotas[name]
		if name.Namespace != namespace || !inQuotaScope(quota, priorityClass) {
			continue
		}
		for _, counted := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			need, hard, total := needs[counted], quota.Spec.Hard[counted], quota.Status.Used[counted].DeepCopy()
			total.Add(need)
			total.Sub(returns[counted])
			if need.Sign() > 0 && total.Cmp(hard) > 0 {
				return fmt.Sprintf("ResourceQuota %s allows %s of %s, and %s would be used", name.Name, hard.String(), counted, total.String())
			}
		}
	}
	return ""
}

// addKubeVirtsOwn adds the VMI itself, and the limits that KubeVirt gives a guest that has none if a quota asks for them.
func addKubeVirtsOwn(needs, returns corev1.ResourceList, launcher *corev1.Pod) {
	const vmis = "count/virtualmachineinstances.kubevirt.io"
	if !snapshot.IsLauncher(launcher) || len(launcher.Spec.Containers) == 0 {
		return
	}
	needs[vmis], returns[vmis] = needs[corev1.ResourcePods], returns[corev1.ResourcePods]
	compute := launcher.Spec.Containers[0].Resources
	for name, defaultRatio := range map[corev1.ResourceName]int64{corev1.ResourceMemory: 2, corev1.ResourceCPU: 10} {
		if _, limited := compute.Limits[name]; !limited {
			limit := compute.Requests[name].DeepCopy()
			limit.Mul(defaultRatio)
			AddTo(needs, corev1.ResourceList{"limits." + name: limit})
		}
	}
}

// charges returns what a pod counts for, under every name that a quota may use. Its limits are taken from a pod like it.
func charges(requests corev1.ResourceList, like *corev1.Pod) corev1.ResourceList {
	one := *resource.NewQuantity(1, resource.DecimalSI)
	list := corev1.ResourceList{corev1.ResourcePods: one, "count/pods": one}
	for name, quantity := range requests {
		list[name], list["requests."+name] = quantity, quantity
	}
	if like != nil {
		for name, quantity := range resourcehelpers.PodLimits(like, resourcehelpers.PodResourcesOptions{}) {
			list["limits."+name] = quantity
		}
	}
	return list
}

func inQuotaScope(quota *corev1.ResourceQuota, priorityClass string) bool {
	var terms []corev1.ScopedResourceSelectorRequirement
	for _, scope := range quota.Spec.Scopes {
		terms = append(terms, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if selector := quota.Spec.ScopeSelector; selector != nil {
		terms = append(terms, selector.MatchExpressions...)
	}
	return !slices.ContainsFunc(terms, func(term corev1.ScopedResourceSelectorRequirement) bool { return !matchesScope(term, priorityClass) })
}

// matchesScope judges a pod that has requests and no deadline, as every launcher does.
func matchesScope(term corev1.ScopedResourceSelectorRequirement, priorityClass string) bool {
	if term.ScopeName != corev1.ResourceQuotaScopePriorityClass {
		return term.ScopeName == corev1.ResourceQuotaScopeNotTerminating || term.ScopeName == corev1.ResourceQuotaScopeNotBestEffort
	}
	switch term.Operator {
	case corev1.ScopeSelectorOpIn:
		return slices.Contains(term.Values, priorityClass)
	case corev1.ScopeSelectorOpNotIn:
		return !slices.Contains(term.Values, priorityClass)
	case corev1.ScopeSelectorOpExists:
		return priorityClass != ""
	default:
		return priorityClass == ""
	}
}
