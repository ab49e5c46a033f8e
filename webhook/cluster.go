package webhook

import (
	"context"
	"sync/atomic"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// cluster is all that the webhook caches: the namespaces' labels, three objects of its own, and perhaps the placements.
type cluster struct {
	client     *kube.Client
	namespaces cache.Store
	informers  []cache.Controller

	// settings are the last good ones that this process has seen, or nil.
	settings    atomic.Pointer[config.Settings]
	settingsBad atomic.Bool
	// state is nil while it is missing or unusable.
	state   atomic.Pointer[state.Summary]
	cronJob atomic.Pointer[batchv1.CronJob]
	// placements is nil while rememberHomes is off.
	placements atomic.Pointer[placements]
	// changed signals a new value of settings or cronJob, and settingsChanged one of settings.
	changed, settingsChanged chan struct{}
}

func newCluster(c *kube.Client) *cluster {
	cl := &cluster{client: c, changed: make(chan struct{}, 1), settingsChanged: make(chan struct{}, 1)}
	cl.settingsBad.Store(true)
	cl.namespaces = follow(cl, metadataOf(corev1.SchemeGroupVersion.WithKind("Namespace")), "", func(*metav1.PartialObjectMetadata) { cl.scopeChanged() })
	follow(cl, &corev1.ConfigMapList{}, names.Config, cl.setSettings)
	follow(cl, &corev1.ConfigMapList{}, names.State, cl.setState)
	follow(cl, &batchv1.CronJobList{}, names.BootWatch, func(cronJob *batchv1.CronJob) {
		cl.cronJob.Store(cronJob)
		cl.signal()
	})
	return cl
}

func follow[T any, P interface {
	*T
	client.Object
}](cl *cluster, empty client.ObjectList, name string, set func(P)) cache.Store {
	store, informer := inform(cl.client, empty, name, set)
	cl.informers = append(cl.informers, informer)
	return store
}

// inform calls set with each version of the named object, and with nil when it is deleted. With no
// name it follows a whole cluster-scoped kind. Asking by name lets RBAC be limited to that name.
func inform[T any, P interface {
	*T
	client.Object
}](c *kube.Client, empty client.ObjectList, name string, set func(P)) (cache.Store, cache.Controller) {
	request := func(raw metav1.ListOptions) (client.ObjectList, *client.ListOptions) {
		list, _ := empty.DeepCopyObject().(client.ObjectList)
		options := &client.ListOptions{Raw: &raw}
		if name != "" {
			options.Namespace, options.FieldSelector = c.Namespace, fields.OneTermEqualSelector("metadata.name", name)
		}
		return list, options
	}
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: P(new(T)),
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
				list, options := request(raw)
				return list, c.List(ctx, list, options)
			},
			WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
				list, options := request(raw)
				return c.Watch(ctx, list, options)
			},
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { set(object.(P)) },
			UpdateFunc: func(_, object any) { set(object.(P)) },
			DeleteFunc: func(any) { set(nil) },
		},
	})
}

func (cl *cluster) start(ctx context.Context) {
	for _, informer := range cl.informers {
		go informer.RunWithContext(ctx)
	}
}

func (cl *cluster) synced() bool {
	for _, informer := range cl.informers {
		if !informer.HasSynced() {
			return false
		}
	}
	return true
}

func (cl *cluster) signal() { signal(cl.changed) }

func signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

func (cl *cluster) scopeChanged() {
	if p := cl.placements.Load(); p != nil {
		signal(p.changed)
	}
}

// covers returns a test for the namespaces in scope.
func (cl *cluster) covers() func(string) bool {
	scope, _ := cl.scope()
	covered := sets.New[string]()
	for _, object := range cl.namespaces.List() {
		if namespace := object.(metav1.Object); scope.Covers(namespace, cl.client.Namespace) {
			covered.Insert(namespace.GetName())
		}
	}
	return covered.Has
}

func (cl *cluster) setSettings(cm *corev1.ConfigMap) {
	if cm == nil {
		cl.settingsBad.Store(true)
		return
	}
	settings, err := config.Parse(cm)
	if cl.settingsBad.Store(err != nil); err != nil {
		klog.ErrorS(err, "Stamping goes on with the last good settings")
		return
	}
	cl.settings.Store(&settings)
	cl.signal()
	signal(cl.settingsChanged)
	cl.scopeChanged()
}

func (cl *cluster) setState(cm *corev1.ConfigMap) {
	if cm == nil {
		cl.state.Store(nil)
		return
	}
	summary, _ := state.Summarize(cm) // Boot-watch and `status` report an unusable state.
	cl.state.Store(summary)
	cm.Data, cm.BinaryData = nil, nil // The informer would hold up to a MiB that nothing reads again.
}

// scope falls back on what boot-watch stored, for a process that started under bad settings.
func (cl *cluster) scope() (scope config.Scope, known bool) {
	if settings := cl.settings.Load(); settings != nil {
		return settings.Namespaces, true
	}
	if st := cl.state.Load(); st != nil && st.Scope != nil {
		return *st.Scope, true
	}
	return nil, false
}

// inScope reads only the cache. A namespace made a moment ago gets a short time to arrive there.
func (cl *cluster) inScope(ctx context.Context, name string) (covered, known bool) {
	const every, patience = 10 * time.Millisecond, 500 * time.Millisecond
	var namespace metav1.Object
	cached := func(context.Context) (bool, error) {
		object, _, err := cl.namespaces.GetByKey(name)
		namespace, _ = object.(metav1.Object)
		return namespace != nil, err
	}
	if found, _ := cached(ctx); !found && wait.PollUntilContextTimeout(ctx, every, patience, false, cached) != nil {
		return false, false
	}
	scope, known := cl.scope()
	covered = scope.Covers(namespace, cl.client.Namespace)
	return covered, known || covered
}
