package snapshot

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/state"
)

// Depth says how much of a cluster Gather reads. The plan is the same at every depth.
type Depth int

// The depths.
const (
	// ForPlan reads the workloads that are away, and what bears on them.
	ForPlan Depth = iota
	// ForStatus adds what the gates of all other nodes need.
	ForStatus
	// Whole adds the workloads that are at home, and every pod.
	Whole
)

// reader fills a snapshot from concurrent requests.
type reader struct {
	client *kube.Client
	depth  Depth
	// only, if set, is the one VMI to look at.
	only Name
	// mu guards s while requests run.
	mu sync.Mutex
	s  *Snapshot
}

type step = func(context.Context) error

func together(ctx context.Context, steps ...step) error {
	const mostAtOnce = 12
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(mostAtOnce)
	for _, run := range steps {
		group.Go(func() error { return run(ctx) })
	}
	return group.Wait()
}

func (r *reader) change(edit func(*Snapshot)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(r.s)
}

func (r *reader) add(object metav1.Object) { r.change(func(s *Snapshot) { s.add(object) }) }

// Basics reads the settings, the state, the nodes and the namespaces: all that an idle tick needs.
func Basics(ctx context.Context, c *kube.Client) (*Snapshot, error) {
	r := &reader{client: c, s: New(c.Namespace)}
	if err := r.basics(ctx); err != nil {
		return nil, err
	}
	return r.s, nil
}

// Nodes reads only the nodes.
func Nodes(ctx context.Context, c *kube.Client) (*Snapshot, error) {
	r := &reader{client: c, s: New(c.Namespace)}
	return r.s, r.nodes(ctx)
}

// Gather reads what the planner needs.
func Gather(ctx context.Context, c *kube.Client, depth Depth) (*Snapshot, error) {
	return (&reader{client: c, s: New(c.Namespace), depth: depth}).gather(ctx)
}

// GatherOne reads what the planner needs for one VMI, in a cluster where no VMI was just found to be FarReaching.
func GatherOne(ctx context.Context, c *kube.Client, vmi Name) (*Snapshot, error) {
	return (&reader{client: c, s: New(c.Namespace), only: vmi}).gather(ctx)
}

func (r *reader) gather(ctx context.Context) (*Snapshot, error) {
	if err := r.basics(ctx); err != nil {
		return nil, err
	}
	r.s.Observe(r.s.TakenAt)
	if err := r.workloads(ctx); err != nil {
		return nil, err
	}
	away := r.s.Away()
	if len(away) == 0 && r.depth == ForPlan {
		return r.s, nil
	}
	preferred := sets.New[string]()
	for _, w := range away {
		// Only these can be a target, or take a restart from one.
		better := w.Ranking.Better(w.Node)
		for _, choice := range w.Ranking.Rivals(better[len(better)-1].Weight) {
			preferred.Insert(choice.Node.Name)
		}
	}
	gated := preferred
	if r.depth != ForPlan {
		gated = sets.KeySet(r.s.Nodes)
	}
	err := together(ctx, r.pods(away, preferred), r.gates(gated),
		r.migrations(kube.Query{Resource: kube.Migrations}, away...), r.budgets(away), r.migrationCRD)
	if err != nil {
		return nil, err
	}
	// Storage comes last, because a launcher pod can have claims that its VMI does not name.
	if err := r.storage(ctx, r.s.Away(), preferred); err != nil {
		return nil, err
	}
	return r.s, nil
}

// ReadGates adds what the gates of the named nodes need.
func (s *Snapshot) ReadGates(ctx context.Context, c *kube.Client, nodes sets.Set[string]) error {
	return (&reader{client: c, s: s}).gates(nodes)(ctx)
}

// Refresh rereads all that the move of one workload depends on, and the pods on the named nodes.
func (s *Snapshot) Refresh(ctx context.Context, c *kube.Client, w *Workload, nodes sets.Set[string]) error {
	r := &reader{client: c, s: s}
	maps.DeleteFunc(s.Pods, func(_ Name, pod *corev1.Pod) bool { return nodes.Has(pod.Spec.NodeName) })
	judged := sets.New(Name{Name: w.Node})
	for _, choice := range w.Ranking {
		judged.Insert(NameOf(choice.Node))
	}
	maps.DeleteFunc(s.Nodes, func(name string, _ *corev1.Node) bool { return judged.Has(Name{Name: name}) })
	s.TakenAt = time.Now()
	steps := append(r.podsOn(nodes, ""), r.settings, r.gates(nodes), r.workload(w), r.budgets([]*Workload{w}),
		r.stateThen(func(ctx context.Context) error { return fetch[corev1.Node](ctx, r, &corev1.NodeList{}, judged) }),
		r.namespaces(client.MatchingFields{"metadata.name": w.Namespace}),
		func(ctx context.Context) error { return r.storage(ctx, []*Workload{w}, nodes) })
	if err := together(ctx, steps...); err != nil {
		return err
	}
	s.Observe(s.TakenAt)
	return nil
}

func (r *reader) basics(ctx context.Context) error {
	r.s.TakenAt = time.Now()
	return together(ctx, r.settings, r.stateThen(r.nodes), r.namespaces())
}

func (r *reader) nodes(ctx context.Context) error {
	return listAll[*corev1.Node](ctx, r, &corev1.NodeList{})
}

func (r *reader) namespaces(opts ...client.ListOption) step {
	return func(ctx context.Context) error {
		return listAll[*corev1.Namespace](ctx, r, &corev1.NamespaceList{}, opts...)
	}
}

// stateThen reads the state before the nodes, so that it is never the newer of the two.
func (r *reader) stateThen(nodes step) step {
	return func(ctx context.Context) error {
		cm, err := state.Fetch(ctx, r.client)
		if err != nil {
			return err
		}
		r.add(cm)
		return nodes(ctx)
	}
}

func (r *reader) settings(ctx context.Context) error {
	cm := &corev1.ConfigMap{}
	switch err := r.client.Get(ctx, r.client.Own(names.Config), cm); {
	case apierrors.IsNotFound(err):
		r.change(func(s *Snapshot) { s.SettingsErr = NotInstalled(r.client.Namespace) })
	case err != nil:
		return fmt.Errorf("reading ConfigMap %s: %w", names.Config, err)
	default:
		r.add(cm)
	}
	return nil
}

// NotInstalled is the error for a missing failback-config.
func NotInstalled(namespace string) error {
	return fmt.Errorf("there is no ConfigMap %s in namespace %s; install failback with `kubectl apply -k`, or name its namespace with --failback-namespace",
		names.Config, namespace)
}
