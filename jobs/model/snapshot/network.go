package snapshot

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// Network is one of Multus's NetworkAttachmentDefinitions. All that matters is that it exists.
type Network struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

// NetworksOf returns those that a guest names. KubeVirt looks for a bare name in the guest's namespace, even for a default network.
func NetworksOf(namespace string, spec *virtv1.VirtualMachineInstanceSpec) (networks []Name) {
	for _, network := range spec.Networks {
		if network.Multus == nil {
			continue
		}
		name := Name{Namespace: namespace, Name: network.Multus.NetworkName}
		if before, after, qualified := strings.Cut(name.Name, "/"); qualified {
			name = Name{Namespace: before, Name: after}
		}
		networks = append(networks, name)
	}
	return networks
}
