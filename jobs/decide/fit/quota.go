package fit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// OverQuota names a quota that would refuse a pod that takes the place of the one that it replaces, or returns "".
func OverQuota(s *snapshot.Snapshot, next *Pod) string {
	const vmis = "count/virtualmachineinstances.kubevirt.io"
	needs, returns := needsOf(next), charges(RequestsOf(next.Replaces), next.Replaces)
	if snapshot.IsLauncher(next.Replaces) {
		needs[vmis], returns[vmis] = needs[corev1.ResourcePods], returns[corev1.ResourcePods]
	}
	return overQuota(s, next, needs, returns)
}

// OverQuotaBeside is OverQuota for a migration's target, which is charged beside its source, and beside
// the targets of other migrations that have yet to get theirs. ending holds pods that will give their share back.
func OverQuotaBeside(s *snapshot.Snapshot, next *Pod, others []corev1.ResourceList, ending []*corev1.Pod) string {
	needs := needsOf(next)
	for _, requests := range others {
		AddTo(needs, needsOf(&Pod{Requests: requests, Replaces: next.Replaces}))
	}
	returns := corev1.ResourceList{}
	for _, pod := range ending {
		if pod.Namespace == next.Namespace && pod.Spec.PriorityClassName == next.Replaces.Spec.PriorityClassName {
			AddTo(returns, charges(RequestsOf(pod), pod))
		}
	}
	return overQuota(s, next, needs, returns)
}

func overQuota(s *snapshot.Snapshot, next *Pod, needs, returns corev1.ResourceList) string {
	priorityClass := cmp.Or(next.Spec.PriorityClassName, next.Replaces.Spec.PriorityClassName) // The cluster may have a default.
	var quotas []*corev1.ResourceQuota
	for name, quota := range s.Quotas {
		if name.Namespace == next.Namespace && inQuotaScope(quota, priorityClass) {
			quotas = append(quotas, quota)
		}
	}
	slices.SortFunc(quotas, func(a, b *corev1.ResourceQuota) int { return strings.Compare(a.Name, b.Name) })
	for _, quota := range quotas {
		for _, counted := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			need, hard, total := needs[counted], quota.Spec.Hard[counted], quota.Status.Used[counted].DeepCopy()
			total.Add(need)
			total.Sub(returns[counted])
			if need.Sign() > 0 && total.Cmp(hard) > 0 {
				return fmt.Sprintf("ResourceQuota %s allows %s of %s, and %s would be used", quota.Name, hard.String(), counted, total.String())
			}
		}
	}
	return ""
}

// needsOf includes the limits that KubeVirt gives a guest that has none, if a quota asks for them.
func needsOf(next *Pod) corev1.ResourceList {
	needs, running := charges(next.Requests, next.Replaces), next.Replaces
	if !snapshot.IsLauncher(running) || len(running.Spec.Containers) == 0 {
		return needs
	}
	compute := running.Spec.Containers[0].Resources
	for name, defaultRatio := range map[corev1.ResourceName]int64{corev1.ResourceMemory: 2, corev1.ResourceCPU: 10} {
		if _, limited := compute.Limits[name]; !limited {
			limit := compute.Requests[name].DeepCopy()
			limit.Mul(defaultRatio)
			AddTo(needs, corev1.ResourceList{"limits." + name: limit})
		}
	}
	return needs
}

// charges returns what a pod counts for, under every name that a quota may use. Its limits are taken from a pod like it.
func charges(requests corev1.ResourceList, like *corev1.Pod) corev1.ResourceList {
	one := *resource.NewQuantity(1, resource.DecimalSI)
	list := corev1.ResourceList{corev1.ResourcePods: one, "count/pods": one}
	for name, quantity := range requests {
		list[name], list["requests."+name] = quantity, quantity
	}
	for name, quantity := range resourcehelpers.PodLimits(like, resourcehelpers.PodResourcesOptions{}) {
		list["limits."+name] = quantity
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
