package mover

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
)

func (m *mover) followMigration(ctx context.Context, move state.Move) (*ending, error) {
	// The VMI is read second, so it is never older than a migration that has succeeded.
	migration, vmi := &virtv1.VirtualMachineInstanceMigration{}, &virtv1.VirtualMachineInstance{}
	err := m.client.Get(ctx, snapshot.Name{Namespace: move.Namespace, Name: move.ID}, migration)
	exists := err == nil
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if err := m.client.Get(ctx, snapshot.Name{Namespace: move.Namespace, Name: move.Name}, vmi); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if exists {
		m.started.Insert(move.ID)
	}
	running, over := vmi.UID == move.UID && vmi.Status.Phase == virtv1.Running, !exists || migration.IsFinal()
	switch {
	case running && vmi.Status.NodeName == move.To:
		if over || m.late(move) {
			return arrived, nil
		}
		return nil, nil
	case !m.started.Has(move.ID):
		return m.untouched(move), nil
	case !exists:
		return failed("someone deleted migration " + move.ID), nil
	case migration.Status.Phase == virtv1.MigrationSucceeded && running:
		return failed("the migration ended with the VM on " + vmi.Status.NodeName), nil
	case over:
		return failed("migration " + move.ID + " failed" + failureReason(migration)), nil
	}
	why, err := m.hopeless(ctx, move, running)
	if err != nil || why == "" {
		return nil, err
	}
	return failed(why + ", so the migration was cancelled"), m.cancel(ctx, migration)
}

func failureReason(migration *virtv1.VirtualMachineInstanceMigration) string {
	if s := migration.Status.MigrationState; s != nil && s.FailureReason != "" {
		return ": " + s.FailureReason
	}
	return "; `kubectl describe vmim` says why"
}

// hopeless says why an unfinished migration is not worth waiting for, or returns "".
func (m *mover) hopeless(ctx context.Context, move state.Move, running bool) (string, error) {
	home := &corev1.Node{}
	if err := m.client.Get(ctx, snapshot.Name{Name: move.To}, home); client.IgnoreNotFound(err) != nil {
		return "", err
	}
	switch ready, _ := kube.NodeReady(home); {
	case !ready || home.Status.NodeInfo.BootID != move.BootID:
		return move.To + " went down again", nil
	case !running:
		return "the VM stopped", nil
	case m.late(move):
		return fmt.Sprintf("it took over %s (moveTimeout)", m.s.Settings.MoveTimeout), nil
	}
	return "", nil
}

// cancel deletes a migration of ours. KubeVirt aborts it, and the guest runs on where it is.
func (m *mover) cancel(ctx context.Context, migration *virtv1.VirtualMachineInstanceMigration) error {
	if !kube.IsOurs(migration) {
		return nil
	}
	err := m.client.Delete(ctx, migration, client.Preconditions{UID: &migration.UID})
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("cancelling migration %s: %w", migration.Name, err)
	}
	m.strays.Insert(snapshot.NameOf(migration))
	return nil
}
