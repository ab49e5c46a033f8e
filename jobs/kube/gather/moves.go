package gather

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/recovery"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Refresh rereads all that the move of one workload depends on: the Job, if the caller is part of one, then
// the settings, the state, the workload's family and storage, and the given nodes with their pods.
func Refresh(ctx context.Context, c *kube.Client, s *snapshot.Snapshot, w *home.Workload, nodes sets.Set[string], inJob bool) error {
	r := &reader{client: c, s: s}
	s.TakenAt = time.Now()
	if inJob {
		if err := r.bareJob(ctx); err != nil {
			return err
		}
	}
	judged := sets.New(snapshot.Name{Name: w.Node})
	for _, choice := range w.Ranking {
		judged.Insert(snapshot.NameOf(choice.Node))
	}
	maps.DeleteFunc(s.Pods, func(_ snapshot.Name, pod *corev1.Pod) bool { return nodes.Has(pod.Spec.NodeName) })
	only := []*home.Workload{w}
	steps := []step{
		r.podsOn(nodes, ""), r.keeper, inOrder(inParallel(inOrder(r.settings, r.homes), r.state), fetch[corev1.Node](r, judged)),
		r.gates(nodes), r.family(w.Family()), r.listedKinds(w), listAll[corev1.Namespace](r, client.MatchingFields{"metadata.name": w.Namespace}),
		func(ctx context.Context) error { return r.storage(ctx, only, nodes) },
	}
	if w.VM != nil && objects.PoolOf(w.VM) != "" {
		steps = append(steps, r.pool(w.Namespace, objects.PoolOf(w.VM)))
	}
	if w.VMI != nil {
		maps.DeleteFunc(s.Pods, func(_ snapshot.Name, pod *corev1.Pod) bool { return snapshot.VMIOf(pod) == snapshot.NameOf(w) })
		launchers := listAll[corev1.Pod](r, client.InNamespace(w.Namespace), client.MatchingLabels{virtv1.CreatedByLabel: string(w.UID)})
		itsOwn := &client.ListOptions{Namespace: w.Namespace, Raw: new(kube.MigrationsOf(snapshot.NameOf(w)).Options())}
		steps = append(steps, launchers, r.migrations(only, itsOwn))
	}
	return inOrder(inParallel(steps...), r.down)(ctx)
}

// Moves reads the settings, the state, and what the cluster shows of each move in flight and of the named migrations.
func Moves(ctx context.Context, c *kube.Client, migrations sets.Set[snapshot.Name], inJob bool) (*snapshot.Snapshot, error) {
	r := newReader(c)
	steps := []step{r.settings, inOrder(r.state, r.inFlight)}
	for name := range migrations {
		steps = append(steps, get[virtv1.VirtualMachineInstanceMigration](r, name))
	}
	if inJob {
		steps = append(steps, r.bareJob)
	}
	return r.read(ctx, inParallel(steps...), r.nodesOfMoves, r.whyPending)
}

func (r *reader) inFlight(ctx context.Context) error {
	var steps []step
	for _, move := range r.s.State.InFlight {
		if move.Method == state.Migrate {
			// The VMI is read second, so it is never older than a migration that has succeeded.
			migration := get[virtv1.VirtualMachineInstanceMigration](r, snapshot.Name{Namespace: move.Namespace, Name: move.ID})
			steps = append(steps, inOrder(migration, get[virtv1.VirtualMachineInstance](r, snapshot.Name{Namespace: move.Namespace, Name: move.Name})))
			continue
		}
		steps = append(steps, r.family(move.Family()), get[corev1.Pod](r, snapshot.Name{Namespace: move.Namespace, Name: move.Pod}))
	}
	return inParallel(steps...)(ctx)
}

// nodesOfMoves reads the targets, and the nodes that restarted guests have landed on.
func (r *reader) nodesOfMoves(ctx context.Context) error {
	nodes := sets.New[snapshot.Name]()
	for _, move := range r.s.State.InFlight {
		nodes.Insert(snapshot.Name{Name: move.From}, snapshot.Name{Name: cmp.Or(move.To, move.From)})
		if move.Method != state.Restart {
			continue
		}
		if guest := recovery.Of(r.s, move); guest.Stage == recovery.Back {
			nodes.Insert(snapshot.Name{Name: guest.Replacement.Node})
		}
	}
	return fetch[corev1.Node](r, nodes)(ctx)
}

// whyPending reads what may keep a migration from copying: its target pod, a drain, or other migrations.
func (r *reader) whyPending(ctx context.Context) error {
	var steps []step
	queued := false
	for _, move := range r.s.State.InFlight {
		migration := r.s.Migrations[snapshot.Name{Namespace: move.Namespace, Name: move.ID}]
		if migration == nil || migration.IsFinal() || migration.Status.Phase == virtv1.MigrationRunning {
			continue
		}
		target := listAll[corev1.Pod](r, client.InNamespace(move.Namespace), client.MatchingLabels{virtv1.MigrationJobLabel: string(migration.UID)})
		steps = append(steps, r.optional(&r.s.Parts.KubeVirt, r.kubeVirt), target)
		queued = queued || objects.MigrationIsPending(migration) && move.Unexcused(r.s.TakenAt) >= state.ExcuseEvery
	}
	if queued {
		steps = append(steps, listSome(r, func(m *virtv1.VirtualMachineInstanceMigration) bool {
			return !m.IsFinal() && !objects.MigrationIsPending(m)
		}))
	}
	return inOrder(steps...)(ctx)
}

// down reads the families of the restarted guests that have not been seen to come back.
func (r *reader) down(ctx context.Context) error {
	r.s.Parts.Down.Status = snapshot.Read
	return r.familiesOf(r.s.State.Watched())(ctx)
}

func (r *reader) parked(ctx context.Context) error {
	var steps []step
	for _, family := range r.s.State.Parked.Families {
		steps = append(steps, r.family(family))
	}
	return inParallel(steps...)(ctx)
}

// restarting reads the replicas of the restarts in flight, by which a plan knows their new pods.
func (r *reader) restarting(ctx context.Context) error {
	return r.familiesOf(slices.DeleteFunc(slices.Clone(r.s.State.InFlight), func(move state.Move) bool {
		return move.Method != state.Restart || move.Subject.Kind != names.KindVMIRS
	}))(ctx)
}

func (r *reader) familiesOf(moves []state.Move) step {
	var steps []step
	for _, move := range moves {
		steps = append(steps, r.family(move.Family()))
	}
	return inParallel(steps...)
}
