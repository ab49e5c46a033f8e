package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/moves"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// Restraint holds the evictions of other strategies to the planner's rules. It is safe for concurrent use.
type Restraint struct {
	mu sync.Mutex
	// cluster is kept between evictions, since a strategy may want thousands that are all refused.
	cluster *snapshot.Snapshot
}

// Evict calls evict unless that would harm the pod's guest. After a restart, it waits until the guest is back.
func (r *Restraint) Evict(ctx context.Context, c *kube.Client, options Options, pod *corev1.Pod, evict func() error) error {
	if !snapshot.IsLauncher(pod) || objects.PodEnded(pod) {
		return evict()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	planned, err := r.judge(ctx, c, options, pod)
	switch {
	case err != nil:
		return fmt.Errorf("failback holds this eviction back: %w", err)
	case planned.Method == state.Migrate, options.DryRun:
		return evict()
	}
	move := moves.Describe(r.cluster, planned, names.Self().Name, time.Now())
	r.cluster = nil
	claimed := false
	_, err = store.Update(ctx, c, func(st *state.State) {
		anotherRestart := slices.ContainsFunc(st.InFlight, func(other state.Move) bool { return other.Method == state.Restart })
		claimed = !anotherRestart && st.Claim(move, len(st.InFlight)+1)
	})
	if err != nil || !claimed {
		return cmp.Or(err, errors.New("failback holds this eviction back: another restart is under way"))
	}
	evictErr := evict()
	options.Trigger = state.TriggerPolicy
	return errors.Join(evictErr, Run(ctx, c, options))
}

// judge plans on what it has kept, and plans an eviction that passes again on fresh reads.
func (r *Restraint) judge(ctx context.Context, c *kube.Client, options Options, pod *corev1.Pod) (move plan.Move, err error) {
	const keptFor = 30 * time.Second
	if r.cluster == nil || time.Since(r.cluster.TakenAt) > keptFor {
		r.cluster, err = gather.Whole(ctx, c)
		if err != nil {
			return move, err
		}
	}
	move, err = plannedEviction(r.cluster, options, pod)
	if err != nil {
		return move, err
	}
	readAt := r.cluster.TakenAt
	if err := gather.Refresh(ctx, c, r.cluster, move.Workload, sets.New(move.From), false); err != nil {
		r.cluster = nil
		return move, err
	}
	r.cluster.TakenAt = readAt
	return plannedEviction(r.cluster, options, pod)
}

func plannedEviction(s *snapshot.Snapshot, options Options, pod *corev1.Pod) (plan.Move, error) {
	p := plan.Eviction(returns.CaughtUp(s), time.Now(), snapshot.VMIOf(pod))
	switch {
	case s.Problem() != nil:
		return plan.Move{}, s.Problem()
	case s.Settings.Mode != config.Active && !options.DryRun:
		return plan.Move{}, fmt.Errorf("mode is %s", s.Settings.Mode)
	case options.JobUID != "" && s.State.CancelledJob == options.JobUID:
		return plan.Move{}, errors.New("the run has been cancelled")
	case len(p.Skips) > 0:
		return plan.Move{}, fmt.Errorf("%s: %s", p.Skips[0].Reason, p.Skips[0].Message)
	case len(p.Moves) == 0 || p.Moves[0].Workload.Pod.UID != pod.UID:
		return plan.Move{}, errors.New("the pod is not the one that its guest runs in")
	}
	return p.Moves[0], nil
}
