package snapshot

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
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

// fetch reads the named objects of a built-in kind, or at depth Whole all of them. Missing ones are no error.
func fetch[T any, P interface {
	*T
	client.Object
}](ctx context.Context, r *reader, list client.ObjectList, wanted sets.Set[Name]) error {
	if r.depth == Whole || len(wanted) > fewEnough {
		return listSome(ctx, r, list, func(item P) bool { return r.depth == Whole || wanted.Has(NameOf(item)) })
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
	return together(ctx, steps...)
}

type customObject[T any] interface {
	*T
	metav1.Object
}

// listCustom reads the custom resources that keep accepts. A kind that is not installed has none.
func listCustom[T any, P customObject[T]](ctx context.Context, r *reader, q kube.Query, keep func(P) bool) error {
	return client.IgnoreNotFound(kube.EachJSON(ctx, r.client, q, func(item *T) error {
		if keep == nil || keep(item) {
			r.add(P(item))
		}
		return nil
	}))
}

// getCustom reads one custom resource. A missing one is no error.
func getCustom[T any, P customObject[T]](ctx context.Context, r *reader, q kube.Query, name string) error {
	object, err := kube.GetJSON[T](ctx, r.client, q, name)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		r.add(P(object))
	}
	return err
}
