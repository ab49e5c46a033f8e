package bootwatch

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

// mostNodesWatched bounds the watches. The poll covers the other nodes.
const mostNodesWatched = 8

// alarm wakes a waiting run when something that a gate reads has changed. It is only a hint:
// a watch that fails costs time, and nothing else.
type alarm struct {
	client *kube.Client
	rung   chan struct{}
	nodes  sets.Set[string]
	stop   context.CancelFunc
}

func newAlarm(c *kube.Client) *alarm {
	return &alarm{client: c, rung: make(chan struct{}, 1), stop: func() {}}
}

// set watches for the given nodes. A new watch starts by listing what exists, which rings once, so
// no change since the last pass is missed.
func (a *alarm) set(ctx context.Context, nodes sets.Set[string]) {
	if a.nodes != nil && a.nodes.Equal(nodes) {
		return
	}
	a.stop()
	a.nodes = nodes
	ctx, a.stop = context.WithCancel(ctx)
	core, own := corev1.SchemeGroupVersion.WithKind, client.InNamespace(a.client.Namespace)
	named := func(name string) client.MatchingFields { return client.MatchingFields{"metadata.name": name} }
	go a.listen(ctx, core("ConfigMapList"), own, named(names.Config))
	go a.listen(ctx, batchv1.SchemeGroupVersion.WithKind("JobList"), own, named(names.Descheduler))
	go a.listen(ctx, virtv1.GroupVersion.WithKind("KubeVirtList"))
	for _, node := range sets.List(nodes)[:min(len(nodes), mostNodesWatched)] {
		go a.listen(ctx, core("NodeList"), named(node))
		go a.listen(ctx, kube.Longhorn.WithKind("NodeList"), named(node))
		go a.listen(ctx, core("PodList"), client.MatchingFields{"spec.nodeName": node})
	}
}

func (a *alarm) listen(ctx context.Context, kind schema.GroupVersionKind, opts ...client.ListOption) {
	const reconnectAfter = 15 * time.Second
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		watcher, err := a.client.Watch(ctx, list, opts...)
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Polling instead of watching", "kind", kind.GroupKind().String(), "cause", kube.OneLine(err))
			return
		}
		defer watcher.Stop()
		for range watcher.ResultChan() {
			select {
			case a.rung <- struct{}{}:
			default:
			}
		}
	}, reconnectAfter)
}

// wait returns at a ring or after the longest time. It first rests for as long as the last pass
// worked, so that a busy cluster cannot keep boot-watch spinning.
func (a *alarm) wait(ctx context.Context, worked, longest time.Duration) error {
	const leastRest = 50 * time.Millisecond
	timeout, rest := time.After(longest), time.After(max(worked, leastRest))
	var rung <-chan struct{}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout:
			return nil
		case <-rest:
			rung = a.rung
		case <-rung:
			return nil
		}
	}
}
