package kube

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize bounds the memory that one response takes.
const pageSize = 500

// Custom resources that failback reads as JSON.
var (
	VMs             = virtv1.GroupVersion.WithResource("virtualmachines")
	VMIs            = virtv1.GroupVersion.WithResource("virtualmachineinstances")
	LonghornNodes   = Longhorn.WithResource("nodes")
	LonghornVolumes = Longhorn.WithResource("volumes")
	CRDs            = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
)

// Each lists a built-in kind page by page. An item that visit keeps pins its whole page: keep a copy.
func Each[T runtime.Object](ctx context.Context, c *Client, empty client.ObjectList, visit func(T), opts ...client.ListOption) error {
	for next := ""; ; {
		page, _ := empty.DeepCopyObject().(client.ObjectList)
		if err := c.List(ctx, page, append([]client.ListOption{client.Limit(pageSize), client.Continue(next)}, opts...)...); err != nil {
			return err
		}
		err := meta.EachListItem(page, func(object runtime.Object) error {
			item, ok := object.(T)
			if !ok {
				return fmt.Errorf("%T holds a %T", page, object)
			}
			visit(item)
			return nil
		})
		if next = page.GetContinue(); err != nil || next == "" {
			return err
		}
	}
}

// Query names custom resources. An empty Namespace means all of them.
type Query struct {
	Resource      schema.GroupVersionResource
	Namespace     string
	LabelSelector string
	// Name narrows a list to one name, which finds an object whose namespace is not known.
	Name string
}

// Options returns the query's selectors.
func (q Query) Options() metav1.ListOptions {
	options := metav1.ListOptions{LabelSelector: q.LabelSelector}
	if q.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", q.Name).String()
	}
	return options
}

func (c *Client) request(q Query) *rest.Request {
	request := c.raw.Get().AbsPath("/apis", q.Resource.Group, q.Resource.Version).SetHeader("Accept", "application/json")
	if c.uncompressed {
		request.SetHeader("Accept-Encoding", "identity")
	}
	return request.NamespaceIfScoped(q.Namespace, q.Namespace != "").Resource(q.Resource.Resource)
}

// Stream lists VMs or VMIs, the two lists that grow with the cluster. It decodes only the fields that T has,
// while a page is still arriving, and so never holds its text.
func Stream[T any](ctx context.Context, c *Client, q Query, visit func(*T) error) error {
	return eachPage(c, q, visit, func(request *rest.Request, into *page[T]) error {
		body, err := request.Stream(ctx)
		if err != nil {
			return err
		}
		return errors.Join(json.UnmarshalRead(body, into, onePass), body.Close())
	})
}

// EachJSON lists a custom resource for which there is no client, decoding only the fields that T has.
func EachJSON[T any](ctx context.Context, c *Client, q Query, visit func(*T) error) error {
	return eachPage(c, q, visit, func(request *rest.Request, into *page[T]) error { return decode(ctx, request, into) })
}

// GetJSON reads one such resource.
func GetJSON[T any](ctx context.Context, c *Client, q Query, name string) (*T, error) {
	object := new(T)
	if err := decode(ctx, c.request(q).Name(name), object); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", q.Resource.GroupResource(), name, err)
	}
	return object, nil
}

type page[T any] struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []*T            `json:"items"`
}

func eachPage[T any](c *Client, q Query, visit func(*T) error, read func(*rest.Request, *page[T]) error) error {
	options := q.Options()
	options.Limit = pageSize
	for {
		var next page[T]
		request := c.request(q).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
		if err := read(request, &next); err != nil {
			return fmt.Errorf("listing %s: %w", q.Resource.GroupResource(), err)
		}
		for _, item := range next.Items {
			if err := visit(item); err != nil {
				return err
			}
		}
		options.Continue = next.Metadata.Continue
		if options.Continue == "" {
			return nil
		}
	}
}

func decode[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // Its error has been seen.
	return Unmarshal(body, into)
}

var onePass = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false), json.MatchCaseInsensitiveNames(false))

// Unmarshal decodes what the API server has encoded, several times as fast as encoding/json. Keys must have their exact case.
func Unmarshal[T any](data []byte, into *T) error { return json.Unmarshal(data, into, onePass) }
