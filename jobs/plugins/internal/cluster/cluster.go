// Package cluster gives a plugin a client for custom resources, which the descheduler's Handle lacks.
package cluster

import (
	"errors"

	"k8s.io/client-go/rest"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

// Connector remembers the real cluster between the builds of a plugin. In a dry run the descheduler
// builds each plugin twice, and runs the second, whose client is a fake.
type Connector struct {
	client *kube.Client
}

// Connect returns a client on the descheduler's own connection. In a dry run it may only be read from.
func (c *Connector) Connect(handle frameworktypes.Handle) (client *kube.Client, dryRun bool, err error) {
	connection, _ := handle.ClientSet().Discovery().RESTClient().(*rest.RESTClient)
	if connection != nil {
		c.client, err = kube.Borrow(connection, names.Namespace())
		return c.client, false, err
	}
	if c.client == nil {
		return nil, true, errors.New("the descheduler has given the plugin no real client to read KubeVirt's objects with")
	}
	return c.client, true, nil
}
