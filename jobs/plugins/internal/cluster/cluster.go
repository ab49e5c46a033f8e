// Package cluster gives a plugin a client for custom resources, which the descheduler's Handle lacks.
package cluster

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
)

// Connector remembers the real cluster between the builds of a plugin. In a dry run the descheduler
// builds each plugin twice, and runs the second, whose client is a fake.
type Connector struct {
	client *kube.Client
	real   informers.SharedInformerFactory
}

// Connect returns a client on the descheduler's own connection. In a dry run it may only be read from.
func (c *Connector) Connect(ctx context.Context, handle frameworktypes.Handle) (client *kube.Client, dryRun bool, err error) {
	connection, _ := handle.ClientSet().Discovery().RESTClient().(*rest.RESTClient)
	if connection != nil {
		c.real = handle.SharedInformerFactory()
		c.client, err = kube.Borrow(connection, names.Namespace())
		return c.client, false, err
	}
	if c.client == nil {
		return nil, true, errors.New("the descheduler has given the plugin no real client to read KubeVirt's objects with")
	}
	return c.client, true, c.fillMirror(ctx, handle.SharedInformerFactory())
}

// fillMirror waits until a dry run's copy of the cluster is whole. The descheduler does not, and
// then may see too few nodes and skip the run.
func (c *Connector) fillMirror(ctx context.Context, mirror informers.SharedInformerFactory) error {
	for _, factory := range []informers.SharedInformerFactory{mirror, c.real} {
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
	}
	size := func(factory informers.SharedInformerFactory) int {
		core := factory.Core().V1()
		return len(core.Nodes().Informer().GetStore().ListKeys()) + len(core.Pods().Informer().GetStore().ListKeys())
	}
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) { return size(mirror) >= size(c.real), nil })
}
