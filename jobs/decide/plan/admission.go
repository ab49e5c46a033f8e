package plan

import (
	"cmp"

	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// A podCheck says what would prevent the next pod, by either method, or why that is not known.
type podCheck func(s *snapshot.Snapshot, next *candidate) (cause, unknown string)

var podChecks = []podCheck{missingNetwork, outOfRange}

func (p *planner) checkPod(next *candidate) (cause, unknown string) {
	for _, check := range podChecks {
		found, notKnown := check(p.s, next)
		cause, unknown = cmp.Or(cause, found), cmp.Or(unknown, notKnown)
	}
	return cause, unknown
}

// targetWouldBeRefused lets a migration try what is not known, since a refusal does the guest no harm.
func (p *planner) targetWouldBeRefused(next *candidate) *obstacle {
	if next.method != state.Migrate {
		return nil
	}
	cause, _ := p.checkPod(next)
	if cause == "" {
		return nil
	}
	return stays(MigrationRefused, "its target pod would never start: "+cause).until("Mend what the message names. failback then goes on by itself.")
}

func missingNetwork(s *snapshot.Snapshot, next *candidate) (cause, unknown string) {
	if next.w.VMI == nil || s.Parts.Networks.Status == snapshot.NotInstalled {
		return "", ""
	}
	spec := &next.w.VMI.Spec
	if next.method == state.Restart {
		spec = &next.w.Template().Spec
	}
	for _, name := range snapshot.NetworksOf(next.Namespace, spec) {
		if why := s.Parts.Networks.Unknown(); why != "" {
			return "", why
		}
		if s.Networks[name] == nil {
			return "there is no NetworkAttachmentDefinition " + name.String(), ""
		}
	}
	return "", ""
}

func outOfRange(s *snapshot.Snapshot, next *candidate) (cause, unknown string) {
	return launcher.OutOfRange(s, next.w.Workload, next.method), s.Parts.LimitRanges.Unknown()
}
