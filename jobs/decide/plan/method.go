package plan

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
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

// candidate chooses how a workload would move. One that can migrate does.
func (p *planner) candidate(w *home.Workload) (*candidate, *obstacle) {
	switch unknown := p.s.Parts.MigrationCRD.Unknown(); {
	case !canMigrate(w):
		if why := p.needsRestart(w); why != nil {
			return nil, why
		}
		return p.restart(w)
	case p.s.CannotAim:
		return nil, &obstacle{NeedsRestart, "this KubeVirt cannot aim a migration at a node (it has no addedNodeSelector); upgrade KubeVirt to v1.6 or later"}
	case unknown != "":
		return nil, &obstacle{HomeNotReady, "could not find out whether KubeVirt can aim a migration: " + unknown}
	}
	return &candidate{Next: launcher.Predict(p.s, w.Workload, state.Migrate), w: w, method: state.Migrate}, nil
}

// longestMigratingName is the longest name that fits the label by which KubeVirt finds a VMI's migrations.
const longestMigratingName = validation.LabelValueMaxLength

func canMigrate(w *home.Workload) bool {
	return w.VMI != nil && w.VMI.IsMigratable() && len(w.Name) <= longestMigratingName
}

// restart returns the candidate for a restart that has consent, unless the guest might not come back as it is.
func (p *planner) restart(w *home.Workload) (*candidate, *obstacle) {
	byRequest := w.VM != nil && p.consents(w) && (p.needsRequest(w) || unevictable(w))
	if why := wouldNotReturn(w, byRequest); why != nil {
		return nil, why
	}
	next := &candidate{Next: launcher.Predict(p.s, w.Workload, state.Restart), w: w, method: state.Restart, byRequest: byRequest}
	refused := p.podWouldBeRefused(next)
	if refused != nil { // The halt probably has the same cause, and unlike this reason it keeps the return pending until that is mended.
		refused = cmp.Or(p.restartsHalted(), refused)
	}
	return next, cmp.Or(p.wouldLoseData(w), p.pendingChanges(w), refused, p.evictionRefused(next), p.notReady(w), p.restartsHalted())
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

// annotatedMethod returns the workload's own method, or "", and where it is. Where annotations differ, the more careful wins.
func annotatedMethod(w *home.Workload) (method config.Method, where string) {
	for _, source := range annotationSources(w) {
		if own, err := config.ParseMethodAnnotation(source.Annotations[names.Method]); err == nil && method != config.Migrate {
			method, where = own, ", annotated on "+source.name+","
		}
	}
	return method, where
}

// OwnConsent reports whether a restart is allowed for this very workload, and not only by the setting.
func OwnConsent(w *home.Workload) bool {
	own, _ := annotatedMethod(w)
	return own == config.MigrateOrRestart
}

func (p *planner) needsRestart(w *home.Workload) *obstacle {
	fallback, cause := config.MigrateOrRestart, "a plain pod cannot migrate" // includePods is consent for plain pods.
	if w.VMI != nil {
		fallback, cause = p.s.Settings.Method, "it cannot migrate"
		if c := objects.VMICondition(w.VMI, virtv1.VirtualMachineInstanceIsMigratable); c.Status == corev1.ConditionTrue {
			cause += fmt.Sprintf(" (its name has over %d characters)", longestMigratingName)
		} else if c.Reason != "" {
			cause += " (" + c.Reason + ")"
		}
	}
	own, where := annotatedMethod(w)
	if p.consents(w) || cmp.Or(own, fallback) == config.MigrateOrRestart {
		return nil
	}
	message := cause + ", and method migrate" + where + " allows no restart"
	if disk := localData(w); disk != "" { // The remedy is consent to that too.
		message += ", which would lose what was written to " + disk
	}
	return &obstacle{NeedsRestart, message}
}
