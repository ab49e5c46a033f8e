package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
)

// systemCritical is the pod priority from which the descheduler refuses to evict an unstamped pod.
const systemCritical = 2_000_000_000

func (p *planner) evictionStrategy(w *home.Workload) virtv1.EvictionStrategy {
	strategy := w.VMI.Spec.EvictionStrategy
	if strategy == nil && p.s.KubeVirt != nil {
		strategy = p.s.KubeVirt.Spec.Configuration.EvictionStrategy
	}
	return ptr.Deref(strategy, virtv1.EvictionStrategyNone)
}

func (p *planner) evictionRefused(next *candidate) *obstacle {
	w := next.w
	if cause := p.strategyForbids(next); cause != "" {
		why := stays(EvictionRefused, "it needs a restart, and "+cause)
		if requestWouldDo := w.VM != nil && p.evictionStrategy(w) == virtv1.EvictionStrategyLiveMigrate; requestWouldDo {
			return why.until(allowRestart)
		}
		return why.until("Change that, or restart it yourself.")
	}
	if cause := p.budgetForbids(w.Pod, next.byRequest, nil); cause != "" {
		return stays(EvictionRefused, "it needs a restart, and "+cause).until("Wait, or loosen the disruption budget.")
	}
	return nil
}

func (p *planner) strategyForbids(next *candidate) string {
	w := next.w
	if w.VMI == nil && priority(w) >= systemCritical {
		return "it is a system-critical pod"
	}
	if w.VMI == nil || next.byRequest {
		return ""
	}
	strategy := p.evictionStrategy(w)
	if strategy == virtv1.EvictionStrategyNone || strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && !w.VMI.IsMigratable() {
		return ""
	}
	return fmt.Sprintf("evictionStrategy %s forbids one", strategy)
}

// budgetForbids applies the disruption budgets, which KubeVirt does not consult for a restart by request.
// lost holds pods that have yet to go, and will not be replaced.
func (p *planner) budgetForbids(pod *corev1.Pod, byRequest bool, lost []*corev1.Pod) string {
	var covering, spent []string
	for _, budget := range p.budgets[pod.Namespace] {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		covering = append(covering, budget.Name)
		var gone int32
		for _, move := range p.s.State.InFlight { // A budget learns of a restart by request only once the pod goes.
			if move.ByRequest && move.Namespace == pod.Namespace && selector.Matches(move.Labels) {
				gone++
			}
		}
		for _, other := range lost {
			if other.Namespace == pod.Namespace && selector.Matches(labels.Set(other.Labels)) && !knownUnready(other) {
				gone++
			}
		}
		if !admits(budget, pod, gone) {
			spent = append(spent, budget.Name)
		}
	}
	slices.Sort(covering)
	switch {
	case len(covering) > 1 && !byRequest:
		return "Kubernetes evicts no pod that several disruption budgets cover: " + strings.Join(covering, ", ")
	case len(spent) > 0:
		return "disruption budget " + slices.Min(spent) + " allows no disruption now"
	}
	return ""
}

func knownUnready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status != corev1.ConditionTrue })
}

// admits is the API server's rule. A pod that is not Ready costs a budget nothing, and passes one that is met.
func admits(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, gone int32) bool {
	status := budget.Status
	isMet := status.DesiredHealthy > 0 && status.CurrentHealthy-gone >= status.DesiredHealthy
	if knownUnready(pod) && (isMet || ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow) {
		return true
	}
	return status.DisruptionsAllowed > gone && status.ObservedGeneration >= budget.Generation
}
