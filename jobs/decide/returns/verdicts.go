package returns

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// decision is what a survey calls for.
type decision struct {
	// start is the trigger of the Job to start, or "".
	start state.Trigger
	// wantsStamps says that a VM waits for its stamp, or that stock strategies are about to look for it.
	wantsStamps bool
	// serves lists the returns that an operator's own policy is run for.
	serves   []string
	verdicts map[string]verdict
}

type verdict struct {
	report.Preflight
	// ends says that the return is no longer pending, and expired that this is only because retryFor ran out.
	ends, expired bool
	policyRan     bool
}

// decide judges the pending returns of the given nodes. The Job, if there is one, has finished.
func decide(s *snapshot.Snapshot, survey *report.Survey, nodes sets.Set[string]) decision {
	d := decision{verdicts: map[string]verdict{}}
	active := acting(s) && s.Settings.Mode == config.Active
	ownPolicy := active && s.Settings.Policy != nil
	// With fewer than two nodes the descheduler does nothing, and says that it succeeded.
	canRun := s.ReadyNodes() >= 2
	for _, name := range sets.List(nodes) {
		v := verdict{Preflight: survey.Preflight(name)}
		if ownPolicy {
			v.judgeOwnPolicy(s, name, canRun)
		}
		if ownPolicy && v.Verdict == report.Proceed {
			d.serves = append(d.serves, name)
		}
		busy := active && v.Verdict == report.Proceed || s.State.MovingTo(name)
		v.expired = v.Verdict != report.NothingToDo && !busy && s.State.Nodes[name].Pending.Spent >= s.Settings.RetryFor
		v.ends = v.Verdict == report.NothingToDo || v.expired
		d.verdicts[name] = v
	}
	policyIsDue := ownPolicy && (len(d.serves) > 0 || periodic(s))
	movesAreDue := active && !ownPolicy && len(survey.Triggered.Moves) > 0
	switch {
	case !canRun, s.TakenAt.Before(s.State.JobFailures.RetryAt()):
	case policyIsDue, movesAreDue:
		d.start = state.TriggerReturn
	case len(s.State.InFlight) > 0:
		d.start = state.TriggerFollowUp
	}
	d.wantsStamps = policyIsDue || slices.ContainsFunc(survey.Triggered.Skips, func(skip plan.Skip) bool { return skip.Reason == plan.NotStamped })
	return d
}

// judgeOwnPolicy has an operator's policy run to its end once. If it includes KubevirtFailback, the
// return then stays pending as any other does. Runs are a cooldown apart, since stock strategies evict on each.
func (v *verdict) judgeOwnPolicy(s *snapshot.Snapshot, node string, canRun bool) {
	pending := s.State.Nodes[node].Pending
	tried := s.Job.Serves(node, pending)
	resting := tried && s.TakenAt.Before(s.Job.CreationTimestamp.Add(s.Settings.Backoff.Base))
	v.policyRan = pending.PolicyRan || tried && objects.JobSucceeded(s.Job.Job)
	switch {
	case v.policyRan && !s.Settings.Policy.FailsBack:
		v.Verdict = report.NothingToDo
	case v.policyRan && v.Verdict != report.Proceed:
	case v.Gate.Open && canRun && !resting:
		v.Verdict = report.Proceed
	default:
		v.Verdict = report.Wait
	}
}
