package plan

import (
	"strings"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
)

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

// These stand in a remedy for what differs from one VM or install to the next.
const (
	// thisVM names the VM to failback, and thisObject to kubectl.
	thisVM     = "{vm}"
	thisObject = "{object}"
	itsHome    = "{home}"
	// stayHere is the command that keeps it on its present node, which depends on where its home comes from.
	stayHere = "{stay}"
	// theInstall is failback's namespace.
	theInstall = "{install}"
)

const (
	alwaysRestart = "`kubectl annotate " + thisObject + " --overwrite " + names.Method + "=migrate-or-restart`"
	allowRestart  = "Allow one restart with `failback run " + thisVM + " --allow-restart`, or all with " + alwaysRestart + "."
	allowDataLoss = "Accept the loss once with `failback run " + thisVM + " --allow-data-loss`, or always with `kubectl annotate " + thisObject + " --overwrite " + names.AllowDataLoss + "=true`."
)

var remedies = map[Reason]string{
	OptedOut:           "If the VM should come home, remove the annotation and run `failback run " + thisVM + "`.",
	HomeGone:           "Give it another home with `failback rehome`.",
	NotRunning:         "Wait until it runs, or mend what the message quotes.",
	Migrating:          "Wait for the move to end.",
	MigrationStuck:     "Wait: KubeVirt ends it within some minutes, and failback then tries again.",
	PinnedByHand:       "Bring it home with `failback run " + thisVM + "`, or keep it there with `" + stayHere + "`.",
	NotStamped:         "Wait for failback to add it, or mend what the message quotes. If this lasts, run `failback check`.",
	NeedsRestart:       allowRestart,
	WouldNotReturn:     "Mend what the message names, or restart it yourself.",
	WouldLoseData:      "Mend what the message names, or restart it yourself.",
	EvictionRefused:    "Mend what the message quotes. failback tries again by itself, and `failback run " + thisVM + "` at once.",
	Busy:               "Wait. If this lasts, mend what the message names.",
	RestartsHalted:     "Get the VM that is down running, or stop it, or delete it or its failed VMI. `failback resume` goes on without it.",
	MigrationRefused:   "Mend what the message quotes. failback tries again by itself, and `failback run " + thisVM + "` at once.",
	CannotEvacuate:     "Free room on another node, or mend what the message names. Then evacuate again.",
	JobFailing:         "Mend what the message names, then run `failback run`.",
	HomeNotReady:       "Wait, or mend what the message names.",
	HomeUnsuitable:     "Remove the obstacle, or keep the VM where it is with `" + stayHere + "`.",
	NoRoomAtHome:       "Free room at home, or keep the VM where it is with `" + stayHere + "`.",
	MightLandElsewhere: "Mend what the message names. For weights that are too close, `failback set-home " + thisVM + " --nodes " + itsHome + "` spreads them.",
	PendingChanges:     "Undo the edit, or apply it with `failback run " + thisVM + " --allow-restart`.",
	BetterHomeExpected: "Wait, or shorten betterHomeWait.",
	VolumeNotHealthy:   "Wait for Longhorn to rebuild. If the volume can never be healthy, set allowDegradedVolumes.",
	CoolingDown:        "Wait, or run `failback run " + thisVM + " --ignore-cooldown`.",
	OutsideWindow:      "Wait, or run `failback run " + thisVM + " --ignore-window`.",
	NoReturnOwed:       "Run `failback run " + thisVM + "`.",
	Stopped:            "Mend what `failback check` names.",
	Paused:             "Run `failback resume`.",
	ReportOnly:         "Run `kubectl -n " + theInstall + " patch configmap " + names.Config + ` -p '{"data":{"mode":"active"}}'` + "`.",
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

// Remedy says what an operator can do about the reason, for any VM of the install in the given namespace.
func (r Reason) Remedy(install string) string {
	return strings.ReplaceAll(remedies[r], theInstall, install)
}

// Final reports whether the reason ends the trying. Any other keeps a return pending, for up to retryFor.
func (r Reason) Final() bool { return r == OptedOut || r == PinnedByHand }

// ReviveOrFence is the remedy for whatever a dead node holds.
func ReviveOrFence(node string) string {
	return "Bring node " + node + " back. Or make sure that it is off, and fence it: `" + objects.FenceCommand(node) + "`."
}
