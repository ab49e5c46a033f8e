package sim

import (
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// virt-api lets only KubeVirt's own ServiceAccounts write a VMI's spec and status.
const (
	kubeVirtUsers  = "system:serviceaccount:" + KubeVirtNamespace + ":kubevirt-"
	controllerUser = kubeVirtUsers + "controller"
	handlerUser    = kubeVirtUsers + "handler"
)

// AsKubeVirt returns a client that virt-api takes for virt-controller. It has the administrator's rights.
func (s *Sim) AsKubeVirt() client.Client { return s.asKubeVirt }

// asHandler returns the client of one node's virt-handler, which may write only the VMIs on that node.
func (s *Sim) asHandler(node string) (client.Client, error) {
	if known := s.handlers[node]; known != nil {
		return known, nil
	}
	handler, err := s.impersonate(handlerUser, map[string][]string{"authentication.kubernetes.io/node-name": {node}})
	if err != nil {
		return nil, err
	}
	s.handlers[node] = handler
	return handler, nil
}

func (s *Sim) impersonate(user string, extra map[string][]string) (client.Client, error) {
	config := rest.CopyConfig(s.config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}, Extra: extra}
	return client.New(config, client.Options{Scheme: s.client.Scheme(), Mapper: s.client.RESTMapper()})
}
