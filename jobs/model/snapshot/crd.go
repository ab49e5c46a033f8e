package snapshot

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MigrationCRD names the CustomResourceDefinition that says whether KubeVirt can aim a migration.
const MigrationCRD = "virtualmachineinstancemigrations.kubevirt.io"

// CRD is the part of a CustomResourceDefinition that says which fields survive.
type CRD struct {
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

func (s *Snapshot) noteCRD(c *CRD) {
	if c.Name != MigrationCRD {
		return
	}
	s.CannotAim = true
	for _, version := range c.Spec.Versions {
		if _, ok := version.Schema.Root.Properties["spec"].Properties["addedNodeSelector"]; ok && version.Name == "v1" {
			s.CannotAim = false
		}
	}
}
