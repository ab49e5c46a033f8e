package snapshot

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Facts about Longhorn.
const (
	LonghornDriver    = "driver.longhorn.io"
	LonghornNamespace = "longhorn-system"
)

// LonghornAPI is the group of its objects.
var LonghornAPI = schema.GroupVersion{Group: "longhorn.io", Version: "v1beta2"}

// LonghornNode is the part of a Longhorn Node that the gate reads.
type LonghornNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Conditions []LonghornCondition `json:"conditions"`
	} `json:"status"`
}

// LonghornCondition is a condition of a Longhorn Node.
type LonghornCondition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Message string `json:"message,omitempty"`
}

// LonghornVolume is the part of a Longhorn Volume that the planner reads.
type LonghornVolume struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Image           string `json:"image,omitempty"`
		DataEngine      string `json:"dataEngine,omitempty"`
		AccessMode      string `json:"accessMode,omitempty"`
		Migratable      bool   `json:"migratable,omitempty"`
		MigrationNodeID string `json:"migrationNodeID,omitempty"`
	} `json:"spec,omitzero"`
	Status struct {
		State                  string `json:"state"`
		Robustness             string `json:"robustness"`
		CurrentImage           string `json:"currentImage,omitempty"`
		CurrentMigrationNodeID string `json:"currentMigrationNodeID,omitempty"`
	} `json:"status"`
}

// LonghornReplica is the part of a Longhorn Replica that a drain's forecast reads.
type LonghornReplica struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		NodeID     string `json:"nodeID"`
		VolumeName string `json:"volumeName"`
		HealthyAt  string `json:"healthyAt,omitempty"`
		FailedAt   string `json:"failedAt,omitempty"`
	} `json:"spec"`
}

func trimReplica(r *LonghornReplica) *LonghornReplica {
	return &LonghornReplica{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name}, Spec: r.Spec}
}

// LonghornNamespaces returns where Longhorn's DaemonSets may be.
func (s *Snapshot) LonghornNamespaces() sets.Set[string] {
	namespaces := sets.New(LonghornNamespace)
	for _, node := range s.LonghornNodes {
		namespaces.Insert(node.Namespace)
	}
	return namespaces
}

func (s *Snapshot) noticeLonghorn(ds *appsv1.DaemonSet) {
	if s.LonghornNamespaces().Has(ds.Namespace) {
		s.Parts.Longhorn.Found()
	}
}

// LonghornHandle returns the name of the Longhorn Volume behind a volume, or "" if there is none.
func LonghornHandle(volume *corev1.PersistentVolume) string {
	if volume == nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != LonghornDriver {
		return ""
	}
	return volume.Spec.CSI.VolumeHandle
}
