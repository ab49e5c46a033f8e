package kube

import (
	"cmp"
	"context"
	"fmt"
	"os"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
)

// NewForInstall is New for a person, who need not know the install's namespace. If neither they nor the environment name it,
// it is the one whose webhook the API server calls. If they may not see that, or there is none, it is the default.
func NewForInstall(ctx context.Context, config *rest.Config, namespace string) (*Client, error) {
	namespace = cmp.Or(namespace, os.Getenv(names.EnvNamespace))
	c, err := New(config, cmp.Or(namespace, names.DefaultNamespace))
	if err != nil || namespace != "" {
		return c, err
	}
	hooks := &admissionv1.MutatingWebhookConfiguration{}
	err = c.Get(ctx, client.ObjectKey{Name: names.Webhook}, hooks)
	if client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("looking for the install: %w", err)
	}
	for _, hook := range hooks.Webhooks {
		if service := hook.ClientConfig.Service; service != nil {
			c.Namespace = service.Namespace
		}
	}
	return c, nil
}

// User returns the caller's name, as the API server knows it.
func (c *Client) User(ctx context.Context) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	if err := c.Create(ctx, review); err != nil {
		return "", fmt.Errorf("asking who you are: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}
