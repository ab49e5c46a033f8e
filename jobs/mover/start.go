package mover

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
)

// start makes one move, if it still holds.
func (m *mover) start(ctx context.Context, queued plan.Move) error {
	planned, pod, err := m.recheck(ctx, queued)
	if err != nil || m.halted != nil {
		return err
	}
	if m.dequeue(queued); pod == nil {
		return nil
	}
	move, err := m.describe(ctx, planned)
	if err != nil {
		return err
	}
	claimed, slots := false, m.s.Settings.MaxParallel-len(m.strays)
	err = m.update(ctx, func(st *state.State) {
		st.Open(m.run)
		claimed = st.Claim(move, slots)
	})
	if err != nil || !claimed {
		return err
	}
	if move.Method == state.Migrate {
		err = m.migrate(ctx, move)
	} else {
		err = m.Evictor.Evict(ctx, pod)
	}
	if err != nil {
		m.startErrs[move.ID] = err
		return nil //nolint:nilerr // The request may have got through all the same. Following the move finds out.
	}
	m.started.Insert(move.ID)
	m.log.Info("Moving", tripFields(move.Trip)...)
	m.tell(ctx, move, kube.Event{Reason: "MovingHome", Message: fmt.Sprintf("Moving %s/%s from %s to %s (%s).", move.Namespace, move.Name, move.From, move.To, move.Method)})
	return nil
}

// recheck plans the one move again on fresh reads. The pod is nil if the move no longer holds.
func (m *mover) recheck(ctx context.Context, queued plan.Move) (plan.Move, *corev1.Pod, error) {
	if m.JobUID != "" {
		job, err := trigger.Current(ctx, m.client)
		if err != nil {
			return plan.Move{}, nil, err
		}
		if !trigger.Active(job) || job.UID != m.JobUID {
			return plan.Move{}, nil, errReplaced
		}
	}
	if err := m.s.Refresh(ctx, m.client, queued.Workload, sets.New(queued.From, queued.To)); err != nil {
		return plan.Move{}, nil, err
	}
	if m.checkMode(); m.halted != nil {
		return plan.Move{}, nil, m.s.StateErr
	}
	p := plan.Make(m.s, time.Now(), plan.Options{Only: queued.Workload, Target: func(node string) bool { return node == queued.To && m.mayTarget(node) }})
	if len(p.Moves) == 0 {
		m.log.Info("Dropped a move that no longer holds", append(tripFields(queued.Trip), "reasons", plan.Summary(p.Skips))...)
		return plan.Move{}, nil, nil
	}
	// Filters get the whole pod, not the snapshot's trimmed one.
	move, pod := p.Moves[0], &corev1.Pod{}
	if err := m.client.Get(ctx, snapshot.NameOf(move.Workload.Pod), pod); err != nil {
		return plan.Move{}, nil, client.IgnoreNotFound(err)
	}
	if !m.Evictor.Allows(pod) {
		m.log.Info("The policy's filters forbid a move", tripFields(move.Trip)...)
		m.attempts[move.Workload.UID] = mostAttempts
		return plan.Move{}, nil, nil
	}
	return move, pod, nil
}

// describe notes all that any run needs to follow the move.
func (m *mover) describe(ctx context.Context, planned plan.Move) (state.Move, error) {
	const idLength = 10
	w := planned.Workload
	key, _ := snapshot.HistoryKey(w)
	move := state.Move{
		Trip: planned.Trip, ID: "failback-" + rand.String(idLength), Key: key, Kind: w.Kind(), UID: w.UID, Created: w.CreationTimestamp.UTC(),
		Pod: w.Pod.Name, Subject: w.Subject(), Weight: w.Ranking.Weight(planned.To), BootID: m.s.Nodes[planned.To].Status.NodeInfo.BootID,
		Footprint: planned.Footprint, StartedAt: time.Now().UTC().Truncate(time.Second),
	}
	switch {
	case w.VMIRS != nil:
		move.Selector = metav1.FormatLabelSelector(w.VMIRS.Spec.Selector)
	case w.ReplicaSet != nil:
		move.Selector = metav1.FormatLabelSelector(w.ReplicaSet.Spec.Selector)
	}
	if move.Selector == "" || move.Method != state.Restart {
		return move, nil
	}
	before, err := m.census(ctx, move)
	move.Siblings, move.AtHome = before.live, before.atHome
	return move, err
}

func (m *mover) migrate(ctx context.Context, move state.Move) error {
	migration := &virtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{Namespace: move.Namespace, Name: move.ID, Labels: map[string]string{names.ManagedBy: names.ManagedByUs}},
		Spec: virtv1.VirtualMachineInstanceMigrationSpec{
			VMIName:           move.Name,
			AddedNodeSelector: map[string]string{corev1.LabelHostname: m.s.Nodes[move.To].Labels[corev1.LabelHostname]},
		},
	}
	// Strict validation makes a KubeVirt that cannot aim refuse the migration, not run it blind.
	err := m.client.Create(ctx, migration, client.FieldValidation(metav1.FieldValidationStrict))
	if kube.Refused(err) {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}

// tell puts an event on the VM and on its home.
func (m *mover) tell(ctx context.Context, move state.Move, event kube.Event) {
	event.About = move.Subject
	m.client.Emit(ctx, event)
	if node := m.s.Nodes[move.To]; node != nil {
		event.About = kube.NodeRef(node)
		m.client.Emit(ctx, event)
	}
}
