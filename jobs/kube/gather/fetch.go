package gather

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// fewEnough is how many narrow requests are cheaper than one list of everything.
const fewEnough = 8

// list adds the objects of a kind that keep accepts.
func (r *reader) list(kind *snapshot.Kind, keep func(snapshot.Object) bool, opts ...client.ListOption) step {
	return func(ctx context.Context) error {
		return kube.EachOf(ctx, r.client, kind, func(object snapshot.Object) {
			if keep(object) {
				r.add(object)
			}
		}, opts...)
	}
}

func listSome[T any](r *reader, keep func(*T) bool, opts ...client.ListOption) step {
	return r.list(snapshot.KindOf[T](), func(object snapshot.Object) bool { return keep(any(object).(*T)) }, opts...)
}

func listAll[T any](r *reader, opts ...client.ListOption) step {
	return listSome(r, func(*T) bool { return true }, opts...)
}

func (r *reader) forget(kind *snapshot.Kind, which func(snapshot.Object) bool) step {
	return func(context.Context) error {
		r.change(func(s *snapshot.Snapshot) { kind.Forget(s, which) })
		return nil
	}
}

// get reads one object. A missing one is no error. One whose namespace is not known is looked for in all.
func get[T any](r *reader, name snapshot.Name) step {
	kind := snapshot.KindOf[T]()
	if name.Namespace == "" && !kind.ClusterScoped {
		return listAll[T](r, client.MatchingFields{"metadata.name": name.Name})
	}
	return func(ctx context.Context) error {
		object := kind.New().(client.Object)
		err := r.client.Get(ctx, name, object)
		if err == nil {
			r.add(object)
		}
		return client.IgnoreNotFound(err)
	}
}

// fetch reads the named objects afresh, or in a whole read all of the kind.
func fetch[T any](r *reader, wanted sets.Set[snapshot.Name]) step {
	kind := snapshot.KindOf[T]()
	isWanted := func(object snapshot.Object) bool {
		return wanted.Has(snapshot.NameOf(object)) || wanted.Has(snapshot.Name{Name: object.GetName()})
	}
	if r.whole || len(wanted) > fewEnough {
		return inOrder(r.forget(kind, isWanted), r.list(kind, func(object snapshot.Object) bool { return r.whole || isWanted(object) }))
	}
	var gets []step
	for name := range wanted {
		gets = append(gets, get[T](r, name))
	}
	return inOrder(r.forget(kind, isWanted), inParallel(gets...))
}

// listedKinds reads afresh what could stop the move of a workload: each kind that the table marks as Listed.
func (r *reader) listedKinds(away ...*home.Workload) step {
	namespaces := sets.New[string]()
	for _, w := range away {
		namespaces.Insert(w.Namespace)
	}
	var steps []step
	for _, kind := range snapshot.Kinds {
		if kind.Listed == 0 {
			continue
		}
		everywhere, namespace := r.whole || kind.Listed == snapshot.Everywhere, ""
		if !everywhere && len(namespaces) == 1 {
			namespace = away[0].Namespace
		}
		inReach := func(object snapshot.Object) bool { return everywhere || namespaces.Has(object.GetNamespace()) }
		read := inOrder(r.forget(kind, inReach), r.list(kind, inReach, client.InNamespace(namespace)))
		if kind.Optional != nil {
			read = r.optional(kind.Optional.Part(&r.s.Parts), read)
		}
		steps = append(steps, read)
	}
	return inParallel(steps...)
}
