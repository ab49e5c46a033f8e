// Package affinity writes a home into the node affinity of the templates of VMs and replica sets.
package affinity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Target is a VM or a VMIRS.
type Target struct {
	Kind string
	snapshot.Name
}

// Find lists the targets that match a query, whose Resource is ignored. An empty kind means both.
func Find(ctx context.Context, c *kube.Client, kind string, q kube.Query) (targets []Target, err error) {
	if kind != names.KindVMIRS {
		err = kube.EachListed(ctx, c.KubeVirt.VirtualMachines(q.Namespace).List, q, func(vm *virtv1.VirtualMachine) {
			targets = append(targets, Target{names.KindVM, snapshot.NameOf(vm)})
		})
	}
	if kind != names.KindVM && err == nil {
		err = kube.EachListed(ctx, c.KubeVirt.VirtualMachineInstanceReplicaSets(q.Namespace).List, q, func(set *virtv1.VirtualMachineInstanceReplicaSet) {
			targets = append(targets, Target{names.KindVMIRS, snapshot.NameOf(set)})
		})
	}
	return targets, err
}

// Writer sets homes.
type Writer struct {
	Client *kube.Client
	// Cluster holds the nodes.
	Cluster *snapshot.Snapshot
	// Homes lists nodes, best first. With none, each target's home is where it runs.
	Homes []*corev1.Node
	// Clear sets no home at all.
	Clear bool
	// Replace drops the preferred terms that do not name nodes.
	Replace bool
	DryRun  bool
	// running holds the nodes of each owner's VMIs, by namespace.
	running map[string]map[types.UID][]string
}

// Change is what Set has done.
type Change struct {
	Homes []string
	// Patch makes the same change, as a patch of kustomize's.
	Patch json.RawMessage
}

// Set writes one target's home.
func (w *Writer) Set(ctx context.Context, target Target) (change Change, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		o, err := w.Client.GetGuest(ctx, target.Kind, target.Name)
		if err != nil {
			return err
		}
		if ref := metav1.GetControllerOf(&o); ref != nil && ref.Kind == "VirtualMachinePool" {
			return fmt.Errorf("pool %s would overwrite the change; set the affinity in the pool's template, which restarts its VMs", ref.Name)
		}
		homes := w.Homes
		if len(homes) == 0 && !w.Clear {
			if homes, err = w.here(ctx, o); err != nil {
				return err
			}
		}
		var existing []corev1.PreferredSchedulingTerm
		if o.Template != nil && !w.Replace {
			existing = home.Terms(o.Template.Spec.Affinity)
		}
		terms, err := home.RankerOf(w.Cluster).Prefer(homes, existing)
		if err != nil {
			return err
		}
		change = Change{}
		for _, node := range homes {
			change.Homes = append(change.Homes, node.Name)
		}
		change.Patch, err = w.patch(ctx, target, o.ResourceVersion, terms)
		return err
	})
	return change, err
}

func (w *Writer) here(ctx context.Context, o kube.Guest) ([]*corev1.Node, error) {
	if w.running[o.Namespace] == nil {
		byOwner := map[types.UID][]string{}
		err := kube.EachListed(ctx, w.Client.KubeVirt.VirtualMachineInstances(o.Namespace).List, kube.Query{}, func(vmi *virtv1.VirtualMachineInstance) {
			if ref := metav1.GetControllerOf(vmi); ref != nil && vmi.Status.Phase == virtv1.Running {
				byOwner[ref.UID] = append(byOwner[ref.UID], vmi.Status.NodeName)
			}
		})
		if err != nil {
			return nil, err
		}
		w.running = map[string]map[types.UID][]string{o.Namespace: byOwner}
	}
	nodes := slices.Compact(slices.Sorted(slices.Values(w.running[o.Namespace][o.UID])))
	switch {
	case len(nodes) == 0:
		return nil, errors.New("it is not running; name its home with --nodes")
	case len(nodes) > 1:
		return nil, fmt.Errorf("its replicas run on %s; name its home with --nodes", strings.Join(nodes, ", "))
	}
	node, err := w.Cluster.NodeNamed(nodes[0])
	return []*corev1.Node{node}, err
}

func (w *Writer) patch(ctx context.Context, target Target, resourceVersion string, terms []corev1.PreferredSchedulingTerm) (json.RawMessage, error) {
	list, err := json.Marshal(terms) // With no terms this is null, which removes the list.
	if err != nil {
		return nil, err
	}
	spec := fmt.Sprintf(`"spec":{"template":{"spec":{"affinity":{"nodeAffinity":{"preferredDuringSchedulingIgnoredDuringExecution":%s}}}}}`, list)
	forGit := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"namespace":%q,"name":%q},%s}`, virtv1.GroupVersion, target.Kind, target.Namespace, target.Name.Name, spec)
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},%s}`, resourceVersion, spec)
	return forGit, w.Client.PatchGuest(ctx, target.Kind, target.Name, patch, metav1.PatchOptions{DryRun: kube.DryRun(w.DryRun)})
}
