// Package mover carries out the plan: plan, move a few, confirm that they are home, repeat, record.
// A move is stored before it starts, so any later run can see it to its end.
package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/plan"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
	"vmfailback.io/failback/jobs/trigger"
)

const (
	// outageFor is how long the API server may be away. A refusal gets less: just after a restart,
	// the server refuses what it will allow once it has read its RBAC rules.
	outageFor  = 2 * time.Minute
	refusedFor = 10 * time.Second
	// replanEvery is how soon a long run learns of another node's return.
	replanEvery = 30 * time.Second
)

// Evictor is the descheduler's say in a move.
type Evictor interface {
	// Allows runs the profile's filters.
	Allows(pod *corev1.Pod) bool
	// Evict restarts the pod. It returns ErrLimit or ErrRefused, wrapped, if it knows that nothing happened.
	Evict(ctx context.Context, pod *corev1.Pod) error
}

// The errors of an Evictor.
var (
	ErrLimit   = errors.New("the policy's eviction limit is reached")
	ErrRefused = errors.New("the cluster refused")
)

// Options say what kind of run this is.
type Options struct {
	Trigger state.Trigger
	// JobUID is the Job that this process belongs to, if any.
	JobUID  types.UID
	Lead    trigger.Lead
	Evictor Evictor
	// DryRun logs the plan and writes nothing.
	DryRun bool
}

type mover struct {
	Options
	client *kube.Client
	log    klog.Logger
	run    state.Run
	// s is the cluster as last read, with the state as last stored.
	s *snapshot.Snapshot

	queue     []plan.Move
	skipped   int
	plannedAt time.Time
	// stale says that something has happened since the last plan.
	stale bool
	// partial says that the plan covers only the lead.
	partial bool
	// halted is why no further move may start.
	halted error

	// attempts counts the tries for each workload, and proven and stopped hold the targets where
	// a move has succeeded or failed.
	attempts        map[types.UID]int
	proven, stopped sets.Set[string]
	// started holds the moves that are known to have begun, and startErrs what went wrong with others.
	started   sets.Set[string]
	startErrs map[string]error
	// strays are unfinished migrations of ours that the state no longer lists. They still take a slot.
	strays   sets.Set[snapshot.Name]
	moved    int
	failures []error
}

var (
	errReplaced = errors.New("the Job has been replaced, so this run leaves the rest to the new one")
	// errInactive ends a run without failing it.
	errInactive = errors.New("mode is not active")
)

// Run moves VMs home until none can move. It fails if any move did.
func Run(ctx context.Context, c *kube.Client, options Options) error {
	self := names.Self()
	m := &mover{
		Options: options, client: c, stale: true,
		log:      klog.FromContext(ctx).WithValues("run", self.Name, "kubernetesNode", self.KubernetesNode),
		run:      state.Run{Identity: self, JobUID: options.JobUID, Trigger: options.Trigger, StartedAt: time.Now().UTC().Truncate(time.Second)},
		attempts: map[types.UID]int{}, proven: sets.New[string](), stopped: sets.New[string](),
		started: sets.New[string](), startErrs: map[string]error{}, strays: sets.New[snapshot.Name](),
	}
	ctx = klog.NewContext(ctx, m.log)
	if options.DryRun {
		return m.preview(ctx)
	}
	err := errors.Join(m.work(ctx), m.failure())
	err = errors.Join(err, m.finish(ctx, err))
	m.log.Info("Run finished", "trigger", m.Trigger, "mode", m.run.Mode, "moved", m.moved, "failed", len(m.failures), "skipped", m.skipped,
		"took", time.Since(m.run.StartedAt).Round(time.Second).String(), "error", kube.OneLine(err))
	return err
}

func (m *mover) preview(ctx context.Context) error {
	m.Lead = trigger.Lead{}
	if err := m.replan(ctx); err != nil {
		return err
	}
	for _, move := range m.queue {
		m.log.Info("Would move, but this is a dry run", tripFields(move.Trip)...)
	}
	return m.s.Problem()
}

func (m *mover) work(ctx context.Context) error {
	for lastGood := time.Now(); ; {
		done, err := m.step(ctx)
		pause := m.pollInterval()
		switch {
		case ctx.Err() != nil:
			return errors.New("the run was told to stop; the next one takes over the moves in flight")
		case done:
			return err
		case err == nil:
			lastGood = time.Now()
		case errors.Is(err, errReplaced), errors.Is(err, state.ErrUnusable),
			time.Since(lastGood) > outageFor, kube.Refused(err) && time.Since(lastGood) > refusedFor:
			return err
		default:
			m.log.Error(err, "Trying again")
			m.stale, pause = true, time.Second
			m.plannedAt = time.Time{} // A read that failed half way leaves the snapshot in no state to be trusted.
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// step ends the moves that are over and starts those that can start.
func (m *mover) step(ctx context.Context) (done bool, err error) {
	if m.plannedAt.IsZero() {
		if err := m.replan(ctx); err != nil {
			return false, err
		}
	}
	if err := m.followAll(ctx); err != nil {
		return false, err
	}
	for m.halted == nil && m.inFlight() < m.s.Settings.MaxParallel {
		move, found := m.peek()
		switch old := time.Since(m.plannedAt) > replanEvery; {
		// A recheck reads the pods of two nodes, which is too little for a move that depends on all others.
		case old, found && move.Footprint.Alone && m.stale, !found && (m.partial || m.stale && m.inFlight() == 0):
			err = m.replan(ctx)
		case found:
			err = m.start(ctx, move)
		default:
			return len(m.s.State.InFlight) == 0 && !m.stale, nil
		}
		if err != nil {
			return false, err
		}
	}
	if m.halted == nil || len(m.s.State.InFlight) > 0 {
		return false, nil
	}
	if errors.Is(m.halted, errInactive) {
		return true, nil
	}
	return true, m.halted
}

func (m *mover) inFlight() int { return len(m.s.State.InFlight) + len(m.strays) }

// pollInterval is short while moves are young, since many take only seconds.
func (m *mover) pollInterval() time.Duration {
	const shortest, longest = 100 * time.Millisecond, 2 * time.Second
	interval := longest
	if m.s == nil {
		return interval
	}
	for _, move := range m.s.State.InFlight {
		interval = min(interval, time.Since(move.StartedAt)/10)
	}
	return max(interval, shortest)
}

func (m *mover) update(ctx context.Context, change func(*state.State)) error {
	stored, err := state.Update(ctx, m.client, change)
	if err == nil && m.s != nil {
		m.s.State = stored
	}
	return err
}

func (m *mover) failure() error {
	if len(m.failures) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d moves failed, first %w", len(m.failures), len(m.failures)+m.moved, m.failures[0])
}

// finish records the run, also when it was told to stop.
func (m *mover) finish(ctx context.Context, runErr error) error {
	if errors.Is(runErr, state.ErrUnusable) {
		return nil
	}
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	var away map[string]int
	if m.s != nil && !m.stale && !m.partial && m.s.Problem() == nil {
		away = plan.TakeSurvey(m.s, time.Now()).CountAway()
	}
	return m.update(ctx, func(st *state.State) {
		run := st.Open(m.run)
		if m.run.Mode == config.Report {
			plan.Plan{Moves: m.queue}.Record(run)
		}
		run.FinishedAt, run.Skipped = time.Now().UTC().Truncate(time.Second), m.skipped
		run.Error = fmt.Sprintf("%.500s", kube.OneLine(runErr))
		if away != nil {
			st.Counts.Away = away
		}
	})
}

func tripFields(trip state.Trip) []any {
	return []any{"vm", trip.Namespace + "/" + trip.Name, "from", trip.From, "to", trip.To, "method", trip.Method}
}
