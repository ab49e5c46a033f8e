// Package bootwatch is what the CronJob runs: notice returns, backfill, wait for the gates, plan,
// and start the Job. All that it knows is in the state, so it may be killed at any point.
package bootwatch

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
)

// longestWait ends a run well before the CronJob's deadline. The next tick waits on.
const longestWait = 55 * time.Minute

// Options are what the manifests decide.
type Options struct {
	// SelfHeal restores the Job's ServiceAccount, ClusterRole and binding if they are missing.
	SelfHeal bool
}

type watcher struct {
	client  *kube.Client
	options Options
	log     klog.Logger
	started time.Time
	// planned is the digest of the gates at the last plan, and plannedAt its time.
	planned      state.Key
	plannedAt    time.Time
	observedAt   time.Time
	backfilledAt time.Time
	succeededAt  time.Time
	waited       bool
	jobs         int
}

// Run does one tick's work. It returns nil if another boot-watch is at work, or if ctx is cancelled.
func Run(ctx context.Context, c *kube.Client, options Options) error {
	self := names.Self()
	w := &watcher{client: c, options: options, started: time.Now()}
	w.log = klog.FromContext(ctx).WithValues("run", self.Name, "kubernetesNode", self.KubernetesNode)
	held, err := withLease(klog.NewContext(ctx, w.log), c, self, w.watch)
	switch {
	case ctx.Err() != nil:
		w.log.Info("Boot-watch was told to stop; what is owed stays owed")
	case err != nil:
		return err
	case !held:
		w.log.Info("Another boot-watch is at work")
	default:
		w.log.Info("Boot-watch finished", "jobsStarted", w.jobs, "took", time.Since(w.started).Round(time.Millisecond).String())
	}
	return nil
}

func (w *watcher) watch(ctx context.Context) error {
	alarm := newAlarm(w.client)
	defer alarm.stop()
	for {
		began := time.Now()
		view, err := w.pass(ctx)
		if err != nil {
			return err
		}
		settings := view.s.Settings
		left := min(settings.ReadyTimeout, longestWait) - time.Since(w.started)
		// A gate that opened under a running Job may have come too late for it.
		unplanned := w.waited && trigger.Active(view.job) && view.digest() != w.planned
		if len(view.closed()) == 0 && !unplanned || left <= 0 {
			return nil
		}
		w.waited = true
		alarm.set(ctx, view.closed())
		if err := alarm.wait(ctx, time.Since(began), min(left, settings.PollInterval, view.untilOpening())); err != nil {
			return err
		}
	}
}

// pass looks at the cluster once, and does what is due.
func (w *watcher) pass(ctx context.Context) (*view, error) {
	s, err := snapshot.Basics(ctx, w.client)
	if err != nil {
		return nil, err
	}
	if s.StateErr != nil {
		return nil, s.StateErr
	}
	noticed, err := w.observe(ctx, s)
	if err != nil {
		return nil, err
	}
	v := &view{s: s, gates: map[string]gates.Gate{}}
	if idle(s) && !noticed {
		return v, nil
	}
	refresh := noticed || backfillDue(s)
	if refresh {
		w.backfill(ctx, s)
	}
	if s.SettingsErr != nil {
		return nil, s.SettingsErr
	}
	if err := w.look(ctx, v); err != nil {
		return nil, err
	}
	if trigger.Active(v.job) {
		return v, w.succeed(ctx)
	}
	// While this run waits, it holds the Lease and so stands in for the ticks that it shuts out.
	due := v.digest() != w.planned || !s.TakenAt.Before(s.Settings.NextTick(w.plannedAt))
	if refresh || due && (len(v.gates) > 0 || periodic(s) || len(s.State.InFlight) > 0) {
		w.planned, w.plannedAt = v.digest(), s.TakenAt
		if err := w.serve(ctx, v); err != nil {
			return nil, err
		}
	}
	return v, w.succeed(ctx)
}

// observe stores the returns before anything is done about them. On an idle tick it is the only write.
func (w *watcher) observe(ctx context.Context, s *snapshot.Snapshot) (noticed bool, err error) {
	if time.Since(w.observedAt) < s.Settings.PollInterval {
		// A busy node wakes a waiting run often, and mostly only the clocks have moved.
		if s.State.Observe(s.Nodes, s.GoodSettings(), s.TakenAt); !s.State.JustReturned() && !idle(s) {
			return false, nil
		}
	}
	w.observedAt = s.TakenAt
	var notices []state.Notice
	_, err = state.Update(ctx, w.client, func(st *state.State) {
		s.State, notices = st, st.Observe(s.Nodes, s.GoodSettings(), s.TakenAt)
		if s.SettingsErr == nil {
			st.Scope = new(append(config.Scope{}, s.Settings.Namespaces...))
			st.Forget(s.TakenAt.Add(-max(s.Settings.Backoff.Window, s.Settings.Backoff.Max)))
		}
		if idle(s) {
			st.SucceededAt = st.ObservedAt
		}
	})
	if err != nil {
		return false, err
	}
	for _, notice := range notices {
		w.log.Info("A node has returned", "node", notice.Node.Name, "event", notice.Event)
		w.client.Emit(ctx, kube.Event{About: kube.NodeRef(notice.Node), Reason: "ReturnNoticed",
			Message: "The node is back (" + string(notice.Event) + "). Its VMs come home once its gates are open."})
	}
	return len(notices) > 0, nil
}

// look reads the Job and the gates of the nodes that are worth waiting for.
func (w *watcher) look(ctx context.Context, v *view) error {
	var jobErr, gatesErr error
	v.job, jobErr = trigger.Current(ctx, w.client)
	if nodes := expected(v.s); len(nodes) > 0 {
		gatesErr = v.s.ReadGates(ctx, w.client, nodes)
		keeper := gates.New(v.s, v.s.TakenAt)
		for name := range nodes {
			v.gates[name] = keeper.Check(v.s.Nodes[name])
		}
	}
	return errors.Join(jobErr, gatesErr)
}

// succeed stores the time for the dead-man alert, without writing on every wake.
func (w *watcher) succeed(ctx context.Context) error {
	const often = 30 * time.Second
	if time.Since(w.succeededAt) < often {
		return nil
	}
	w.succeededAt = time.Now()
	_, err := state.Update(ctx, w.client, func(st *state.State) { st.SucceededAt = w.succeededAt.UTC().Truncate(time.Second) })
	return err
}

// view is what one pass saw.
type view struct {
	s   *snapshot.Snapshot
	job *batchv1.Job
	// gates holds those of the expected nodes.
	gates map[string]gates.Gate
}

func (v *view) closed() sets.Set[string] {
	closed := sets.New[string]()
	for name, gate := range v.gates {
		if !gate.Open {
			closed.Insert(name)
		}
	}
	return closed
}

// untilOpening returns how long it is until time alone opens a gate.
func (v *view) untilOpening() time.Duration {
	soonest := longestWait
	for _, gate := range v.gates {
		if !gate.OpensAt.IsZero() {
			soonest = min(soonest, time.Until(gate.OpensAt))
		}
	}
	return soonest
}

// digest changes whenever a new plan could come out differently for a node that is waited for.
func (v *view) digest() state.Key {
	parts := []string{string(v.s.Settings.Mode)}
	for _, name := range sets.List(sets.KeySet(v.gates)) {
		parts = append(parts, name, string(v.gates[name].Name), gates.Format(v.s.State.Nodes[name].Owed.Since))
	}
	return state.KeyOf(parts...)
}

// acting reports whether moves could start now.
func acting(s *snapshot.Snapshot) bool {
	return s.Problem() == nil && s.Settings.Mode != config.Paused && s.Settings.InWindow(s.TakenAt)
}

func periodic(s *snapshot.Snapshot) bool { return acting(s) && s.Settings.On(config.Periodic) }

// expected returns the owed nodes that could be served now or soon.
func expected(s *snapshot.Snapshot) sets.Set[string] {
	nodes := sets.New[string]()
	if !acting(s) {
		return nodes
	}
	for name, record := range s.State.Nodes {
		if node := s.Nodes[name]; node != nil && record.Owed != nil && !record.Parked(node, s.TakenAt) {
			nodes.Insert(name)
		}
	}
	return nodes
}

func idle(s *snapshot.Snapshot) bool {
	return s.SettingsErr == nil && len(expected(s)) == 0 && !periodic(s) && len(s.State.InFlight) == 0 && !backfillDue(s)
}
