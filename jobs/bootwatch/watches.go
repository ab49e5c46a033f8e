package bootwatch

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// mostNodesWatched bounds the watches. The poll covers the other nodes.
const mostNodesWatched = 8

// gateWatches wakes a waiting tick when something that a gate reads has changed.
type gateWatches struct {
	client *kube.Client
	waker  *kube.Waker
	nodes  sets.Set[string]
	stop   context.CancelFunc
}

// set watches for the given nodes, until ctx ends or other nodes are set.
func (g *gateWatches) set(ctx context.Context, nodes sets.Set[string]) {
	if g.stop != nil {
		if g.nodes.Equal(nodes) {
			return
		}
		g.stop()
	}
	g.nodes = nodes
	ctx, g.stop = context.WithCancel(ctx)
	own := client.InNamespace(g.client.Namespace)
	g.watch(ctx, snapshot.KindOf[corev1.ConfigMap]().GVK(), own, client.MatchingFields{"metadata.name": names.Config})
	g.watch(ctx, batchv1.SchemeGroupVersion.WithKind("Job"), own, client.MatchingFields{"metadata.name": names.Descheduler})
	for _, kind := range snapshot.Kinds {
		switch kind.Watch {
		case snapshot.WatchAll:
			g.watch(ctx, kind.GVK())
		case snapshot.WatchByName, snapshot.WatchByNode:
			for _, node := range sets.List(nodes)[:min(len(nodes), mostNodesWatched)] {
				g.watch(ctx, kind.GVK(), client.MatchingFields{string(kind.Watch): node})
			}
		}
	}
}

func (g *gateWatches) watch(ctx context.Context, kind schema.GroupVersionKind, opts ...client.ListOption) {
	kind.Kind += "List"
	open := func(ctx context.Context) (watch.Interface, error) {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		return g.client.Watch(ctx, list, opts...)
	}
	g.waker.Watch(ctx, open, func(watch.Event) bool { return true })
}
