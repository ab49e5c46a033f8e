package webhook

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/config"
)

// listAnswer answers every list with one error, or with nothing.
type listAnswer struct {
	client.WithWatch
	err error
}

func (a listAnswer) List(context.Context, client.ObjectList, ...client.ListOption) error {
	return a.err
}

func TestAReplicaWaitsForTheVMsOnlyWhereKubeVirtIsInstalled(t *testing.T) {
	check := func(answer error) error {
		cl := &cluster{client: &kube.Client{WithWatch: listAnswer{err: answer}}}
		cl.settings.Store(&config.Settings{RememberHomes: true})
		return (&readiness{cluster: cl}).check(t.Context())
	}
	assert.ErrorContains(t, check(nil), "have not been read yet")
	assert.NoError(t, check(apierrors.NewNotFound(virtv1.Resource("virtualmachineinstances"), "")))
}
