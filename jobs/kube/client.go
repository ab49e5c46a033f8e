// Package kube is failback's access to the API server: one client, paged lists, watches and events.
// Its subpackages do all the other I/O.
package kube

import (
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	kubevirtv1 "kubevirt.io/client-go/kubevirt/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Client talks to one cluster on behalf of one install.
type Client struct {
	client.WithWatch
	KubeVirt kubevirtv1.KubevirtV1Interface
	// Namespace is where failback is installed.
	Namespace string
	config    *rest.Config
	raw       rest.Interface
	// uncompressed spares both ends gzip, which within a cluster costs more time than it saves.
	uncompressed bool
}

// New connects to a cluster. It makes no request.
func New(config *rest.Config, namespace string) (*Client, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the cluster: %w", err)
	}
	return newClient(config, httpClient, namespace)
}

// Borrow builds a Client on the connection, credentials and rate limit of another.
func Borrow(from *rest.RESTClient, namespace string) (*Client, error) {
	config := &rest.Config{Host: from.Get().AbsPath("/").URL().String(), RateLimiter: from.GetRateLimiter(), DisableCompression: true}
	config.Host, _, _ = strings.Cut(config.Host, "?")
	return newClient(config, from.Client, namespace)
}

func newClient(config *rest.Config, httpClient *http.Client, namespace string) (*Client, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	typed, err := client.NewWithWatch(config, client.Options{HTTPClient: httpClient, Scheme: scheme, Mapper: newMapper(scheme)})
	if err != nil {
		return nil, fmt.Errorf("building a client: %w", err)
	}
	untyped, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("building a client: %w", err)
	}
	generated, err := kubevirtv1.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("building a client: %w", err)
	}
	return &Client{WithWatch: typed, KubeVirt: generated, Namespace: namespace, config: config, raw: untyped.RESTClient(), uncompressed: config.DisableCompression}, nil
}

// Config returns a copy of the configuration that the client was made from.
func (c *Client) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Own returns the key of an object in failback's namespace.
func (c *Client) Own(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: c.Namespace, Name: name}
}

// OwnMeta returns the metadata of an object that failback creates in its namespace.
func (c *Client) OwnMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: map[string]string{names.ManagedBy: names.ManagedByUs}}
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		admissionv1.AddToScheme, authenticationv1.AddToScheme, appsv1.AddToScheme, authorizationv1.AddToScheme, batchv1.AddToScheme,
		coordinationv1.AddToScheme, corev1.AddToScheme, policyv1.AddToScheme, rbacv1.AddToScheme,
		schedulingv1.AddToScheme, storagev1.AddToScheme, virtv1.AddToScheme,
	)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("registering API types: %w", err)
	}
	return scheme, nil
}

// newMapper is static. A tick then needs no discovery, which is slow and fails with any broken
// aggregated API, and a kind that is not installed is a plain 404.
func newMapper(scheme *runtime.Scheme) meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(scheme.PrioritizedVersionsAllGroups())
	for gvk := range scheme.AllKnownTypes() {
		scope := meta.RESTScopeNamespace
		switch gvk.Kind {
		case "ClusterRole", "ClusterRoleBinding", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "SubjectAccessReview", "SelfSubjectAccessReview", "SelfSubjectReview":
			scope = meta.RESTScopeRoot
		}
		mapper.Add(gvk, scope)
	}
	for _, kind := range snapshot.Kinds {
		scope := meta.RESTScopeNamespace
		if kind.ClusterScoped {
			scope = meta.RESTScopeRoot
		}
		mapper.AddSpecific(kind.GVK(), kind.GVR(), kind.API.WithResource(strings.ToLower(kind.Name)), scope)
	}
	return mapper
}
