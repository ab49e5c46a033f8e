package kube

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/snapshot"
)

// pageSize bounds the memory that one response takes.
const pageSize = 500

// Custom resources that failback reads as JSON.
var (
	VMs  = snapshot.KindOf[virtv1.VirtualMachine]().GVR()
	VMIs = snapshot.KindOf[virtv1.VirtualMachineInstance]().GVR()
	CRDs = snapshot.KindOf[snapshot.CRD]().GVR()
)

// inPages calls read for each page. The pager gets only the token back: it would hold a second page while the first is visited.
func inPages(ctx context.Context, options metav1.ListOptions, read func(metav1.ListOptions) (token string, err error)) error {
	pages := pager.New(pager.SimplePageFunc(func(options metav1.ListOptions) (runtime.Object, error) {
		token, err := read(options)
		return &metav1.List{ListMeta: metav1.ListMeta{Continue: token}}, err
	}))
	pages.PageSize, pages.FullListIfExpired = pageSize, false
	_, _, err := pages.List(ctx, options)
	return err
}

// EachListed pages through one of the lists of KubeVirt's clientset. The query's Resource and Namespace are the list's own affair.
func EachListed[List client.ObjectList, Item any](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), q Query, visit func(Item)) error {
	return inPages(ctx, q.Options(), func(options metav1.ListOptions) (string, error) {
		page, err := list(ctx, options)
		if err != nil {
			return "", err
		}
		return page.GetContinue(), meta.EachListItem(page, func(item runtime.Object) error {
			visit(item.(Item))
			return nil
		})
	})
}

// Each lists a built-in kind page by page. An item that visit keeps pins its whole page: keep a copy.
func Each[Item any](ctx context.Context, c *Client, empty client.ObjectList, visit func(Item), opts ...client.ListOption) error {
	list := func(ctx context.Context, options metav1.ListOptions) (client.ObjectList, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		return page, c.List(ctx, page, append([]client.ListOption{client.Limit(options.Limit), client.Continue(options.Continue)}, opts...)...)
	}
	return EachListed(ctx, list, Query{}, visit)
}

// EachOf lists any kind that a snapshot holds: a built-in one as protobuf, and a custom one as a stream of JSON.
func EachOf(ctx context.Context, c *Client, kind *snapshot.Kind, visit func(snapshot.Object), opts ...client.ListOption) error {
	list, unknown := c.Scheme().New(kind.API.WithKind(kind.Name + "List"))
	if builtIn := unknown == nil && kind.API != virtv1.GroupVersion; builtIn {
		return listing(kind.GVR(), Each(ctx, c, list.(client.ObjectList), visit, opts...))
	}
	options := new(client.ListOptions).ApplyOptions(opts)
	return stream(ctx, c, Query{Resource: kind.GVR(), Namespace: options.Namespace}, *options.AsListOptions(), func(raw *jsontext.Value) error {
		object := kind.New()
		err := json.Unmarshal(*raw, object, onePass)
		if err == nil {
			visit(object)
		}
		return err
	})
}

func listing(resource schema.GroupVersionResource, err error) error {
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	return nil
}

// Query names custom resources. An empty Namespace means all of them.
type Query struct {
	Resource      schema.GroupVersionResource
	Namespace     string
	LabelSelector string
	// Name narrows a list to one name, which finds an object whose namespace is not known.
	Name string
	// Cached accepts what the API server has at hand. Making sure that it is current takes up to 100 ms.
	Cached bool
}

// Options returns the query's selectors.
func (q Query) Options() metav1.ListOptions {
	options := metav1.ListOptions{LabelSelector: q.LabelSelector}
	if q.Cached {
		options.ResourceVersion = "0"
	}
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

// Stream lists a custom resource. It decodes only the fields that T has, while a page is still arriving: a
// clientset would decode all of 10,000 VMs, beside their text.
func Stream[T any](ctx context.Context, c *Client, q Query, visit func(*T) error) error {
	return stream(ctx, c, q, q.Options(), visit)
}

func stream[T any](ctx context.Context, c *Client, q Query, options metav1.ListOptions, visit func(*T) error) error {
	return listing(q.Resource, inPages(ctx, options, func(options metav1.ListOptions) (string, error) {
		body, err := c.request(q).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
		if err != nil {
			return "", err
		}
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []*T            `json:"items"`
		}
		if err := errors.Join(json.UnmarshalRead(body, &page, onePass), body.Close()); err != nil {
			return "", err
		}
		for _, item := range page.Items {
			if err := visit(item); err != nil {
				return "", err
			}
		}
		return page.Metadata.Continue, nil
	}))
}

// GetJSON reads one object of a custom resource for which there is no client.
func GetJSON[T any](ctx context.Context, c *Client, q Query, name string) (*T, error) {
	result := c.request(q).Name(name).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", q.Resource.GroupResource(), name, err)
	}
	body, _ := result.Raw() // Its error has been seen.
	object := new(T)
	return object, Unmarshal(body, object)
}

var onePass = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false), json.MatchCaseInsensitiveNames(false))

// Unmarshal decodes what the API server has encoded, several times as fast as encoding/json. Keys must have their exact case.
func Unmarshal[T any](data []byte, into *T) error { return json.Unmarshal(data, into, onePass) }
