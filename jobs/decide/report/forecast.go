package report

import (
	"slices"
	"time"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// Forecast says what a drain would do to each VM of a node, and what else speaks against it. The snapshot must be whole.
func Forecast(s *snapshot.Snapshot, now time.Time, node string, assumeReady []string) (rows []plan.Drained, warnings []string) {
	drainer := plan.NewDrainer(s, now, assumeReady)
	rows = drainer.Drain(node)
	warnings = drainer.Risks(node, rows)
	var due []snapshot.Name
	for _, row := range TakeSurvey(s, now).Due(node) {
		due = append(due, snapshot.NameOf(row.Workload))
	}
	if len(due) > 0 {
		warnings = append(warnings, "VMs are about to go home: "+text.Some(due)+"; `failback wait --before-drain "+node+"` waits for them")
	}
	return rows, warnings
}

// IsSafe reports whether a plan's drain is sure to end with every VM migrated.
func IsSafe(p plan.Plan) bool {
	return len(p.Warnings) == 0 && !slices.ContainsFunc(p.Drain, func(vm plan.Drained) bool { return vm.Outcome != plan.Migrates })
}
