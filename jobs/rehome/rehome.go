// Package rehome writes a home into the templates of VMs and replica sets.
package rehome

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
)

// Target is a VM or a VMIRS.
type Target struct {
	Kind string
	snapshot.Name
}

var resources = map[string]schema.GroupVersionResource{names.KindVM: kube.VMs, names.KindVMIRS: kube.VMIRSs}

type owner struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Spec struct {
				Affinity *corev1.Affinity `json:"affinity"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Find lists the targets that match a query, whose Resource is ignored. An empty kind means both.
func Find(ctx context.Context, c *kube.Client, kind string, q kube.Query) (targets []Target, err error) {
	for _, k := range []string{names.KindVM, names.KindVMIRS} {
		if q.Resource = resources[k]; kind != "" && kind != k {
			continue
		}
		err = kube.EachJSON(ctx, c, q, func(o *owner) error {
			targets = append(targets, Target{k, snapshot.NameOf(o)})
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return targets, nil
}

// Writer sets homes.
type Writer struct {
	Client *kube.Client
	// Cluster holds the nodes.
	Cluster *snapshot.Snapshot
	// Homes lists nodes, best first. With none, each target's home is where it runs.
	Homes []*corev1.Node
	// Replace drops the preferred terms that do not name nodes.
	Replace bool
	DryRun  bool
	// running holds the nodes of each owner's VMIs, by namespace.
	running map[string]map[types.UID][]string
}

// Set writes one target's home, and returns the nodes that it chose.
func (w *Writer) Set(ctx context.Context, target Target) (homes []*corev1.Node, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		o, err := kube.GetJSON[owner](ctx, w.Client, kube.Query{Resource: resources[target.Kind], Namespace: target.Namespace}, target.Name.Name)
		if err != nil {
			return err
		}
		if ref := metav1.GetControllerOf(o); ref != nil && ref.Kind == "VirtualMachinePool" {
			return fmt.Errorf("pool %s would overwrite the change; set the affinity in the pool's template, which restarts its VMs", ref.Name)
		}
		if homes = w.Homes; len(homes) == 0 {
			if homes, err = w.here(ctx, o); err != nil {
				return err
			}
		}
		existing := home.Terms(o.Spec.Template.Spec.Affinity)
		if w.Replace {
			existing = nil
		}
		terms, err := w.Cluster.Ranker().Prefer(homes, existing)
		if err != nil {
			return err
		}
		return w.patch(ctx, target, o.ResourceVersion, terms)
	})
	return homes, err
}

func (w *Writer) here(ctx context.Context, o *owner) ([]*corev1.Node, error) {
	if w.running[o.Namespace] == nil {
		byOwner := map[types.UID][]string{}
		err := kube.EachJSON(ctx, w.Client, kube.Query{Resource: kube.VMIs, Namespace: o.Namespace}, func(vmi *virtv1.VirtualMachineInstance) error {
			if ref := metav1.GetControllerOf(vmi); ref != nil && vmi.Status.Phase == virtv1.Running {
				byOwner[ref.UID] = append(byOwner[ref.UID], vmi.Status.NodeName)
			}
			return nil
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

func (w *Writer) patch(ctx context.Context, target Target, resourceVersion string, terms []corev1.PreferredSchedulingTerm) error {
	affinity, err := json.Marshal(corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms})
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"template":{"spec":{"affinity":{"nodeAffinity":%s}}}}}`, resourceVersion, affinity)
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(virtv1.GroupVersion.WithKind(target.Kind))
	object.SetNamespace(target.Namespace)
	object.SetName(target.Name.Name)
	var opts []client.PatchOption
	if w.DryRun {
		opts = append(opts, client.DryRunAll)
	}
	return w.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch), opts...)
}
