// Package recovery says what has become of a guest that failback restarted.
package recovery

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// Stage is how far a restart has got.
type Stage int

// The stages.
const (
	// Down means that the guest is shutting down, or that its replacement is not Ready.
	Down Stage = iota
	// Untouched means that the old guest is still Ready.
	Untouched
	// Back means that the replacement is Ready.
	Back
	// Unwanted means that its owner has been stopped, scaled down or deleted, so nothing is to come back.
	Unwanted
)

// ShuttingDown is the Why of a guest that has yet to stop.
const ShuttingDown = "the old guest is still shutting down"

// Guest is the state of affairs of one restart.
type Guest struct {
	Move  state.Move
	Stage Stage
	// Replacement is set once it is Back.
	Replacement snapshot.Instance
	// Why explains Down and Unwanted.
	Why string
	// Stuck says that the replacement cannot be created or scheduled, and Refused that it is the first.
	Stuck, Refused bool
	// Dead says that the replacement has ended and that nothing will start another, and Crashed that it has failed too.
	Dead, Crashed bool
}

func (g Guest) String() string {
	return fmt.Sprintf("%s, which failback restarted at %s, is still down: %s", g.Move.VM(), text.Time(g.Move.StartedAt), g.Why)
}

// Halt returns the warning that no more VMs will be restarted.
func (g Guest) Halt() objects.Event {
	return objects.Event{About: g.Move.Subject, Warning: true, Reason: "RestartsHalted",
		Message: g.String() + ". No other VM is restarted until it runs, it or its VMI is deleted, it is stopped, or you run `failback resume`."}
}

// StillDown returns the guests on record as down that are so now. One that was not read counts as down.
func StillDown(s *snapshot.Snapshot) (down []Guest) {
	for _, move := range s.State.Down {
		guest := Guest{Move: move, Why: s.Parts.Down.Unknown()}
		if guest.Why == "" {
			guest = Of(s, move)
		}
		if guest.Stage == Untouched && move.Phase == state.Down { // Its pod was seen to go, whatever its VMI says.
			guest.Stage, guest.Why = Down, ShuttingDown
		}
		if guest.Stage == Down {
			down = append(down, guest)
		}
	}
	for _, move := range s.State.Probation {
		if guest := Of(s, move); guest.Crashed {
			down = append(down, guest)
		}
	}
	return down
}

// Of judges a restart. The snapshot must hold the move's family.
func Of(s *snapshot.Snapshot, move state.Move) Guest {
	guest := Guest{Move: move}
	var old, ended *snapshot.Instance
	var replacements []snapshot.Instance
	others := 0
	for _, instance := range s.Instances(move.Family()) {
		switch {
		case instance.UID == move.UID:
			old = &instance
		case instance.Live() && IsNew(move, instance):
			replacements = append(replacements, instance)
		case instance.Ended && IsNew(move, instance):
			ended = &instance
		case instance.Live():
			others++
		}
	}
	owner := ownerOf(s, move.Subject)
	unready := slices.IndexFunc(replacements, func(i snapshot.Instance) bool { return !i.Ready })
	// A sibling that dies meanwhile gets a new instance too. It cannot be told from ours, so all must be there, and Ready.
	complete := others+len(replacements) >= min(len(move.SiblingKeys)+1, owner.replicas)
	oldIsStopping := old != nil && !old.Ended
	switch {
	case owner.unwanted != "":
		guest.Stage, guest.Why = Unwanted, owner.unwanted
	case unready >= 0:
		instance := replacements[unready]
		guest.Why = cmp.Or(instance.Trouble, instance.Name+" is not Ready")
		guest.Stuck, guest.Refused = instance.Trouble != "", instance.Refused
	case len(replacements) > 0 && complete:
		guest.Stage, guest.Replacement = Back, replacements[0]
	case old != nil && old.Live() && old.Ready:
		guest.Stage = Untouched
	case complete:
		guest.Stage, guest.Why = Unwanted, "its replica set has been scaled down"
	case ended != nil: // A person's stop deletes the VMI.
		guest.Why, guest.Dead = "its new guest has ended", owner.startsOnRequestOnly && !owner.rerunsOnFailure
		guest.Crashed = guest.Dead && ended.Failed
	case owner.failure != "":
		guest.Why, guest.Stuck, guest.Refused = owner.failure, true, true
	case oldIsStopping:
		guest.Why = ShuttingDown
	case owner.startsOnRequestOnly:
		guest.Stage, guest.Why = Unwanted, "it has been stopped"
	default:
		guest.Why = "nothing has replaced it"
	}
	return guest
}

// IsNew reports whether an instance of the move's owner has appeared since the move began.
func IsNew(move state.Move, instance metav1.Object) bool {
	if slices.Contains(move.SiblingKeys, "") {
		return !instance.GetCreationTimestamp().Time.Before(move.StartedAt)
	}
	return instance.GetUID() != move.UID && !slices.Contains(move.SiblingKeys, state.KeyOf(string(instance.GetUID())))
}
