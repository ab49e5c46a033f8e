package gather

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// fewEnough is how many narrow requests are cheaper than one list of everything.
const fewEnough = 8

func listAll[P client.Object](ctx context.Context, r *reader, list client.ObjectList, opts ...client.ListOption) error {
	return listSome(ctx, r, list, func(P) bool { return true }, opts...)
}

func listSome[P client.Object](ctx context.Context, r *reader, list client.ObjectList, keep func(P) bool, opts ...client.ListOption) error {
	err := kube.Each(ctx, r.client, list, func(item P) {
		if keep(item) {
			r.add(item)
		}
	}, opts...)
	if err != nil {
		kind, _ := r.client.GroupVersionKindFor(list) // Only for the message.
		return fmt.Errorf("reading the %s: %w", kind.Kind, err)
	}
	return nil
}

// fetch reads the named objects of a built-in kind, or in a whole read all of them. Missing ones are no error.
func fetch[T any, P interface {
	*T
	client.Object
}](ctx context.Context, r *reader, list client.ObjectList, wanted sets.Set[snapshot.Name]) error {
	if r.whole || len(wanted) > fewEnough {
		return listSome(ctx, r, list, func(item P) bool { return r.whole || wanted.Has(snapshot.NameOf(item)) })
	}
	var steps []step
	for name := range wanted {
		steps = append(steps, func(ctx context.Context) error {
			object := P(new(T))
			err := r.client.Get(ctx, name, object)
			if err == nil {
				r.add(object)
			}
			return client.IgnoreNotFound(err)
		})
	}
	return inParallel(steps...)(ctx)
}

// get reads one of KubeVirt's objects. A missing one is no error.
func get[T metav1.Object](r *reader, read func(context.Context, string, metav1.GetOptions) (T, error), name string) step {
	return func(ctx context.Context) error {
		object, err := read(ctx, name, metav1.GetOptions{})
		if err == nil {
			r.add(object)
		}
		return client.IgnoreNotFound(err)
	}
}

func (r *reader) getNodes(nodes sets.Set[snapshot.Name]) step {
	return func(ctx context.Context) error { return fetch[corev1.Node](ctx, r, &corev1.NodeList{}, nodes) }
}
