package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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
	if cause := cmp.Or(p.strategyForbids(next), p.budgetForbids(next)); cause != "" {
		return stays(EvictionRefused, "it needs a restart, and "+cause)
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
func (p *planner) budgetForbids(next *candidate) string {
	var covering, spent []string
	for _, budget := range p.budgets[next.w.Namespace] {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil || !selector.Matches(labels.Set(next.w.Pod.Labels)) {
			continue
		}
		covering = append(covering, budget.Name)
		allowed := budget.Status.DisruptionsAllowed
		for _, move := range p.s.State.InFlight { // A budget learns of a restart by request only once the pod goes.
			if move.ByRequest && move.Namespace == next.w.Namespace && selector.Matches(move.Labels) {
				allowed--
			}
		}
		if allowed <= 0 || budget.Status.ObservedGeneration < budget.Generation {
			spent = append(spent, budget.Name)
		}
	}
	slices.Sort(covering)
	switch {
	case len(covering) > 1 && !next.byRequest:
		return "Kubernetes evicts no pod that several disruption budgets cover: " + strings.Join(covering, ", ")
	case len(spent) > 0:
		return "disruption budget " + slices.Min(spent) + " allows no disruption now"
	}
	return ""
}
