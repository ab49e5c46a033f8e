package state

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Method is how one move is made.
type Method string

// The methods of a move.
const (
	Migrate Method = "migrate"
	Restart Method = "restart"
)

// Purpose is what a move is for.
type Purpose string

// The purposes.
const (
	ForHome Purpose = "home"
	// ForRoom is a detour to a third node, which lets another VM go home.
	ForRoom       Purpose = "room"
	ForEvacuation Purpose = "evacuation"
	// ForPolicy is an eviction that a stock strategy wants. It has no target: the scheduler picks one.
	ForPolicy Purpose = "policy"
)

// Trip says who goes where, and how.
type Trip struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	From      string `json:"from"`
	To        string `json:"to"`
	Method    Method `json:"method"`
}

// Move is a trip under way. It is stored before anything is done, and holds all that another
// run needs to see it to its end.
type Move struct {
	Trip
	Footprint
	Purpose Purpose `json:"purpose"`
	// ID is also the name of the migration, if there is one.
	ID  string `json:"id"`
	Key Key    `json:"key"`
	// Kind is VirtualMachineInstance or Pod, and UID and Created are that object's.
	Kind    string    `json:"kind"`
	UID     types.UID `json:"uid"`
	Created time.Time `json:"created,omitzero"`
	Pod     string    `json:"pod"`
	// Subject is the object that events are about: the owner, if there is one.
	Subject corev1.ObjectReference `json:"subject"`
	// Selector finds the replicas of the owner, if it has replicas.
	Selector string `json:"selector,omitempty"`
	// Weight is the target's. A restart that lands on a node of this weight or more is home.
	Weight    int64     `json:"weight"`
	BootID    string    `json:"bootID"`
	StartedAt time.Time `json:"startedAt"`
	// SiblingKeys holds digests of the UIDs of the owner's other replicas before a restart. An empty one is not known.
	SiblingKeys []Key `json:"siblingKeys,omitempty"`
	// Pool is the pool that a restarted VM belongs to.
	Pool  types.UID `json:"pool,omitempty"`
	Phase Phase     `json:"phase,omitempty"`
	// ByRequest says that a restart is asked of KubeVirt, and is no eviction.
	ByRequest bool `json:"byRequest,omitempty"`
	// Steered says that a restart counts on the webhook to send the new pod to the target.
	Steered bool `json:"steered,omitempty"`
	// ExcusedAt is when it was last seen queued, copying or shutting down, to within a minute.
	ExcusedAt time.Time `json:"excusedAt,omitzero"`
	// CancelledAt and CancelReason are set in phase Cancelling.
	CancelledAt  time.Time `json:"cancelledAt,omitzero"`
	CancelReason string    `json:"cancelReason,omitempty"`
	// Withdrawn says that an operator has cancelled it, or that it gives way. Neither is a failure.
	Withdrawn bool `json:"withdrawn,omitempty"`
	// Lesser says that the target is not the VM's first choice.
	Lesser bool `json:"lesser,omitempty"`
}

// Phase is how far a move has got. docs/architecture.md has the diagram.
type Phase string

// The phases.
const (
	// Stored means that the request may or may not have been made.
	Stored  Phase = "stored"
	Started Phase = "started"
	// Cancelling is stored before a migration is deleted, so that no crash can lose the cause.
	Cancelling Phase = "cancelling"
	// Down is a restart whose guest did not come back. It has left InFlight for State.Down.
	Down Phase = "down"
)

// Family is a workload's owner with all its VMIs or plain pods, or else a bare VMI.
type Family struct {
	Subject corev1.ObjectReference `json:"subject"`
	// Selector finds the replicas, if the owner has replicas, and Instance names the workload itself.
	Selector string `json:"selector,omitempty"`
	Instance string `json:"instance"`
}

// Selects returns the family's selector. A bad one selects all: owner references still tell replicas apart.
func (f Family) Selects() labels.Selector {
	selector, err := labels.Parse(f.Selector)
	if err != nil {
		return labels.Everything()
	}
	return selector
}

// ExcuseEvery is how often a move's ExcusedAt is brought up to date.
const ExcuseEvery = time.Minute

// Unexcused returns how long a move has been going on with no sign that it is only slow.
func (m Move) Unexcused(now time.Time) time.Duration {
	return now.Sub(cmp.Or(m.ExcusedAt, m.StartedAt))
}

// Family returns the family of the workload that moves.
func (m Move) Family() Family {
	return Family{Subject: m.Subject, Selector: m.Selector, Instance: m.Name}
}

// HistoryID returns that of the workload that moves.
func (m Move) HistoryID() HistoryID { return HistoryID{m.Key, m.Subject.UID} }

// Moving returns the stored move with the given ID, or nil.
func (s *State) Moving(id string) *Move {
	if i := slices.IndexFunc(s.InFlight, func(m Move) bool { return m.ID == id }); i >= 0 {
		return &s.InFlight[i]
	}
	return nil
}

// VM returns namespace/name.
func (t Trip) VM() string { return t.Namespace + "/" + t.Name }

// LogValues returns the trip's fields for a log line.
func (t Trip) LogValues() []any {
	return []any{"vm", t.VM(), "from", t.From, "to", t.To, "method", t.Method}
}

// Footprint stands in for a moving VM's next pod, until that is on the target.
type Footprint struct {
	Requests  corev1.ResourceList    `json:"requests,omitempty"`
	Labels    labels.Set             `json:"labels,omitempty"`
	HostPorts []corev1.ContainerPort `json:"hostPorts,omitempty"`
	// Affinity holds the pod's rules about other pods. It is nil if there are none.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Alone says that the pod's place depends on where others are at the moment it is scheduled.
	Alone bool `json:"alone,omitempty"`
}

// Excludes reports whether two moves may not be in flight together: they have one owner or pool, or one
// could change where the scheduler puts the other.
func (m Move) Excludes(other Move) bool {
	sways := func(a, b Move) bool { return a.Alone || a.Affinity != nil && b.Method == Restart }
	samePool := m.Pool != "" && m.Pool == other.Pool
	return m.Key == other.Key || samePool || sways(m, other) || sways(other, m)
}

// Claim stores a move that is about to start. It refuses one too many, and one that another excludes.
// Since the state is written by compare-and-swap, this holds across racing runs.
func (s *State) Claim(move Move, maxParallel int) bool {
	if i := slices.IndexFunc(s.InFlight, move.Excludes); i >= 0 {
		return s.InFlight[i].ID == move.ID
	}
	if len(s.InFlight) >= maxParallel {
		return false
	}
	s.InFlight = append(s.InFlight, move)
	return true
}

// End records how a move ended. It does nothing if that is already recorded.
func (s *State) End(run Run, move Move, outcome Outcome, now time.Time) {
	i := slices.IndexFunc(s.InFlight, func(m Move) bool { return m.ID == move.ID })
	if i < 0 {
		return
	}
	s.InFlight = slices.Delete(s.InFlight, i, i+1)
	outcome.StartedAt, outcome.EndedAt, outcome.Purpose = move.StartedAt, Stamp(now), move.Purpose
	if move.Selector != "" {
		outcome.Owner = move.Subject.Name
	}
	s.Open(run).Add(outcome)
	if outcome.Result == NotStarted || outcome.Result == Cancelled {
		return
	}
	// Neither a detour nor an evacuation is the VM's own churn, so they cost no cooldown.
	switch {
	case outcome.Result == Succeeded && move.Purpose == ForEvacuation:
	case outcome.Result == Succeeded && move.Purpose == ForRoom:
		s.EditHistory(move.HistoryID(), func(h *History) { h.noteDetour(move, now) })
	default:
		s.EditHistory(move.HistoryID(), func(h *History) { h.noteEnd(move, outcome.Result, now) })
	}
	s.Counts.countMove(move.Method, outcome.Result)
	switch node := s.Nodes[move.To]; {
	case node == nil, move.Purpose != ForHome:
	case outcome.Result == Failed && move.Method == Restart:
		node.RestartFailedAt = Stamp(now)
	case outcome.Result == Succeeded && node.Pending != nil:
		s.Counts.ToHome.observe(now.Sub(node.Pending.Since))
	}
}

// MovingTo reports whether a move to the node is in flight.
func (s *State) MovingTo(node string) bool {
	return slices.ContainsFunc(s.InFlight, func(m Move) bool { return m.To == node })
}
