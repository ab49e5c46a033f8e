// Package migration creates, cancels and watches failback's own migrations.
package migration

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

var ours = labels.Set{names.ManagedBy: names.ManagedByUs}

// Create starts a move's migration, aimed at the node with the given hostname label.
func Create(ctx context.Context, c *kube.Client, move state.Move, hostname string) error {
	migration := &virtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{Namespace: move.Namespace, Name: move.ID, Labels: ours},
		Spec:       virtv1.VirtualMachineInstanceMigrationSpec{VMIName: move.Name, AddedNodeSelector: labels.Set{corev1.LabelHostname: hostname}},
	}
	// If no run is there to give way, KubeVirt would wait five minutes for room, and hold a drain for as long.
	metav1.SetMetaDataAnnotation(&migration.ObjectMeta, virtv1.MigrationUnschedulablePodTimeoutSecondsAnnotation, "30")
	// Strict validation makes a KubeVirt that cannot aim refuse the migration, not run it blind.
	_, err := c.KubeVirt.VirtualMachineInstanceMigrations(move.Namespace).Create(ctx, migration, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	return err
}

// Cancel deletes a migration, if it is still the one with that UID.
func Cancel(ctx context.Context, c *kube.Client, name types.NamespacedName, uid types.UID) error {
	err := c.KubeVirt.VirtualMachineInstanceMigrations(name.Namespace).Delete(ctx, name.Name, *metav1.NewPreconditionDeleteOptions(string(uid)))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("cancelling migration %s: %w", name, err)
	}
	return nil
}

// WakeAtEnds wakes the waker whenever one of ours finishes or goes, until ctx ends.
func WakeAtEnds(ctx context.Context, c *kube.Client, waker *kube.Waker) {
	open := func(ctx context.Context) (watch.Interface, error) {
		return c.KubeVirt.VirtualMachineInstanceMigrations("").Watch(ctx, metav1.ListOptions{LabelSelector: ours.String()})
	}
	waker.Watch(ctx, open, func(event watch.Event) bool {
		migration, ok := event.Object.(*virtv1.VirtualMachineInstanceMigration)
		return ok && (migration.IsFinal() || event.Type == watch.Deleted)
	})
}
