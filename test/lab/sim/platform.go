package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

// Where KubeVirt and Longhorn are installed.
const (
	KubeVirtNamespace = "kubevirt"
	LonghornNamespace = "longhorn-system"
)

// syncPlatform does the work of KubeVirt's and Longhorn's daemons, on the nodes where their pods have started.
func (s *Sim) syncPlatform(ctx context.Context, w *world) error {
	return errors.Join(each(ctx, w, w.kubeVirts.Items, s.syncAvailable), each(ctx, w, w.pods.Items, func(ctx context.Context, w *world, pod *corev1.Pod) error {
		node, state := w.node(pod.Spec.NodeName), s.pods[pod.UID]
		switch {
		case !powered(node) || state == nil || state.bootID != s.boots[node.UID].id:
			return nil
		case pod.Labels[virtv1.AppLabel] == snapshot.VirtHandler:
			return s.beat(ctx, node, state.startedAt)
		case pod.Labels["app"] == "longhorn-manager":
			return errors.Join(s.syncLonghornNode(ctx, node), s.syncCSINode(ctx, node), s.syncInstanceManager(ctx, w, pod))
		}
		return nil
	}))
}

// beat runs when virt-handler starts, and then every second unless the node says otherwise. The real one takes a minute or two.
func (s *Sim) beat(ctx context.Context, node *corev1.Node, startedAt time.Time) error {
	every, err := time.ParseDuration(cmp.Or(node.Annotations[HeartbeatEvery], "1s"))
	if err != nil {
		return fmt.Errorf("node %s: annotation %s is not a duration such as 125s: %w", node.Name, HeartbeatEvery, err)
	}
	last, _ := time.Parse(time.RFC3339, node.Annotations[virtv1.VirtHandlerHeartbeat]) // With none, one is due.
	due := last.Before(startedAt.Truncate(time.Second)) || time.Since(last).Abs() >= every
	if stalled(node, Heartbeat) || !due {
		return nil
	}
	now := time.Now().UTC().Format(time.RFC3339)
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"},"annotations":{%q:%q}}}`, virtv1.NodeSchedulable, virtv1.VirtHandlerHeartbeat, now)
	return s.client.Patch(ctx, node, client.RawPatch(types.MergePatchType, patch))
}

// syncAvailable plays virt-operator. It reports a deployment in progress while any virt-handler that should run is
// not ready, also that of a dead node, although the deployment IDs stay equal.
func (s *Sim) syncAvailable(ctx context.Context, w *world, kv *virtv1.KubeVirt) error {
	handlers := &appsv1.DaemonSet{}
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: KubeVirtNamespace, Name: snapshot.VirtHandler}, handlers); err != nil {
		return client.IgnoreNotFound(err)
	}
	available, progressing, reason := corev1.ConditionTrue, corev1.ConditionFalse, "AllComponentsReady"
	if handlers.Status.NumberReady < handlers.Status.DesiredNumberScheduled || first(w.nodes.Items, isDeadWorker) != nil {
		available, progressing, reason = corev1.ConditionFalse, corev1.ConditionTrue, "DeploymentInProgress"
	}
	// Only a change is written, so that a test may play an upgrade by the other conditions.
	if objects.KubeVirtCondition(kv, virtv1.KubeVirtConditionAvailable).Status == available {
		return nil
	}
	kv.Status.Conditions = []virtv1.KubeVirtCondition{
		{Type: virtv1.KubeVirtConditionAvailable, Status: available, Reason: reason},
		{Type: virtv1.KubeVirtConditionProgressing, Status: progressing, Reason: reason},
	}
	return s.client.Status().Update(ctx, kv)
}

// isDeadWorker says whether a node with a virt-handler is seen down, and has not been fenced.
func isDeadWorker(node *corev1.Node) bool {
	_, worker := node.Labels[fixture.Worker]
	ready, _ := objects.NodeReady(node)
	fenced := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
	return worker && !powered(node) && !ready && !fenced
}

func (s *Sim) syncLonghornNode(ctx context.Context, node *corev1.Node) error {
	ready := corev1.ConditionTrue
	if stalled(node, LonghornNode) {
		ready = corev1.ConditionFalse
	}
	return ApplyLonghorn(ctx, s.client, "Node", node.Name, fmt.Sprintf(`{"conditions":[{"type":"Ready","status":%q}]}`, ready))
}

// syncInstanceManager keeps the pod that runs a node's engines. The manager's pod owns it, so that it goes when Longhorn does.
func (s *Sim) syncInstanceManager(ctx context.Context, w *world, manager *corev1.Pod) error {
	pod := fixture.InstanceManager(manager.Spec.NodeName)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: manager.Name, UID: manager.UID, Controller: new(true)}}
	existing, wanted := w.pod(pod.Namespace, pod.Name), !stalled(w.node(pod.Spec.NodeName), InstanceManager) && manager.DeletionTimestamp == nil
	switch {
	case existing == nil && wanted:
		return client.IgnoreAlreadyExists(s.client.Create(ctx, pod))
	case existing != nil && (!wanted || objects.PodEnded(existing)):
		return client.IgnoreNotFound(s.client.Delete(ctx, existing, client.GracePeriodSeconds(0)))
	}
	return nil
}

// ApplyLonghorn creates or updates a Longhorn object with the given JSON status.
func ApplyLonghorn(ctx context.Context, c client.Client, kind, name, status string) error {
	object := &unstructured.Unstructured{}
	err := object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"namespace":%q,"name":%q},"status":%s}`,
		snapshot.LonghornAPI, kind, LonghornNamespace, name, status))
	if err != nil {
		return err
	}
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("longhorn"))
}

func (s *Sim) syncCSINode(ctx context.Context, node *corev1.Node) error {
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	err := s.client.Get(ctx, client.ObjectKeyFromObject(csiNode), csiNode)
	if wanted := !stalled(node, Driver); client.IgnoreNotFound(err) != nil || err == nil && wanted == (len(csiNode.Spec.Drivers) > 0) {
		return err
	} else if csiNode.Spec.Drivers = nil; wanted {
		csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: snapshot.LonghornDriver, NodeID: node.Name}}
	}
	if err != nil {
		return s.client.Create(ctx, csiNode)
	}
	return s.client.Update(ctx, csiNode)
}
