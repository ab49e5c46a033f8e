// Package state is what failback remembers between runs, kept in ConfigMap failback-state.
package state

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/names"
)

// State is the stored record. Its JSON is a format that later releases must read: see docs/architecture.md.
type State struct {
	Version int `json:"version"`
	// ObservedAt is when boot-watch last looked at the nodes. It is zero before the baseline.
	ObservedAt time.Time `json:"observedAt,omitzero"`
	// SucceededAt is when a boot-watch last got through its work without an error.
	SucceededAt time.Time        `json:"succeededAt,omitzero"`
	Nodes       map[string]*Node `json:"nodes,omitempty"`
	// Scope is the last good namespaces setting, which stamping uses while the settings are bad.
	Scope    *config.Scope `json:"scope,omitempty"`
	Backfill Backfill      `json:"backfill,omitzero"`
	InFlight []Move        `json:"inFlight,omitempty"`
	// Runs holds the recent runs, oldest first.
	Runs   []Run  `json:"runs,omitempty"`
	Counts Counts `json:"counts,omitzero"`

	// VMs is stored apart and compressed, because it grows with the cluster.
	VMs VMs `json:"-"`
}

// New returns the state of a fresh install.
func New() *State {
	return &State{Version: version, Nodes: map[string]*Node{}, VMs: VMs{History: map[Key]History{}}}
}

// Node is what is known of one node.
type Node struct {
	BootID     string    `json:"bootID"`
	ReadySince time.Time `json:"readySince,omitzero"`
	Cordoned   bool      `json:"cordoned,omitempty"`
	// Booting is set from a new boot ID until the node is Ready, so that one reboot is one return.
	Booting bool `json:"booting,omitempty"`
	// BootedAfter is the last time that the previous boot ID was seen. Older pod status is stale.
	BootedAfter time.Time `json:"bootedAfter,omitzero"`
	ReturnedAt  time.Time `json:"returnedAt,omitzero"`
	// Recent holds the latest returns, for flap protection.
	Recent        []time.Time `json:"recent,omitempty"`
	FlappingUntil time.Time   `json:"flappingUntil,omitzero"`
	// RestartFailedAt is when a VM that was restarted for this node last failed to arrive.
	RestartFailedAt time.Time `json:"restartFailedAt,omitzero"`
	Owed            *Owed     `json:"owed,omitempty"`
}

// Owed is a return that has not been served to the end.
type Owed struct {
	Events []config.Event `json:"events"`
	Since  time.Time      `json:"since"`
	// Spent is how much of retryFor is used up, and Counting whether that clock was running at ObservedAt.
	Spent    time.Duration `json:"spent,omitempty"`
	Counting bool          `json:"counting,omitempty"`
	// PolicyRan says that an operator's own policy has run to its end for this return.
	PolicyRan bool `json:"policyRan,omitempty"`
	// Told is a digest of the last verdict that was announced, so that it is announced once.
	Told Key `json:"told,omitempty"`
}

// Backfill says when the next backfill is due.
type Backfill struct {
	DueAt time.Time `json:"dueAt,omitzero"`
	// Scope is a digest of the namespaces that the last one covered.
	Scope Key `json:"scope,omitempty"`
}

// Method is how one move is made.
type Method string

// The methods of a move.
const (
	Migrate Method = "migrate"
	Restart Method = "restart"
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
	// Siblings counts the owner's other replicas before a restart, and AtHome those running at home.
	Siblings int `json:"siblings,omitempty"`
	AtHome   int `json:"atHome,omitempty"`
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

// Result is how a trip ended.
type Result string

// The results.
const (
	Succeeded Result = "succeeded"
	Failed    Result = "failed"
	// NotStarted means that the VM was not touched, so there is nothing to back off from.
	NotStarted Result = "not-started"
	// Planned is the result of every trip in report mode.
	Planned Result = "planned"
)

// Outcome is a trip that has ended.
type Outcome struct {
	Trip
	Result  Result `json:"result"`
	Message string `json:"message,omitempty"`
}

// Trigger says what started a run.
type Trigger string

// The triggers. Only a Return run is limited to the nodes that are owed.
const (
	Return Trigger = "return"
	Manual Trigger = "manual"
	// FollowUp only sees to the moves that a dead run left in flight.
	FollowUp Trigger = "follow-up"
)

// Run is the record of one run.
type Run struct {
	names.Identity
	JobUID     types.UID   `json:"jobUID,omitempty"`
	Trigger    Trigger     `json:"trigger"`
	Mode       config.Mode `json:"mode"`
	StartedAt  time.Time   `json:"startedAt"`
	FinishedAt time.Time   `json:"finishedAt,omitzero"`
	Moved      int         `json:"moved"`
	Failed     int         `json:"failed"`
	Skipped    int         `json:"skipped"`
	Planned    int         `json:"planned,omitempty"`
	// Outcomes holds the latest outcomes, and Omitted counts those before them.
	Outcomes []Outcome `json:"outcomes,omitempty"`
	Omitted  int       `json:"omitted,omitempty"`
	Error    string    `json:"error,omitempty"`
}

// Counts are the figures behind the metrics.
type Counts struct {
	// Away counts VMs by reason, as of the last plan.
	Away  map[string]int            `json:"away,omitempty"`
	Moves map[Method]map[Result]int `json:"moves,omitempty"`
	// ToHome is a histogram of the time from a node's return to a VM's arrival.
	ToHome Histogram `json:"toHome,omitzero"`
}

// Histogram is a Prometheus histogram of seconds. Buckets are cumulative, by upper bound.
type Histogram struct {
	Buckets map[int]uint64 `json:"buckets,omitempty"`
	Count   uint64         `json:"count"`
	Sum     float64        `json:"sum"`
}
