package snapshot

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Facts about Longhorn.
const (
	LonghornDriver    = "driver.longhorn.io"
	longhornNamespace = "longhorn-system"
)

const migrationCRD = "virtualmachineinstancemigrations.kubevirt.io"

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
	Status            struct {
		State      string `json:"state"`
		Robustness string `json:"robustness"`
	} `json:"status"`
}

// LonghornNamespaces returns where Longhorn's DaemonSets may be.
func (s *Snapshot) LonghornNamespaces() sets.Set[string] {
	namespaces := sets.New(longhornNamespace)
	for _, node := range s.LonghornNodes {
		namespaces.Insert(node.Namespace)
	}
	return namespaces
}

// crd is the part of a CustomResourceDefinition that says which fields survive.
type crd struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Versions []struct {
			Name   string `json:"name"`
			Schema struct {
				Root crdSchema `json:"openAPIV3Schema"`
			} `json:"schema"`
		} `json:"versions"`
	} `json:"spec"`
}

type crdSchema struct {
	Properties map[string]crdSchema `json:"properties"`
}

func (c *crd) hasAddedNodeSelector() bool {
	for _, version := range c.Spec.Versions {
		if _, ok := version.Schema.Root.Properties["spec"].Properties["addedNodeSelector"]; ok && version.Name == "v1" {
			return true
		}
	}
	return false
}
