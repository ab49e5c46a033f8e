package sim

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

func (w *world) instancesOf(owner metav1.Object) (vmis []*virtv1.VirtualMachineInstance) {
	for i := range w.vmis.Items {
		if metav1.IsControlledBy(&w.vmis.Items[i], owner) {
			vmis = append(vmis, &w.vmis.Items[i])
		}
	}
	return vmis
}

// activePod is the VMI's newest pod on its node, or its first pod while it has no node.
func (w *world) activePod(vmi *virtv1.VirtualMachineInstance) (active *corev1.Pod) {
	for i := range w.pods.Items {
		pod := &w.pods.Items[i]
		if metav1.IsControlledBy(pod, vmi) && (vmi.Status.NodeName == "" || pod.Spec.NodeName == vmi.Status.NodeName) &&
			(active == nil || objects.PodEnded(active)) {
			active = pod
		}
	}
	return active
}

// mirror copies the descheduler's two annotations downstream, and deletes them there if they are missing upstream.
func mirror(from, to *metav1.ObjectMeta) (changed bool) {
	for _, key := range []string{names.Evict, names.PreferNoEvict} {
		want, wanted := from.Annotations[key]
		have, had := to.Annotations[key]
		if changed = changed || want != have || wanted != had; wanted {
			metav1.SetMetaDataAnnotation(to, key, want)
		} else {
			delete(to.Annotations, key)
		}
	}
	return changed
}

func (s *Sim) syncVM(ctx context.Context, w *world, vm *virtv1.VirtualMachine) error {
	strategy, err := vm.RunStrategy()
	if err != nil || vm.Spec.Template == nil || vm.DeletionTimestamp != nil {
		return nil //nolint:nilerr // KubeVirt would have refused such a VM.
	}
	vmis := w.instancesOf(vm)
	switch {
	// Here a Manual VM is started once, as its owner would with virtctl.
	case len(vmis) == 0 && strategy != virtv1.RunStrategyHalted && (strategy == virtv1.RunStrategyAlways || !s.startedVMs[vm.UID]):
		err := s.client.Create(ctx, fixture.Instance(vm))
		s.startedVMs[vm.UID] = err == nil
		return client.IgnoreAlreadyExists(err)
	case len(vmis) == 0:
		return nil
	case strategy == virtv1.RunStrategyRerunOnFailure && vmis[0].Status.Phase == virtv1.Failed:
		s.startedVMs[vm.UID] = false
		return s.client.Delete(ctx, vmis[0])
	case strategy == virtv1.RunStrategyHalted, strategy == virtv1.RunStrategyAlways && vmis[0].IsFinal():
		return s.client.Delete(ctx, vmis[0])
	case mirror(&vm.Spec.Template.ObjectMeta, &vmis[0].ObjectMeta):
		return s.client.Update(ctx, vmis[0])
	}
	return nil
}

// syncVMIRS replaces a replica as soon as its pod is terminating. So a replica set fails over without fencing, and a VM does not.
func (s *Sim) syncVMIRS(ctx context.Context, w *world, set *virtv1.VirtualMachineInstanceReplicaSet) error {
	if set.Spec.Paused || set.Spec.Template == nil || set.DeletionTimestamp != nil {
		return nil
	}
	var active []*virtv1.VirtualMachineInstance
	for _, vmi := range w.instancesOf(set) {
		if vmi.IsFinal() {
			return s.client.Delete(ctx, vmi)
		}
		if pod := w.activePod(vmi); pod == nil || pod.DeletionTimestamp == nil {
			active = append(active, vmi)
		}
	}
	switch want := int(ptr.Deref(set.Spec.Replicas, 1)); {
	case len(active) < want:
		return s.client.Create(ctx, fixture.Instance(set))
	case len(active) > want:
		return s.client.Delete(ctx, active[0])
	}
	return nil
}

func (s *Sim) syncVMI(ctx context.Context, w *world, vmi *virtv1.VirtualMachineInstance) error {
	pod := w.activePod(vmi)
	switch {
	case vmi.IsFinal() || vmi.DeletionTimestamp != nil:
		return nil
	case pod == nil && vmi.Status.Phase == "":
		return s.client.Create(ctx, fixture.Launcher(vmi))
	case pod != nil && pod.Status.Phase == corev1.PodSucceeded:
		vmi.Status.Phase = virtv1.Succeeded
	case pod == nil || pod.Status.Phase == corev1.PodFailed:
		vmi.Status.Phase = virtv1.Failed
	case vmi.Status.Phase != virtv1.Running && pod.Status.Phase == corev1.PodRunning:
		fixture.MarkRunning(vmi, pod.Spec.NodeName, s.disksShared(ctx, vmi), metav1.Now().Time)
	case vmi.Status.Phase == "":
		vmi.Status.Phase = virtv1.Scheduling
	case mirror(&vmi.ObjectMeta, &pod.ObjectMeta):
		return s.client.Update(ctx, pod)
	default:
		return s.evacuate(ctx, w, vmi)
	}
	return s.client.Update(ctx, vmi)
}

func (s *Sim) disksShared(ctx context.Context, vmi *virtv1.VirtualMachineInstance) bool {
	return !slices.ContainsFunc(vmi.Spec.Volumes, func(v virtv1.Volume) bool {
		claim := &corev1.PersistentVolumeClaim{}
		return v.PersistentVolumeClaim != nil &&
			(s.client.Get(ctx, client.ObjectKey{Namespace: vmi.Namespace, Name: v.PersistentVolumeClaim.ClaimName}, claim) != nil ||
				!slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany))
	})
}

// evacuate migrates a VMI that an eviction has marked. It cannot name a destination.
func (s *Sim) evacuate(ctx context.Context, w *world, vmi *virtv1.VirtualMachineInstance) error {
	if vmi.Status.EvacuationNodeName == "" || ptr.Deref(vmi.Spec.EvictionStrategy, "") == virtv1.EvictionStrategyExternal ||
		slices.ContainsFunc(w.migrations.Items, func(m virtv1.VirtualMachineInstanceMigration) bool { return migrates(&m, vmi) }) {
		return nil
	}
	return s.client.Create(ctx, &virtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{Namespace: vmi.Namespace, GenerateName: "kubevirt-evacuation-"},
		Spec:       virtv1.VirtualMachineInstanceMigrationSpec{VMIName: vmi.Name},
	})
}
