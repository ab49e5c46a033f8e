package launcher

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// OutOfRange says why a LimitRange would have the API server refuse a workload's next pod, or returns "".
func OutOfRange(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) string {
	var ranges []*corev1.LimitRange
	for name, limits := range s.LimitRanges {
		if name.Namespace == w.Namespace {
			ranges = append(ranges, limits)
		}
	}
	if len(ranges) == 0 {
		return ""
	}
	slices.SortFunc(ranges, func(a, b *corev1.LimitRange) int { return strings.Compare(a.Name, b.Name) })
	pod := submitted(s, w, method)
	containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) // They share their maps with the pod.
	for _, limits := range ranges {
		for _, c := range containers {
			if why := applyDefaults(limits, c.Resources); why != "" {
				return fmt.Sprintf("LimitRange %s would give container %s %s", limits.Name, c.Name, why)
			}
		}
	}
	options := resourcehelpers.PodResourcesOptions{ExcludeOverhead: true}
	total := corev1.ResourceRequirements{Requests: resourcehelpers.PodRequests(pod, options), Limits: resourcehelpers.PodLimits(pod, options)}
	judged := map[corev1.LimitType][]corev1.Container{corev1.LimitTypeContainer: containers, corev1.LimitTypePod: {{Name: "the pod", Resources: total}}}
	for _, limits := range ranges {
		for _, item := range limits.Spec.Limits {
			for _, c := range judged[item.Type] {
				if rule := brokenRule(item, c.Resources); rule != "" {
					return fmt.Sprintf("%s would break a rule of LimitRange %s: %s for each %s", c.Name, limits.Name, rule, item.Type)
				}
			}
		}
	}
	return ""
}

// applyDefaults fills in what a container leaves out, and says so if that puts a request above its limit.
func applyDefaults(limits *corev1.LimitRange, c corev1.ResourceRequirements) string {
	for _, item := range limits.Spec.Limits {
		if item.Type == corev1.LimitTypeContainer {
			fill(c.Limits, item.Default, item.Max)
			fill(c.Requests, item.DefaultRequest, item.Default, item.Max, item.Min)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Limits)) {
		if request, limit := c.Requests[name], c.Limits[name]; request.Cmp(limit) > 0 {
			return fmt.Sprintf("a %s limit of %s, below its request of %s", name, &limit, &request)
		}
	}
	return ""
}

func brokenRule(item corev1.LimitRangeItem, c corev1.ResourceRequirements) string {
	for _, name := range slices.Sorted(maps.Keys(item.Min)) {
		least := item.Min[name]
		limit, limited := c.Limits[name]
		if least.Cmp(c.Requests[name]) > 0 || limited && least.Cmp(limit) > 0 {
			return fmt.Sprintf("at least %s of %s", &least, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(item.Max)) {
		most := item.Max[name]
		if limit, limited := c.Limits[name]; !limited || most.Cmp(limit) < 0 || most.Cmp(c.Requests[name]) < 0 {
			return fmt.Sprintf("a %s limit of at most %s", name, &most)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(item.MaxLimitRequestRatio)) {
		ratio, request, limit := item.MaxLimitRequestRatio[name], c.Requests[name], c.Limits[name]
		if request.IsZero() || limit.IsZero() || float64(limit.MilliValue())*1000 > float64(ratio.MilliValue())*float64(request.MilliValue()) {
			return fmt.Sprintf("a %s limit of at most %s times the request", name, &ratio)
		}
	}
	return ""
}

// submitted returns the next pod's containers as admission would first see them.
func submitted(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) *corev1.Pod {
	pod := w.Pod.DeepCopy()
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i, c := range containers {
			stated := withoutDefaults(w.Pod, c)
			if w.VMI == nil {
				stated = cmp.Or(inTemplate(&w.ReplicaSet.Spec.Template.Spec, c.Name), stated)
			}
			containers[i].Resources = completed(*stated)
		}
	}
	if w.VMI != nil && len(pod.Spec.Containers) > 0 {
		spec := &w.VMI.Spec
		if method == state.Restart {
			spec = restartedSpec(s, w)
		}
		resize(s, w, spec, pod.Spec.Containers[0].Resources)
	}
	return pod
}

// withoutDefaults takes back what LimitRanges gave a running container. They may have changed since.
func withoutDefaults(pod *corev1.Pod, c corev1.Container) *corev1.ResourceRequirements {
	// It reads "LimitRanger plugin set: cpu, memory request for container a; cpu limit for init container b".
	for entry := range strings.SplitSeq(strings.TrimPrefix(pod.Annotations[snapshot.LimitRanger], "LimitRanger plugin set: "), "; ") {
		if !strings.HasSuffix(entry, " container "+c.Name) {
			continue
		}
		for marker, list := range map[string]corev1.ResourceList{" request for ": c.Resources.Requests, " limit for ": c.Resources.Limits} {
			if given, _, found := strings.Cut(entry, marker); found {
				maps.DeleteFunc(list, func(name corev1.ResourceName, _ resource.Quantity) bool {
					return slices.Contains(strings.Split(given, ", "), string(name))
				})
			}
		}
	}
	return &c.Resources
}

func inTemplate(template *corev1.PodSpec, container string) *corev1.ResourceRequirements {
	for _, c := range slices.Concat(template.Containers, template.InitContainers) {
		if c.Name == container {
			return &c.Resources
		}
	}
	return nil
}

// completed returns a copy in which a limit stands for a request that is left out.
func completed(stated corev1.ResourceRequirements) corev1.ResourceRequirements {
	c := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	fill(c.Requests, stated.Requests, stated.Limits)
	fill(c.Limits, stated.Limits)
	return c
}

// resize gives the guest's own container the requests and limits that the next spec would.
func resize(s *snapshot.Snapshot, w *snapshot.Workload, spec *virtv1.VirtualMachineInstanceSpec, compute corev1.ResourceRequirements) {
	next, before, after := &spec.Domain, fit.RequestsOf(w.Pod), requests(s, w, spec)
	guest := demand(next, developerConfiguration(s))
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		request := max(milli(guest, name), milli(compute.Requests, name)+milli(after, name)-milli(before, name))
		overhead := request - milli(guest, name)
		oldLimit, oldStated, stated := milli(compute.Limits, name), milli(w.VMI.Spec.Domain.Resources.Limits, name), milli(next.Resources.Limits, name)
		var limit int64
		switch {
		case stated > 0 && oldStated > 0:
			limit = stated + max(overhead, oldLimit-oldStated)
		case stated > 0:
			limit = stated + overhead
		case oldLimit > 0 && oldStated == 0: // KubeVirt chose it, and it follows the request.
			limit = max(request, oldLimit+request-milli(compute.Requests, name))
		case quotaCounts(s, w.Namespace, "limits."+name): // KubeVirt would choose one.
			limit = map[corev1.ResourceName]int64{corev1.ResourceCPU: vCPUs(next) * 1000, corev1.ResourceMemory: 2 * request}[name]
		}
		compute.Requests[name] = *resource.NewMilliQuantity(request, resource.BinarySI)
		delete(compute.Limits, name)
		if limit > 0 {
			compute.Limits[name] = *resource.NewMilliQuantity(max(limit, request), resource.BinarySI)
		}
	}
}

func quotaCounts(s *snapshot.Snapshot, namespace string, counted corev1.ResourceName) bool {
	for name, quota := range s.Quotas {
		if _, counts := quota.Spec.Hard[counted]; counts && name.Namespace == namespace {
			return true
		}
	}
	return false
}

func milli(list corev1.ResourceList, name corev1.ResourceName) int64 {
	return list.Name(name, resource.BinarySI).MilliValue()
}

// fill gives a list what it lacks, from the first of the others that has it.
func fill(list corev1.ResourceList, others ...corev1.ResourceList) {
	for _, other := range others {
		for name, quantity := range other {
			if _, has := list[name]; !has {
				list[name] = quantity
			}
		}
	}
}
