package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
)

// MigrationsOf returns a query for the migrations of one VMI. Its answer may hold those of others too.
func MigrationsOf(vmi types.NamespacedName) Query {
	q := Query{Namespace: vmi.Namespace}
	if vmi.Name != "" && len(validation.IsValidLabelValue(vmi.Name)) == 0 {
		q.LabelSelector = virtv1.MigrationSelectorLabel + "=" + vmi.Name
	}
	return q
}

// Guest is what a VM, a VMIRS and a VMI have in common.
type Guest struct {
	metav1.ObjectMeta
	// Template is nil for a VMI.
	Template *virtv1.VirtualMachineInstanceTemplateSpec
}

// GetGuest reads a VM, a VMIRS or a VMI.
func (c *Client) GetGuest(ctx context.Context, kind string, name types.NamespacedName) (Guest, error) {
	switch kind {
	case names.KindVM:
		vm, err := c.KubeVirt.VirtualMachines(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		return Guest{vm.ObjectMeta, vm.Spec.Template}, err
	case names.KindVMIRS:
		set, err := c.KubeVirt.VirtualMachineInstanceReplicaSets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		return Guest{set.ObjectMeta, set.Spec.Template}, err
	default:
		vmi, err := c.KubeVirt.VirtualMachineInstances(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		return Guest{ObjectMeta: vmi.ObjectMeta}, err
	}
}

// PatchGuest applies a JSON merge patch to a VM, a VMIRS or a VMI. Custom resources refuse strategic ones.
func (c *Client) PatchGuest(ctx context.Context, kind string, name types.NamespacedName, patch []byte, options metav1.PatchOptions) (err error) {
	switch kind {
	case names.KindVM:
		_, err = c.KubeVirt.VirtualMachines(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch, options)
	case names.KindVMIRS:
		_, err = c.KubeVirt.VirtualMachineInstanceReplicaSets(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch, options)
	default:
		_, err = c.KubeVirt.VirtualMachineInstances(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch, options)
	}
	return err
}

// DryRun returns the value of a request's dryRun option.
func DryRun(wanted bool) []string {
	if wanted {
		return []string{metav1.DryRunAll}
	}
	return nil
}
