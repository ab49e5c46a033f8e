package plan

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/state"
)

// The two questions about any VM and any node. A plan adds its gates and its caution to them, and a forecast asks them alone.

// schedulerRefuses says why the scheduler would not put the VM's next pod on the node, room aside, or returns "".
func (p *planner) schedulerRefuses(next *candidate, n *fit.Node) string {
	if next.method == state.Migrate {
		return cmp.Or(p.cluster.Filter(&next.Pod, n, nil), p.repelledByItsSource(next, n))
	}
	why := p.cluster.Filter(&next.Pod, n, next.w.Pod)
	if next.w.VM == nil && why == "" { // A new replica appears while the old one is still terminating.
		why = p.cluster.AntiAffinity(next.Pod.Pod, n, nil)
	}
	return why
}

// repelledByItsSource is the rule by which KubeVirt keeps a migration's target off its source.
func (p *planner) repelledByItsSource(next *candidate, n *fit.Node) string {
	source, hostname := p.cluster.NodeOf(next.Replaces), n.Labels[corev1.LabelHostname]
	if source == nil || hostname == "" || source.Labels[corev1.LabelHostname] != hostname {
		return ""
	}
	return "it has the same label " + corev1.LabelHostname + " as " + source.Name + ", so no VM can migrate between them"
}

// wouldNotRun names what the scheduler overlooks, and would keep the guest from running on the node, or returns "".
func (p *planner) wouldNotRun(next *candidate, n *fit.Node) string {
	if next.method == state.Migrate {
		return cmp.Or(p.cluster.MissingDriver(&next.Pod, n), p.cluster.TiedElsewhere(&next.Pod, n))
	}
	return cmp.Or(p.cluster.MissingDriver(&next.Pod, n), next.ClockProblem(n.Node))
}
