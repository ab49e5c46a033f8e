package plan

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// candidate is a workload that may move, with a way to move it and the pod that this would make.
type candidate struct {
	*launcher.Next
	w      *home.Workload
	method state.Method
	// byRequest says that a restart goes through KubeVirt's restart subresource, not an eviction.
	byRequest bool
}

func (p *planner) predicted(w *home.Workload, method state.Method) *candidate {
	return &candidate{Next: launcher.Predict(p.s, w.Workload, method), w: w, method: method}
}

// candidate chooses how a workload would move. One that can migrate does.
func (p *planner) candidate(w *home.Workload) (*candidate, *obstacle) {
	switch unknown := p.s.Parts.MigrationCRD.Unknown(); {
	case !canMigrate(w):
		if why := cmp.Or(p.restartedOffAWellHome(w), p.lacksConsent(w, whyItCannotMigrate(w))); why != nil {
			return nil, why
		}
		return p.restart(w)
	case p.s.CannotAim:
		return nil, stays(NeedsRestart, "this KubeVirt cannot aim a migration at a node (it has no addedNodeSelector); upgrade KubeVirt to v1.6 or later").until("Upgrade KubeVirt.")
	case unknown != "":
		return nil, stays(HomeNotReady, "could not find out whether KubeVirt can aim a migration: "+unknown)
	}
	return p.predicted(w, state.Migrate), p.secondLauncher(w)
}

// longestMigratingName is the longest name that fits the label by which KubeVirt finds a VMI's migrations.
const longestMigratingName = validation.LabelValueMaxLength

func canMigrate(w *home.Workload) bool {
	return w.VMI != nil && w.VMI.IsMigratable() && len(w.Name) <= longestMigratingName
}

// restart returns the candidate for a restart that has consent, unless the guest might not come back as it is.
func (p *planner) restart(w *home.Workload) (*candidate, *obstacle) {
	return p.restartBy(w, w.VM != nil && p.consents(w) && (p.needsRequest(w) || unevictable(w)))
}

func (p *planner) restartBy(w *home.Workload, byRequest bool) (*candidate, *obstacle) {
	if why := wouldNotReturn(w, byRequest); why != nil {
		return nil, why
	}
	next := p.predicted(w, state.Restart)
	next.byRequest = byRequest
	refused := p.podWouldBeRefused(next)
	if refused != nil { // The halt probably has the same cause, and says more.
		refused = cmp.Or(p.restartsHalted(), refused)
	}
	return next, cmp.Or(p.wouldLoseState(w), otherDisks(w), p.wouldLoseDisks(w), p.pendingChanges(w), refused, p.evictionRefused(next), p.notReady(w), p.restartsHalted())
}

// needsRequest reports whether an eviction would not restart the VM, but KubeVirt's restart subresource would.
func (p *planner) needsRequest(w *home.Workload) bool {
	strategy, _ := w.VM.RunStrategy() // wouldNotReturn names an invalid one.
	switch p.evictionStrategy(w) {
	case virtv1.EvictionStrategyExternal:
		return false
	case virtv1.EvictionStrategyLiveMigrate:
		return true
	case virtv1.EvictionStrategyLiveMigrateIfPossible:
		return w.VMI.IsMigratable() || strategy != virtv1.RunStrategyAlways
	default:
		return strategy != virtv1.RunStrategyAlways
	}
}

func whyItCannotMigrate(w *home.Workload) string {
	if w.VMI == nil {
		return "a plain pod cannot migrate"
	}
	switch c := objects.VMICondition(w.VMI, virtv1.VirtualMachineInstanceIsMigratable); {
	case c.Status == corev1.ConditionTrue:
		return fmt.Sprintf("it cannot migrate (its name has over %d characters)", longestMigratingName)
	case c.Reason != "":
		return "it cannot migrate (" + c.Reason + ")"
	}
	return "it cannot migrate"
}
