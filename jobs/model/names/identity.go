package names

import (
	"cmp"
	"fmt"
	"os"
)

// Identity says which process a run is.
type Identity struct {
	// Name is the pod's name, or host and process ID off cluster.
	Name string `json:"name"`
	// KubernetesNode is where the pod ran. It is empty off cluster.
	KubernetesNode string `json:"kubernetesNode"`
}

// Self returns the identity of this process.
func Self() Identity {
	name := os.Getenv(EnvPod)
	if name == "" {
		host, _ := os.Hostname() // The process ID alone still tells runs apart.
		name = fmt.Sprintf("%s-%d", host, os.Getpid())
	}
	return Identity{Name: name, KubernetesNode: os.Getenv(EnvNode)}
}

// Namespace returns the namespace that failback is installed in.
func Namespace() string {
	return cmp.Or(os.Getenv(EnvNamespace), DefaultNamespace)
}
