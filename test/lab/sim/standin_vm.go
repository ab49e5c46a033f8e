package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmfailback.io/failback/test/fixture"
)

type changeRequest = virtv1.VirtualMachineStateChangeRequest

func (k *standIn) syncVM(ctx context.Context, w *world, vm *virtv1.VirtualMachine) error {
	strategy, err := vm.RunStrategy()
	if err != nil || vm.Spec.Template == nil {
		return nil //nolint:nilerr // KubeVirt would have refused such a VM.
	}
	var vmi *instance
	if owned := w.instancesOf(vm); len(owned) > 0 {
		vmi = owned[0]
	}
	if vm.DeletionTimestamp != nil {
		return k.releaseVM(ctx, vm, vmi)
	}
	if !controllerutil.ContainsFinalizer(vm, virtv1.VirtualMachineControllerFinalizer) {
		controllerutil.AddFinalizer(vm, virtv1.VirtualMachineControllerFinalizer)
		if err := k.client.Update(ctx, vm); err != nil {
			return err
		}
	}

	before := vm.Status.DeepCopy()
	dropServedRequest(vm, vmi)
	countStartFailure(vm, vmi)
	liveUpdate := ptr.Deref(configurationIn(w.kubeVirts).VMRolloutStrategy, virtv1.VMRolloutStrategyLiveUpdate) == virtv1.VMRolloutStrategyLiveUpdate
	restartRequired := vmi != nil && vmi.DeletionTimestamp == nil && k.hasStagedEdits(vm, liveUpdate)
	switch {
	case vmi == nil && shouldStart(vm, strategy):
		vmi, err = k.startVM(ctx, vm)
		if err != nil {
			return client.IgnoreAlreadyExists(err)
		}
	case vmi == nil || vmi.DeletionTimestamp != nil:
	case needsRerun(vm, strategy, vmi):
		vm.Status.StateChangeRequests = []changeRequest{{Action: virtv1.StartRequest}}
	case shouldStop(vm, strategy, vmi):
		err = k.deleteOnce(ctx, vmi)
	default:
		err = k.updateLive(ctx, vm, vmi, liveUpdate && !restartRequired)
	}
	describeVM(vm, strategy, vmi, restartRequired)
	if equality.Semantic.DeepEqual(before, &vm.Status) {
		return err
	}
	return errors.Join(err, k.client.Status().Update(ctx, vm))
}

// releaseVM keeps a deleted VM until its VMI has gone.
func (k *standIn) releaseVM(ctx context.Context, vm *virtv1.VirtualMachine, vmi *instance) error {
	if vmi != nil {
		return k.deleteOnce(ctx, vmi)
	}
	delete(k.startedWith, vm.UID)
	controllerutil.RemoveFinalizer(vm, virtv1.VirtualMachineControllerFinalizer)
	return k.client.Update(ctx, vm)
}

func nextRequest(vm *virtv1.VirtualMachine) changeRequest {
	if len(vm.Status.StateChangeRequests) == 0 {
		return changeRequest{}
	}
	return vm.Status.StateChangeRequests[0]
}

func stopRequested(vm *virtv1.VirtualMachine, vmi *instance) bool {
	request := nextRequest(vm)
	return request.Action == virtv1.StopRequest && vmi != nil && ptr.Deref(request.UID, "") == vmi.UID
}

func dropServedRequest(vm *virtv1.VirtualMachine, vmi *instance) {
	action := nextRequest(vm).Action
	stopped := action == virtv1.StopRequest && !stopRequested(vm, vmi)
	started := action == virtv1.StartRequest && vmi != nil && vmi.DeletionTimestamp == nil && !vmi.IsFinal()
	if stopped || started {
		vm.Status.StateChangeRequests = slices.Delete(vm.Status.StateChangeRequests, 0, 1)
	}
}

func backingOff(vm *virtv1.VirtualMachine) bool {
	return vm.Status.StartFailure != nil && time.Now().Before(vm.Status.StartFailure.RetryAfterTimestamp.Time)
}

func shouldStart(vm *virtv1.VirtualMachine, strategy virtv1.VirtualMachineRunStrategy) bool {
	requested := nextRequest(vm).Action == virtv1.StartRequest
	switch strategy {
	case virtv1.RunStrategyAlways:
		return !backingOff(vm)
	case virtv1.RunStrategyRerunOnFailure:
		strategyIsNew := vm.Status.RunStrategy != strategy
		return (requested || strategyIsNew) && !backingOff(vm)
	case virtv1.RunStrategyManual:
		return requested
	}
	return strategy == virtv1.RunStrategyOnce
}

// needsRerun holds until the start request is stored, so that the failed VMI is not deleted first.
func needsRerun(vm *virtv1.VirtualMachine, strategy virtv1.VirtualMachineRunStrategy, vmi *instance) bool {
	return strategy == virtv1.RunStrategyRerunOnFailure && vmi.Status.Phase == virtv1.Failed && len(vm.Status.StateChangeRequests) == 0
}

func shouldStop(vm *virtv1.VirtualMachine, strategy virtv1.VirtualMachineRunStrategy, vmi *instance) bool {
	switch strategy {
	case virtv1.RunStrategyAlways, virtv1.RunStrategyRerunOnFailure:
		return stopRequested(vm, vmi) || vmi.IsFinal()
	case virtv1.RunStrategyManual:
		return stopRequested(vm, vmi)
	}
	return strategy == virtv1.RunStrategyHalted
}

func (k *standIn) startVM(ctx context.Context, vm *virtv1.VirtualMachine) (*instance, error) {
	vmi := fixture.Instance(vm)
	if err := k.client.Create(ctx, vmi); err != nil {
		return nil, err
	}
	k.startedWith[vm.UID] = vm.Spec.Template.Spec.DeepCopy()
	return vmi, nil
}

func copyPlacement(from, to *virtv1.VirtualMachineInstanceSpec) {
	to.NodeSelector, to.Affinity, to.Tolerations = from.NodeSelector, from.Affinity, from.Tolerations
}

// hasStagedEdits says whether the template has edits that only the next VMI will get.
func (k *standIn) hasStagedEdits(vm *virtv1.VirtualMachine, liveUpdate bool) bool {
	running := k.startedWith[vm.UID].DeepCopy()
	if running == nil {
		return false
	}
	if liveUpdate {
		copyPlacement(&vm.Spec.Template.Spec, running)
	}
	return !equality.Semantic.DeepEqual(running, &vm.Spec.Template.Spec)
}

// updateLive passes the template's edits on to the VMI. The pod keeps the placement that it was made with.
func (k *standIn) updateLive(ctx context.Context, vm *virtv1.VirtualMachine, vmi *instance, withPlacement bool) error {
	updated := vmi.DeepCopy()
	mirror(&vm.Spec.Template.ObjectMeta, &updated.ObjectMeta)
	if withPlacement && !isMigrating(vmi) {
		copyPlacement(vm.Spec.Template.Spec.DeepCopy(), &updated.Spec)
	}
	if equality.Semantic.DeepEqual(vmi, updated) {
		return nil
	}
	return k.client.Update(ctx, updated)
}
