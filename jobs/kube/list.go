package kube

import (
	"context"
	"errors"
	"fmt"
	"strconv"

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

// Custom resources that failback reads.
var (
	VMs             = virtv1.GroupVersion.WithResource("virtualmachines")
	VMIs            = virtv1.GroupVersion.WithResource("virtualmachineinstances")
	VMIRSs          = virtv1.GroupVersion.WithResource("virtualmachineinstancereplicasets")
	Migrations      = virtv1.GroupVersion.WithResource("virtualmachineinstancemigrations")
	KubeVirts       = virtv1.GroupVersion.WithResource("kubevirts")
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

func (c *Client) request(q Query) *rest.Request {
	request := c.raw.Get().AbsPath("/apis", q.Resource.Group, q.Resource.Version).SetHeader("Accept", "application/json")
	if c.uncompressed {
		request.SetHeader("Accept-Encoding", "identity")
	}
	return request.NamespaceIfScoped(q.Namespace, q.Namespace != "").Resource(q.Resource.Resource)
}

// EachJSON lists a custom resource page by page, decoding only the fields that T has.
func EachJSON[T any](ctx context.Context, c *Client, q Query, visit func(*T) error) error {
	for next := ""; ; {
		request := c.request(q).Param("limit", strconv.Itoa(pageSize))
		if next != "" {
			request.Param("continue", next)
		}
		if q.LabelSelector != "" {
			request.Param("labelSelector", q.LabelSelector)
		}
		if q.Name != "" {
			request.Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", q.Name).String())
		}
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []*T            `json:"items"`
		}
		if err := decode(ctx, request, &page); err != nil {
			return fmt.Errorf("listing %s: %w", q.Resource.GroupResource(), err)
		}
		for _, item := range page.Items {
			if err := visit(item); err != nil {
				return err
			}
		}
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}

// ListJSON returns all that EachJSON would visit.
func ListJSON[T any](ctx context.Context, c *Client, q Query) ([]*T, error) {
	var items []*T
	err := EachJSON(ctx, c, q, func(item *T) error {
		items = append(items, item)
		return nil
	})
	return items, err
}

// GetJSON reads one custom resource, decoding only the fields that T has.
func GetJSON[T any](ctx context.Context, c *Client, q Query, name string) (*T, error) {
	object := new(T)
	if err := decode(ctx, c.request(q).Name(name), object); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", q.Resource.GroupResource(), name, err)
	}
	return object, nil
}

// decode works while the answer is still arriving, and never holds all of its text.
func decode[T any](ctx context.Context, request *rest.Request, into *T) error {
	body, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	return errors.Join(json.UnmarshalRead(body, into, onePass), body.Close())
}

var onePass = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false), json.MatchCaseInsensitiveNames(false))

// Unmarshal decodes what the API server has encoded, several times as fast as encoding/json. Keys must have their exact case.
func Unmarshal[T any](data []byte, into *T) error { return json.Unmarshal(data, into, onePass) }
