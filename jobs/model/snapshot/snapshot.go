// Package snapshot holds what the planner knows of a cluster, read from the API server or a file.
package snapshot

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Name is an object's namespace and name.
type Name = types.NamespacedName

// NameOf returns an object's Name.
func NameOf(object metav1.Object) Name {
	return Name{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Snapshot is a cluster at one moment. Its objects are trimmed to the fields that are judged.
type Snapshot struct {
	// Namespace is where failback is installed.
	Namespace string
	// TakenAt is zero for a file that `failback snapshot` did not write.
	TakenAt time.Time

	// While SettingsErr or StateErr is set, nothing may move.
	Settings    config.Settings
	SettingsErr error
	// Stored is the state as its ConfigMap has it. State may add the returns that boot-watch has yet to record.
	State, Stored *state.State
	StateErr      error
	// Homes is nil if there is no record of homes, or if HomesErr is set. Read it through RememberedHomes.
	Homes    *homes.Record
	HomesErr error
	// WebhookDown says that rememberHomes is on, but no replica of the webhook leads.
	WebhookDown bool
	ConfigMaps  map[string]*corev1.ConfigMap

	Nodes           map[string]*corev1.Node
	Namespaces      map[string]*corev1.Namespace
	Pods            map[Name]*corev1.Pod
	VMIs            map[Name]*virtv1.VirtualMachineInstance
	VMs             map[Name]*virtv1.VirtualMachine
	VMIRSs          map[Name]*virtv1.VirtualMachineInstanceReplicaSet
	ReplicaSets     map[Name]*appsv1.ReplicaSet
	Migrations      map[Name]*virtv1.VirtualMachineInstanceMigration
	Budgets         map[Name]*policyv1.PodDisruptionBudget
	Claims          map[Name]*corev1.PersistentVolumeClaim
	Volumes         map[string]*corev1.PersistentVolume
	Quotas          map[Name]*corev1.ResourceQuota
	PriorityClasses map[string]*schedulingv1.PriorityClass
	Networks        map[Name]*Network
	LimitRanges     map[Name]*corev1.LimitRange
	CSINodes        map[string]*storagev1.CSINode

	KubeVirt *virtv1.KubeVirt
	// CannotAim says that the migration CRD lacks spec.addedNodeSelector.
	CannotAim        bool
	LonghornNodes    map[string]*LonghornNode
	LonghornVolumes  map[string]*LonghornVolume
	LonghornReplicas map[string]*LonghornReplica
	DaemonSets       map[Name]*appsv1.DaemonSet

	// Job is read only for boot-watch, the Job itself and the commands that report on it.
	Job Job
	// Placements lists every VM in scope. It is read only for the commands that report on all of them.
	Placements []Placement
	Parts      Parts
	// sources holds the node that each VMI is leaving, or last left, by migration.
	sources map[Name]string
	// guests counts the VMIs on each node, if the snapshot does not hold them all.
	guests map[string]guestCount
}

// Parts lists what a snapshot may lack. It always has the settings and the state.
type Parts struct {
	// Workloads covers those that are away, and all that bears on their moves.
	Workloads Part
	// Down covers the families of the guests that failback restarted, and has not seen come back.
	Down             Part
	KubeVirt         Part
	MigrationCRD     Part
	Longhorn         Part
	LonghornVolumes  Part
	LonghornReplicas Part
	// DaemonSets covers those that the setting readyDaemonSets names.
	DaemonSets      Part
	Quotas          Part
	LimitRanges     Part
	PriorityClasses Part
	Networks        Part
}

// New returns an empty snapshot with the default settings.
func New(namespace string) *Snapshot {
	empty := state.New()
	s := &Snapshot{Namespace: namespace, Settings: config.Defaults(), State: empty, Stored: empty, sources: map[Name]string{}}
	for _, k := range Kinds {
		k.create(s)
	}
	return s
}

// Add stores trimmed copies of objects. Those whose kind is not in Kinds are ignored.
func (s *Snapshot) Add(objects ...metav1.Object) {
	for _, object := range objects {
		k := kindOfType(reflect.TypeOf(object))
		if k == nil {
			continue
		}
		k.put(s, object)
		if k.Optional != nil {
			k.Optional.Part(&s.Parts).Found()
		}
	}
}

func (s *Snapshot) parseConfigMap(cm *corev1.ConfigMap) {
	switch cm.Name {
	case names.Config:
		s.Namespace = cm.Namespace
		s.Settings, s.SettingsErr = config.Parse(cm)
	case names.State:
		s.State, s.StateErr = state.Decode(cm)
		if s.StateErr != nil {
			s.State = state.New()
		}
		s.Stored = s.State
	case names.Homes:
		s.Homes, s.HomesErr = homes.Decode(cm)
	}
}

// Problem returns what stops all moves, or nil.
func (s *Snapshot) Problem() error {
	if s.SettingsErr != nil {
		return s.SettingsErr
	}
	return s.StateErr
}

// RememberedHomes returns the record of homes, or nil if none is to be used.
func (s *Snapshot) RememberedHomes() *homes.Record {
	if !s.Settings.RememberHomes || s.Homes == nil || s.Homes.Off {
		return nil
	}
	return s.Homes
}

// InScope reports whether failback looks after a namespace. While the settings are bad, the last
// good ones decide.
func (s *Snapshot) InScope(namespace string) bool {
	scope := s.Settings.Namespaces
	if s.SettingsErr != nil && s.State.Scope != nil {
		scope = *s.State.Scope
	}
	if object := s.Namespaces[namespace]; object != nil {
		return scope.Covers(object, s.Namespace)
	}
	return scope.Covers(&metav1.ObjectMeta{Name: namespace}, s.Namespace)
}

// Scope returns the namespaces that failback looks after.
func (s *Snapshot) Scope() sets.Set[string] {
	scope := sets.New[string]()
	for name := range s.Namespaces {
		if s.InScope(name) {
			scope.Insert(name)
		}
	}
	return scope
}

// ReadyNodes counts the nodes that are Ready.
func (s *Snapshot) ReadyNodes() (n int) {
	for _, node := range s.Nodes {
		if ready, _ := objects.NodeReady(node); ready {
			n++
		}
	}
	return n
}

// NodeNamed returns a node, or an error fit for someone who typed the name.
func (s *Snapshot) NodeNamed(name string) (*corev1.Node, error) {
	if node := s.Nodes[name]; node != nil {
		return node, nil
	}
	return nil, fmt.Errorf("there is no node %q; `kubectl get nodes` lists the names", name)
}

// DrainTaint returns the key of the taint by which KubeVirt empties a node.
func (s *Snapshot) DrainTaint() string {
	if s.KubeVirt == nil && s.Homes != nil { // An idle tick does not read the CR.
		return cmp.Or(s.Homes.DrainTaint, objects.DrainTaint(nil))
	}
	return objects.DrainTaint(s.KubeVirt)
}
