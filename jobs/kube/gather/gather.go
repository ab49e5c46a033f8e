// Package gather reads a cluster into a snapshot. There are two ways, Narrow and Whole, and both give the same plan.
package gather

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// reader fills a snapshot from concurrent requests.
type reader struct {
	client *kube.Client
	// whole keeps every object, and not only those that can bear on a plan.
	whole bool
	// placing lists every VM in scope, with its home.
	placing bool
	// evacuating is a node whose VMs are read as if they were away, or "".
	evacuating string
	// wideAffinity says that some VMI has affinity that reaches past its node, so that pods anywhere may bar a move.
	wideAffinity bool
	// mu guards s while requests run.
	mu sync.Mutex
	s  *snapshot.Snapshot
}

func newReader(c *kube.Client) *reader {
	r := &reader{client: c, s: snapshot.New(c.Namespace)}
	r.s.TakenAt = time.Now()
	return r
}

type step = func(context.Context) error

func inParallel(steps ...step) step {
	return func(ctx context.Context) error {
		const mostAtOnce = 12
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(mostAtOnce)
		for _, run := range steps {
			group.Go(func() error { return run(ctx) })
		}
		return group.Wait()
	}
}

func inOrder(steps ...step) step {
	return func(ctx context.Context) error {
		for _, run := range steps {
			if err := run(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func (r *reader) read(ctx context.Context, steps ...step) (*snapshot.Snapshot, error) {
	if err := inOrder(steps...)(ctx); err != nil {
		return nil, err
	}
	return r.s, nil
}

func (r *reader) change(edit func(*snapshot.Snapshot)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(r.s)
}

func (r *reader) add(object metav1.Object) { r.change(func(s *snapshot.Snapshot) { s.Add(object) }) }

// Nodes reads only the nodes.
func Nodes(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	r := newReader(c)
	return r.read(ctx, listAll[corev1.Node](r))
}

// Basics reads the Job, the settings, the state, the nodes and the namespaces: all that an idle tick needs.
// It also reads the restarted VMs that may be down, and those that wait for a decision.
func Basics(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	r := newReader(c)
	// The Job comes first, so that the state holds all that a finished one did.
	return r.read(ctx, r.job, r.basics, r.down, r.parked)
}

// Narrow reads the workloads that are away, and what bears on their moves.
func Narrow(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	r := newReader(c)
	return r.read(ctx, r.cluster)
}

// ForRun returns Narrow, or for an evacuation a read of the VMs on its node, and where they could go.
func ForRun(request state.Request) func(context.Context, *kube.Client) (*snapshot.Snapshot, error) {
	return func(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
		r := newReader(c)
		r.evacuating = request.Evacuate
		return r.read(ctx, r.cluster)
	}
}

// Whole also reads the workloads that are at home, every pod, and the Job.
func Whole(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	r := newReader(c)
	r.whole, r.placing = true, true
	return r.read(ctx, r.job, r.cluster)
}

// ForForecast is Whole, with the kinds that only the forecast of a drain needs.
func ForForecast(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	s, err := Whole(ctx, c)
	if err != nil {
		return nil, err
	}
	r, steps := &reader{client: c, s: s}, []step(nil)
	for _, kind := range snapshot.Kinds {
		if kind.OnlyForecasts {
			steps = append(steps, r.optional(kind.Optional.Part(&s.Parts), r.list(kind, func(snapshot.Object) bool { return true })))
		}
	}
	return r.read(ctx, steps...)
}

// ForStatus is Narrow, with the Job, the gates of all nodes, and the placements.
func ForStatus(ctx context.Context, c *kube.Client) (*snapshot.Snapshot, error) {
	r := newReader(c)
	r.placing = true
	return r.read(ctx, r.job, r.cluster, func(ctx context.Context) error { return r.gates(sets.KeySet(r.s.Nodes))(ctx) })
}

// Gates adds to a snapshot what the gates of the named nodes need.
func Gates(ctx context.Context, c *kube.Client, s *snapshot.Snapshot, nodes sets.Set[string]) error {
	return (&reader{client: c, s: s}).gates(nodes)(ctx)
}

func (r *reader) cluster(ctx context.Context) error {
	if err := inOrder(r.basics, r.keeper, r.workloads, r.down, r.restarting)(ctx); err != nil {
		return err
	}
	r.s.Parts.Workloads.Status = snapshot.Read
	away := r.mayMove()
	if len(away) == 0 && !r.whole {
		return nil
	}
	targets := r.targetsOf(away)
	judged := targets
	if r.evacuating != "" { // The scheduler may put a restarted VM anywhere.
		judged = sets.KeySet(r.s.Nodes)
	}
	return inOrder(
		inParallel(r.pods(away, targets), r.gates(judged), r.migrations(away), r.listedKinds(away...), r.migrationCRD()),
		// Storage comes last, because a launcher pod can have claims that its VMI does not name.
		func(ctx context.Context) error { return r.storage(ctx, r.mayMove(), judged) },
	)(ctx)
}

func (r *reader) mayMove() []*home.Workload {
	if r.evacuating != "" {
		return home.On(r.s, r.evacuating)
	}
	return home.Away(r.s)
}

// targetsOf returns the nodes that could take one of the workloads, or take a restart from such a node.
func (r *reader) targetsOf(away []*home.Workload) sets.Set[string] {
	if r.whole {
		return sets.KeySet(r.s.Nodes)
	}
	targets := sets.New[string]()
	if r.evacuating != "" || r.s.Settings.MakeRoom && home.MayBlockEachOther(away) {
		targets.Insert(r.s.Refuges()...)
	}
	for _, w := range away {
		better := w.Ranking.Better(w.Node)
		if len(better) == 0 { // It is at home, or its home is gone.
			continue
		}
		for _, choice := range slices.Concat(better, w.Ranking.Rivals(better[len(better)-1].Weight)) {
			targets.Insert(choice.Node.Name)
		}
	}
	return targets
}

func (r *reader) basics(ctx context.Context) error {
	// The state and the homes come before the nodes, so that they are never the newer.
	return inParallel(inOrder(inParallel(inOrder(r.settings, r.homes), r.state), listAll[corev1.Node](r)), listAll[corev1.Namespace](r))(ctx)
}

func (r *reader) state(ctx context.Context) error {
	cm, err := store.Fetch(ctx, r.client)
	if err == nil {
		r.add(cm)
	}
	return err
}

func (r *reader) settings(ctx context.Context) error {
	cm := &corev1.ConfigMap{}
	switch err := r.client.Get(ctx, r.client.Own(names.Config), cm); {
	case apierrors.IsNotFound(err):
		r.change(func(s *snapshot.Snapshot) { s.SettingsErr = NotInstalled(r.client.Namespace) })
	case err != nil:
		return fmt.Errorf("reading ConfigMap %s: %w", names.Config, err)
	default:
		r.add(cm)
	}
	return nil
}

// NotInstalled is the error for a missing failback-config.
func NotInstalled(namespace string) error {
	return fmt.Errorf("there is no ConfigMap %s in namespace %s. If `kubectl get mutatingwebhookconfiguration %s` finds nothing, install failback. "+
		"Otherwise do not install it again: leave out --failback-namespace and $%s, or give the namespace that it is in", names.Config, namespace, names.Webhook, names.EnvNamespace)
}
