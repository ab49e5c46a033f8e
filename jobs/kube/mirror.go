package kube

import (
	"context"
	"maps"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Mirror keeps a few facts about every object of a kind. For 10,000 VMs and their VMIs, an informer with a transform
// peaks 19 MiB higher, and 67 MiB where the API server cannot stream a list. Either is more than the webhook can spare.
type Mirror[T any] struct {
	// Reduce returns the facts about an object, and Changed is called when any have changed.
	Reduce  func(client.Object) T
	Changed func()

	mu    sync.RWMutex
	items map[types.UID]T
}

// Synced reports whether the kind has been listed.
func (m *Mirror[T]) Synced() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.items != nil
}

// Get returns the facts about one object.
func (m *Mirror[T]) Get(uid types.UID) (facts T, found bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	facts, found = m.items[uid]
	return facts, found
}

// All yields the facts about every object. The loop must not call the mirror.
func (m *Mirror[T]) All(yield func(T) bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	maps.Values(m.items)(yield)
}

// Run follows the kind until ctx ends.
func (m *Mirror[T]) Run(ctx context.Context, c *Client, empty client.ObjectList) {
	const retryAfter = 2 * time.Second
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		resourceVersion, err := m.list(ctx, c, empty)
		if err == nil {
			err = m.watch(ctx, c, empty, resourceVersion)
		}
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not follow a kind; listing it again")
		}
	}, retryAfter)
}

func (m *Mirror[T]) list(ctx context.Context, c *Client, empty client.ObjectList) (resourceVersion string, err error) {
	const smallPage = 100
	items := map[types.UID]T{}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		err := c.List(ctx, page, client.Limit(smallPage), client.Continue(options.Continue))
		resourceVersion = page.GetResourceVersion()
		return page, err
	})
	pages.PageBufferSize = 0
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := item.(client.Object)
		items[object.GetUID()] = m.Reduce(object)
		return nil
	})
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	m.items = items
	m.mu.Unlock()
	m.Changed()
	return resourceVersion, nil
}

func (m *Mirror[T]) watch(ctx context.Context, c *Client, empty client.ObjectList, resourceVersion string) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, resourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			return c.Watch(ctx, empty.DeepCopyObject().(client.ObjectList), &client.ListOptions{Raw: &raw})
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, isObject := event.Object.(client.Object)
		if !isObject {
			return apierrors.FromObject(event.Object)
		}
		if m.update(object, event.Type == watch.Deleted) {
			m.Changed()
		}
	}
	return nil
}

func (m *Mirror[T]) update(object client.Object, deleted bool) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if deleted {
		delete(m.items, object.GetUID())
		return true
	}
	before := m.items[object.GetUID()]
	after := m.Reduce(object)
	m.items[object.GetUID()] = after
	return !reflect.DeepEqual(before, after)
}
