package sim

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
)

type (
	instance  = virtv1.VirtualMachineInstance
	migration = virtv1.VirtualMachineInstanceMigration
)

// world is the cluster as one pass sees it. It shows all earlier passes' writes, so no controller acts twice.
// An update goes through the world's own copy, so the rest of the pass sees it.
type world struct {
	nodes     corev1.NodeList
	pods      corev1.PodList
	kubeVirts virtv1.KubeVirtList
	vmis      virtv1.VirtualMachineInstanceList
	// Only the stand-in reads these.
	vms        virtv1.VirtualMachineList
	sets       virtv1.VirtualMachineInstanceReplicaSetList
	migrations virtv1.VirtualMachineInstanceMigrationList
}

func (s *Sim) readWorld(ctx context.Context) (*world, error) {
	w := &world{}
	byKind := map[string]client.ObjectList{"Node": &w.nodes, "Pod": &w.pods, "KubeVirt": &w.kubeVirts, "VirtualMachineInstance": &w.vmis}
	if s.standIn != nil {
		byKind["VirtualMachine"], byKind["VirtualMachineInstanceReplicaSet"], byKind["VirtualMachineInstanceMigration"] = &w.vms, &w.sets, &w.migrations
	}
	var group errgroup.Group
	for kind, list := range byKind {
		group.Go(func() error { return s.lists.read(ctx, s.client, resourceOf(kind), list) })
	}
	return w, group.Wait()
}

func resourceOf(kind string) string { return strings.ToLower(kind) + "s" }

// each ignores lost races: the write that won causes another pass.
func each[T any](ctx context.Context, w *world, items []T, sync func(context.Context, *world, *T) error) (errs error) {
	for i := range items {
		err := sync(ctx, w, &items[i])
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}

func all[T any](items []T, matches func(*T) bool) (found []*T) {
	for i := range items {
		if matches(&items[i]) {
			found = append(found, &items[i])
		}
	}
	return found
}

func first[T any](items []T, matches func(*T) bool) *T {
	for i := range items {
		if matches(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

func (w *world) node(name string) *corev1.Node {
	return first(w.nodes.Items, func(node *corev1.Node) bool { return node.Name == name })
}

func (w *world) pod(namespace, name string) *corev1.Pod {
	return first(w.pods.Items, func(pod *corev1.Pod) bool { return pod.Namespace == namespace && pod.Name == name })
}

func (w *world) instance(namespace, name string) *instance {
	return first(w.vmis.Items, func(vmi *instance) bool { return vmi.Namespace == namespace && vmi.Name == name })
}

// instanceIn returns the VMI that a pod is a launcher of, or nil.
func (w *world) instanceIn(pod *corev1.Pod) *instance {
	return first(w.vmis.Items, func(vmi *instance) bool { return metav1.IsControlledBy(pod, vmi) })
}

func (w *world) instancesOf(owner metav1.Object) []*instance {
	return all(w.vmis.Items, func(vmi *instance) bool { return metav1.IsControlledBy(vmi, owner) })
}

func (w *world) podsOf(vmi *instance) []*corev1.Pod {
	return all(w.pods.Items, func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, vmi) })
}

func (w *world) livePodsOf(vmi *instance) []*corev1.Pod {
	return slices.DeleteFunc(w.podsOf(vmi), objects.PodEnded)
}

// activePod is the VMI's pod on its node, or its first pod while it has no node. A live pod beats one that has ended.
func (w *world) activePod(vmi *instance) (active *corev1.Pod) {
	for _, pod := range w.podsOf(vmi) {
		onItsNode := vmi.Status.NodeName == "" || pod.Spec.NodeName == vmi.Status.NodeName
		if onItsNode && (active == nil || objects.PodEnded(active)) {
			active = pod
		}
	}
	return active
}

func (w *world) migrationsOf(vmi *instance) []*migration {
	return all(w.migrations.Items, func(m *migration) bool { return m.Namespace == vmi.Namespace && m.Spec.VMIName == vmi.Name })
}

func (w *world) targetPod(m *migration) *corev1.Pod {
	return first(w.pods.Items, func(pod *corev1.Pod) bool { return pod.Labels[virtv1.MigrationJobLabel] == string(m.UID) })
}

func configurationIn(list virtv1.KubeVirtList) virtv1.KubeVirtConfiguration {
	if len(list.Items) == 0 {
		return virtv1.KubeVirtConfiguration{}
	}
	return list.Items[0].Spec.Configuration
}
