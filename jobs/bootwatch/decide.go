package bootwatch

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
)

// decision is what a survey calls for.
type decision struct {
	// start is the trigger of the Job to start, or "".
	start state.Trigger
	lead  trigger.Lead
	// unstamped says that a VM waits for a backfill, after which it may have a better claim than a lead.
	unstamped bool
	// serves lists the returns that an operator's own policy is run for.
	serves   []string
	verdicts map[string]verdict
}

type verdict struct {
	plan.Preflight
	// ends says that the return is no longer owed, and expired that this is only because retryFor ran out.
	ends, expired bool
	policyRan     bool
}

// decide is the read-only pre-flight of the given owed nodes. The Job, if there is one, has finished.
func decide(s *snapshot.Snapshot, survey *plan.Survey, nodes sets.Set[string], job *batchv1.Job) decision {
	d := decision{verdicts: map[string]verdict{}}
	d.unstamped = slices.ContainsFunc(survey.Due.Skips, func(skip plan.Skip) bool { return skip.Reason == plan.NotStamped })
	active := acting(s) && s.Settings.Mode == config.Active
	ownPolicy := active && s.Settings.Policy != nil
	// With fewer nodes the descheduler does nothing, and says that it succeeded.
	canRun := s.ReadyNodes() >= 2
	for _, name := range sets.List(nodes) {
		owed, v := s.State.Nodes[name].Owed, verdict{Preflight: survey.Preflight(name)}
		if ownPolicy {
			if v.judgeOwnPolicy(s, name, job, canRun); v.Verdict == plan.Proceed {
				d.serves = append(d.serves, name)
			}
		}
		busy := active && v.Verdict == plan.Proceed || s.State.Expects(name)
		v.expired = v.Verdict != plan.NothingToDo && !busy && owed.Spent >= s.Settings.RetryFor
		v.ends = v.Verdict == plan.NothingToDo || v.expired
		d.verdicts[name] = v
	}
	switch {
	case !canRun:
	case ownPolicy && (len(d.serves) > 0 || periodic(s)), active && !ownPolicy && len(survey.Due.Moves) > 0:
		d.start = state.Return
		if moves := survey.Due.Moves; len(moves) > 0 && moves[0].CanLead() && !s.FarReaching && !d.unstamped {
			d.lead = trigger.Lead{VMI: snapshot.NameOf(moves[0].Workload), PlannedAt: s.TakenAt}
		}
	case len(s.State.InFlight) > 0:
		d.start = state.FollowUp
	}
	return d
}

// judgeOwnPolicy has an operator's policy run to its end once. If it includes KubevirtFailback, the
// return then stays owed as any other does. Runs are a cooldown apart, since stock strategies evict on each.
func (v *verdict) judgeOwnPolicy(s *snapshot.Snapshot, node string, job *batchv1.Job, canRun bool) {
	owed := s.State.Nodes[node].Owed
	tried := trigger.Serves(job, node, owed)
	resting := tried && s.TakenAt.Before(job.CreationTimestamp.Add(s.Settings.Backoff.Base))
	switch v.policyRan = owed.PolicyRan || tried && kube.JobSucceeded(job); {
	case v.policyRan && !s.Settings.Policy.FailsBack:
		v.Verdict = plan.NothingToDo
	case v.policyRan && v.Verdict != plan.Proceed:
	case v.Gate.Open && canRun && !resting:
		v.Verdict = plan.Proceed
	default:
		v.Verdict = plan.Wait
	}
}
