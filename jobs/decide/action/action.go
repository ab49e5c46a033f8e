// Package action holds what a step may ask its loop to do, as values, and what the loop reports back.
// A loop performs a step's actions in order, and stops at the first that fails.
package action

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Action is one of the types in this file.
type Action interface{ isAction() }

// Observed is what the actions have brought in so far.
type Observed struct {
	// Cluster is the answer to the latest ReadBasics or ReadCluster. ReadGates and Recheck add to it.
	Cluster *snapshot.Snapshot
	// Moves is the answer to the latest ReadMoves.
	Moves *snapshot.Snapshot
	// State is the state as last read or saved.
	State *state.State
	// Pod is the pod that AskFilters was about, or nil if it is gone, and Allowed the answer.
	Pod     *corev1.Pod
	Allowed bool
	// Steers is the answer to the latest AskWebhook.
	Steers bool
	// These are the results of Backfill and StartJob, after which the other actions go on.
	BackfillFailed bool
	StampsRefused  map[state.Key]string
	StartErr       error
	// Err is the error that ended the latest step's actions, or nil.
	Err error
}

// ErrLimit is the error of an Evict that the policy's limits forbid.
var ErrLimit = errors.New("the policy's eviction limit is reached")

// RequestTimeout ends a Migrate, an Evict or a Restart. A request that has not taken effect by then never will.
const RequestTimeout = 15 * time.Second

// The reads.
type (
	// ReadState reads only the state.
	ReadState struct{}
	// ReadBasics reads the Job, the settings, the state, the nodes, and the VMs that are down.
	ReadBasics struct{}
	// ReadGates reads what the gates of some nodes need.
	ReadGates struct{ Nodes sets.Set[string] }
	// ReadCluster reads what a plan for the request needs.
	ReadCluster struct{ Request state.Request }
	// Recheck rereads the Job, and all that one move depends on.
	Recheck struct {
		Workload *home.Workload
		Nodes    sets.Set[string]
	}
	// ReadMoves reads the Job, the settings, the state, and what has become of the moves in flight and of some more migrations.
	ReadMoves struct{ Migrations sets.Set[snapshot.Name] }
	// AskWebhook asks whether the webhook is ready to steer a new launcher pod.
	AskWebhook struct{}
	// AskFilters asks the descheduler profile whether a pod may be moved.
	AskFilters struct{ Pod snapshot.Name }
)

// The writes.
type (
	// Save stores a state, unless another has been stored since it was read.
	Save struct{ State *state.State }
	// EndPause restores the mode from before a pause, if that is still over.
	EndPause struct{}
	// Backfill stamps what the webhook has missed.
	Backfill struct{ Scope sets.Set[string] }
	// StartJob makes sure that a Job is running.
	StartJob struct {
		Trigger  state.Trigger
		Settings config.Settings
		// Serves names the nodes whose returns an operator's own policy is run for.
		Serves []string
	}
	// DeleteJob deletes the Job, if it is still this one.
	DeleteJob struct{ UID types.UID }
	// Migrate creates a move's migration, aimed at the node with this hostname label.
	Migrate struct {
		Move     state.Move
		Hostname string
	}
	// Evict evicts a move's pod.
	Evict struct {
		Move state.Move
		Pod  *corev1.Pod
	}
	// Restart asks KubeVirt to restart a move's VM.
	Restart struct{ Move state.Move }
	// Cancel deletes a migration.
	Cancel struct {
		Migration snapshot.Name
		UID       types.UID
	}
	// Emit writes events. It never fails.
	Emit struct{ Events []objects.Event }
)

// The rest.
type (
	// Log writes a line. Values are klog's keys and values.
	Log struct {
		Verbosity int
		Message   string
		Values    []any
	}
	// Wait lasts until Longest has passed, or after Least until something changes: a gate of Nodes, or a migration.
	Wait struct {
		Least, Longest time.Duration
		Nodes          sets.Set[string]
	}
	// Exit ends the loop.
	Exit struct{ Err error }
)

// Info returns a Log at the default verbosity.
func Info(message string, values ...any) Log { return Log{Message: message, Values: values} }

// Pause returns a Wait that nothing cuts short.
func Pause(d time.Duration) Wait { return Wait{Least: d, Longest: d} }

func (ReadState) isAction()   {}
func (ReadBasics) isAction()  {}
func (ReadGates) isAction()   {}
func (ReadCluster) isAction() {}
func (Recheck) isAction()     {}
func (ReadMoves) isAction()   {}
func (AskFilters) isAction()  {}
func (AskWebhook) isAction()  {}
func (Save) isAction()        {}
func (EndPause) isAction()    {}
func (Backfill) isAction()    {}
func (StartJob) isAction()    {}
func (DeleteJob) isAction()   {}
func (Migrate) isAction()     {}
func (Evict) isAction()       {}
func (Restart) isAction()     {}
func (Cancel) isAction()      {}
func (Emit) isAction()        {}
func (Log) isAction()         {}
func (Wait) isAction()        {}
func (Exit) isAction()        {}
