package plan

import "vmfailback.io/failback/jobs/model/names"

// Reason says why a VM that is away from home does not move. docs/reasons.md describes each.
type Reason string

// The reasons for a skip. The first that applies is given.
const (
	HomeGone           Reason = "HomeGone"
	OptedOut           Reason = "OptedOut"
	NotRunning         Reason = "NotRunning"
	Migrating          Reason = "Migrating"
	MigrationStuck     Reason = "MigrationStuck"
	PinnedByHand       Reason = "PinnedByHand"
	NotStamped         Reason = "NotStamped"
	NeedsRestart       Reason = "NeedsRestart"
	WouldNotReturn     Reason = "WouldNotReturn"
	WouldLoseData      Reason = "WouldLoseData"
	PendingChanges     Reason = "PendingChanges"
	EvictionRefused    Reason = "EvictionRefused"
	Busy               Reason = "Busy"
	RestartsHalted     Reason = "RestartsHalted"
	HomeNotReady       Reason = "HomeNotReady"
	HomeUnsuitable     Reason = "HomeUnsuitable"
	NoRoomAtHome       Reason = "NoRoomAtHome"
	MightLandElsewhere Reason = "MightLandElsewhere"
	BetterHomeExpected Reason = "BetterHomeExpected"
	VolumeNotHealthy   Reason = "VolumeNotHealthy"
	CoolingDown        Reason = "CoolingDown"
	OutsideWindow      Reason = "OutsideWindow"
	MigrationRefused   Reason = "MigrationRefused"
	// CannotEvacuate is given only by an evacuation.
	CannotEvacuate Reason = "CannotEvacuate"
)

// The reasons that a survey gives for a VM that could move.
const (
	NoReturnOwed Reason = "NoReturnOwed"
	Stopped      Reason = "Stopped"
	Paused       Reason = "Paused"
	ReportOnly   Reason = "ReportOnly"
	JobFailing   Reason = "JobFailing"
	Queued       Reason = "Queued"
)

// thisVM stands in a remedy for the arguments that name its VM.
const thisVM = "VM -n NAMESPACE"

const (
	allowRestart  = "Allow one restart with `failback run " + thisVM + " --allow-restart`, or all with the annotation " + names.Method + ": migrate-or-restart."
	allowDataLoss = "Accept the loss once with `failback run " + thisVM + " --allow-data-loss`, or always with the annotation " + names.AllowDataLoss + `: "true".`
)

var remedies = map[Reason]string{
	OptedOut:           "If the VM should come home, remove the annotation and run `failback run " + thisVM + "`.",
	HomeGone:           "Give it another home with `failback rehome`.",
	NotRunning:         "Wait until it runs, or mend what the message quotes. If its node is down, fence that node: failback does not.",
	Migrating:          "Wait for the move to end.",
	MigrationStuck:     "Wait: KubeVirt ends it within some minutes, and failback then tries again.",
	PinnedByHand:       "Bring it home with `failback run " + thisVM + "`, or keep it there with `failback forget " + thisVM + "` or `failback set-home " + thisVM + " --here`.",
	NotStamped:         "Wait for failback to add it, or mend what the message quotes. If this lasts, run `failback check`.",
	NeedsRestart:       allowRestart,
	WouldNotReturn:     "Mend what the message names, or restart it yourself.",
	WouldLoseData:      "Mend what the message names, or restart it yourself.",
	EvictionRefused:    "For evictionStrategy LiveMigrate, annotate the VM vmfailback.io/method: migrate-or-restart. Otherwise change the strategy, loosen the disruption budget, or mend what the message quotes.",
	Busy:               "Wait. If this lasts, mend what the message names.",
	RestartsHalted:     "Get the VM that is down running, or stop it, or delete it or its failed VMI. `failback resume` goes on without it.",
	MigrationRefused:   "Mend what the message quotes. failback tries again by itself, and `failback run` at once.",
	CannotEvacuate:     "Free room on another node, or mend what the message names. Then evacuate again.",
	JobFailing:         "Mend what the message names, then run `failback run`.",
	HomeNotReady:       "Wait, or mend what the message names.",
	HomeUnsuitable:     "Remove the obstacle, or choose another home with `failback rehome` or `failback set-home`.",
	NoRoomAtHome:       "Free room at home, or choose another home with `failback rehome` or `failback set-home`.",
	MightLandElsewhere: "Mend what the message names. `failback set-home` gives every other node at most half of home's weight.",
	PendingChanges:     "Undo the edit, or apply it with `failback run " + thisVM + " --allow-restart`.",
	BetterHomeExpected: "Wait, or shorten betterHomeWait.",
	VolumeNotHealthy:   "Wait for Longhorn to rebuild. If the volume can never be healthy, set allowDegradedVolumes.",
	CoolingDown:        "Wait, or run `failback run " + thisVM + " --ignore-cooldown`.",
	OutsideWindow:      "Wait, or run `failback run " + thisVM + " --ignore-window`.",
	NoReturnOwed:       "Run `failback run`.",
	Stopped:            "Mend what `failback check` names.",
	Paused:             "Run `failback resume`.",
	ReportOnly:         "Set mode to active.",
	Queued:             "Wait: a run will move it.",
}

// Reasons returns every reason, in order.
func Reasons() []Reason {
	return []Reason{
		HomeGone, OptedOut, NotRunning, Migrating, MigrationStuck, PinnedByHand, NotStamped, NeedsRestart, WouldNotReturn, WouldLoseData, PendingChanges,
		EvictionRefused, Busy, RestartsHalted, HomeNotReady, HomeUnsuitable, NoRoomAtHome, MightLandElsewhere, BetterHomeExpected,
		VolumeNotHealthy, CoolingDown, OutsideWindow, MigrationRefused, CannotEvacuate, NoReturnOwed, Stopped, Paused, ReportOnly, JobFailing, Queued,
	}
}

// Remedy says what an operator can do about the reason.
func (r Reason) Remedy() string { return remedies[r] }

// Final reports whether the reason ends the trying. Any other keeps a return pending, for up to retryFor.
func (r Reason) Final() bool { return r == OptedOut || r == PinnedByHand }
