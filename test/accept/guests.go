package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// guest is one copy of the user's VM.
type guest struct {
	key client.ObjectKey
	// instance is its VMI. Another would mean a restart.
	instance types.UID
}

func (r *run) owns(namespace, name string) bool {
	return namespace == r.namespace && strings.HasPrefix(name, r.id+"-")
}

// startGuests pins fresh copies to the node only until they run, so that failback has nothing but its memory to go by.
func (r *run) startGuests(ctx context.Context, story string) error {
	r.guests = nil
	r.willUndo(fmt.Sprintf("the VMs %s-* in namespace %s", r.id, r.namespace), func(ctx context.Context) error {
		return r.until(ctx, "the VMs are deleted", r.guestsGone)
	})
	for n := 1; n <= copies; n++ {
		vm := r.copyOfVM(fmt.Sprintf("%s-%s-%d", r.id, story, n))
		if err := r.client.Create(context.WithoutCancel(ctx), vm); err != nil {
			return fmt.Errorf("creating VirtualMachine %s: %w", vm.Name, err)
		}
		r.guests = append(r.guests, guest{key: client.ObjectKeyFromObject(vm)})
	}
	if err := r.until(ctx, fmt.Sprintf("%d VMs run on node %s", copies, r.node), r.started); err != nil {
		return err
	}
	if err := r.until(ctx, "nothing pins them there", r.unpinned); err != nil {
		return err
	}
	return r.until(ctx, "failback remembers their home", r.remembered)
}

// each checks every guest's VMI, and returns the gravest complaint.
func (r *run) each(ctx context.Context, check func(*guest, *virtv1.VirtualMachineInstance) error) (first error) {
	for i := range r.guests {
		g, vmi := &r.guests[i], &virtv1.VirtualMachineInstance{}
		err := r.client.Get(ctx, g.key, vmi)
		if apierrors.IsNotFound(err) {
			err = r.whyNoInstance(ctx, g)
		} else if err == nil {
			err = check(g, vmi)
		}
		_, grave := errors.AsType[hopeless](err)
		if grave || err != nil && first == nil {
			first = fmt.Errorf("%s: %w", g.key.Name, err)
		}
	}
	return first
}

func (r *run) whyNoInstance(ctx context.Context, g *guest) error {
	vm := &virtv1.VirtualMachine{}
	if err := r.client.Get(ctx, g.key, vm); err != nil {
		return err
	}
	return fmt.Errorf("it has no VMI, and its status is %q %s", vm.Status.PrintableStatus, objects.VMCondition(vm, virtv1.VirtualMachineFailure).Message)
}

func running(vmi *virtv1.VirtualMachineInstance) error {
	ready := objects.VMICondition(vmi, virtv1.VirtualMachineInstanceReady)
	if vmi.Status.Phase == virtv1.Running && ready.Status == corev1.ConditionTrue {
		return nil
	}
	why := []string{fmt.Sprintf("it is not Ready, in phase %q", vmi.Status.Phase)}
	for _, condition := range vmi.Status.Conditions {
		if condition.Status == corev1.ConditionFalse && condition.Message != "" {
			why = append(why, condition.Message)
		}
	}
	return errors.New(strings.Join(why, "; "))
}

func (g *guest) neverRestarted(vmi *virtv1.VirtualMachineInstance) error {
	if vmi.UID != g.instance || vmi.IsFinal() {
		return hopeless{errors.New("its guest was shut down or restarted")}
	}
	return nil
}

func (r *run) started(ctx context.Context) error {
	return r.each(ctx, func(g *guest, vmi *virtv1.VirtualMachineInstance) error {
		g.instance = vmi.UID
		if migratable := objects.VMICondition(vmi, virtv1.VirtualMachineInstanceIsMigratable); migratable.Status == corev1.ConditionFalse {
			return hopeless{fmt.Errorf("it cannot live-migrate (%s: %s); give a VM that can", migratable.Reason, migratable.Message)}
		}
		return running(vmi)
	})
}

func (r *run) unpinned(ctx context.Context) error {
	unpin := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"nodeSelector":{%q:null}}}}}`, corev1.LabelHostname)
	return r.each(ctx, func(g *guest, vmi *virtv1.VirtualMachineInstance) error {
		if _, pinned := vmi.Spec.NodeSelector[corev1.LabelHostname]; !pinned {
			return nil
		}
		vm := &virtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: g.key.Namespace, Name: g.key.Name}}
		if err := r.client.Patch(ctx, vm, client.RawPatch(types.MergePatchType, unpin)); err != nil {
			return err
		}
		return errors.New("KubeVirt has not taken the nodeSelector off its VMI")
	})
}

func (r *run) remembered(ctx context.Context) error {
	s, err := gather.ForStatus(ctx, r.client)
	if err != nil {
		return err
	}
	if s.State.SucceededAt.IsZero() {
		return errors.New("boot-watch has not run yet")
	}
	for _, g := range r.guests {
		known := slices.ContainsFunc(s.Placements, func(p snapshot.Placement) bool {
			return p.Namespace == g.key.Namespace && p.Name == g.key.Name && p.Home == r.node
		})
		if !known {
			return fmt.Errorf("the home of %s is not on record; run `failback check`", g.key.Name)
		}
	}
	return nil
}

// launchers lists the copies' pods that have not ended.
func (r *run) launchers(ctx context.Context) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := r.client.List(ctx, &pods, client.InNamespace(r.namespace), r.labels())
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return objects.PodEnded(&pod) }), err
}

// evicted does to the copies what a drain would, and returns nil once they run elsewhere.
func (r *run) evicted(ctx context.Context) error {
	return r.each(ctx, func(g *guest, vmi *virtv1.VirtualMachineInstance) error {
		if err := g.neverRestarted(vmi); err != nil {
			return err
		}
		if vmi.Status.NodeName != r.node {
			return running(vmi)
		}
		if !vmi.IsMarkedForEviction() {
			if err := r.evict(ctx, vmi); err != nil {
				return err
			}
		}
		return errors.New("it has not migrated yet; another node must be able to take it")
	})
}

func (r *run) evict(ctx context.Context, vmi *virtv1.VirtualMachineInstance) error {
	pods, err := r.launchers(ctx)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if pod.Spec.NodeName != r.node || !metav1.IsControlledBy(&pod, vmi) {
			continue
		}
		// KubeVirt refuses the eviction, and migrates the guest instead.
		if err := r.client.SubResource("eviction").Create(ctx, &pod, &policyv1.Eviction{}); err != nil && !apierrors.IsTooManyRequests(err) {
			return err
		}
	}
	return nil
}

func (r *run) onePodEach(ctx context.Context) error {
	pods, err := r.launchers(ctx)
	if err == nil && len(pods) != copies {
		return fmt.Errorf("%d VMs have %d pods", copies, len(pods))
	}
	return err
}

func (r *run) failedOver(ctx context.Context) error {
	return r.each(ctx, func(g *guest, vmi *virtv1.VirtualMachineInstance) error {
		if vmi.Status.NodeName == r.node {
			return errors.New("its VMI is still on the dead node")
		}
		g.instance = vmi.UID
		return running(vmi)
	})
}

func (r *run) allHome(ctx context.Context) error {
	err := r.each(ctx, func(g *guest, vmi *virtv1.VirtualMachineInstance) error {
		if err := g.neverRestarted(vmi); err != nil {
			return err
		}
		if vmi.Status.NodeName != r.node {
			return errors.New("it is on node " + vmi.Status.NodeName)
		}
		return running(vmi)
	})
	if err != nil {
		return fmt.Errorf("%w%s", err, r.reasons(ctx))
	}
	return nil
}

// reasons quotes `failback status` on the first copy that is away.
func (r *run) reasons(ctx context.Context) string {
	s, err := gather.ForStatus(ctx, r.client)
	if err != nil {
		return ""
	}
	for _, row := range report.StatusOf(s, s.TakenAt).Away {
		if r.owns(row.Namespace, row.Name) {
			return fmt.Sprintf("; failback says %s: %s", row.Reason, row.Message)
		}
	}
	return ""
}

// guestsGone deletes the copies, and returns nil once all that was made for them has gone.
func (r *run) guestsGone(ctx context.Context) error {
	inNamespace := client.InNamespace(r.namespace)
	if err := r.client.DeleteAllOf(ctx, &virtv1.VirtualMachine{}, inNamespace, r.labels()); err != nil {
		return err
	}
	if err := r.noneLeft(ctx, "VirtualMachine", &virtv1.VirtualMachineList{}); err != nil {
		return err
	}
	if err := r.noneLeft(ctx, "VMI", &virtv1.VirtualMachineInstanceList{}); err != nil {
		return err
	}
	return errors.Join(r.migrationsGone(ctx), r.noneLeft(ctx, "pod", &corev1.PodList{}), r.noneLeft(ctx, "claim", &corev1.PersistentVolumeClaimList{}))
}

// noneLeft goes by name, since KubeVirt puts the VM's into those of its pods and claims, but not always its labels.
func (r *run) noneLeft(ctx context.Context, kind string, list client.ObjectList) error {
	if err := r.client.List(ctx, list, client.InNamespace(r.namespace)); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		if object, ok := item.(metav1.Object); ok && strings.Contains(object.GetName(), r.id+"-") {
			return fmt.Errorf("%s %s is still there", kind, object.GetName())
		}
		return nil
	})
}

// migrationsGone strips finalizers too: KubeVirt never releases a migration that has outlived its VMI.
func (r *run) migrationsGone(ctx context.Context) (left error) {
	var migrations virtv1.VirtualMachineInstanceMigrationList
	if err := r.client.List(ctx, &migrations, client.InNamespace(r.namespace)); err != nil {
		return err
	}
	release := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
	for _, m := range migrations.Items {
		if r.owns(m.Namespace, m.Spec.VMIName) {
			left = errors.Join(fmt.Errorf("migration %s is still there", m.Name), r.client.Delete(ctx, &m), r.client.Patch(ctx, &m, release))
		}
	}
	return left
}
