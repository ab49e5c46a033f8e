package lab

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab/sim"
)

const (
	virtAPI        = "virt-api"
	virtController = "virt-controller"
	// virtAPIHost is the name that the API server wants in the certificate of the subresource API.
	virtAPIHost = virtAPI + "." + sim.KubeVirtNamespace + ".svc"
)

// deployed is the status that virt-operator would write. The real controllers read no configuration without it.
const deployed = `{"status":{"phase":"Deployed","defaultArchitecture":"amd64","observedDeploymentID":"first","targetDeploymentID":"first",
	"observedKubeVirtVersion":"v1.8.2","targetKubeVirtVersion":"v1.8.2","conditions":[{"type":"Available","status":"True"}]}}`

// RealKubeVirt says whether this lab runs KubeVirt's own virt-controller and virt-api.
func (l *Lab) RealKubeVirt() bool { return l.KubeVirt != "" && !l.options.StoreOnly }

// KubeVirtCRDs returns the manifest of this lab's CRDs for KubeVirt.
func (l *Lab) KubeVirtCRDs() string {
	if l.RealKubeVirt() {
		return l.kubeVirtFile(crdsFile)
	}
	return Platform("kubevirt-crds")
}

func (l *Lab) installKubeVirt(ctx context.Context) error {
	if _, err := l.Kubectl(ctx, "create", "--validate=false", "-f", Platform("kubevirt")); err != nil {
		return err
	}
	kubeVirt := &virtv1.KubeVirt{ObjectMeta: metav1.ObjectMeta{Namespace: sim.KubeVirtNamespace, Name: "kubevirt"}}
	return l.Client.Status().Patch(ctx, kubeVirt, client.RawPatch(types.MergePatchType, []byte(deployed)))
}

// startKubeVirt starts virt-api and virt-controller, real or not, and waits until the API server calls virt-api.
func (l *Lab) startKubeVirt(ctx context.Context) error {
	start := l.startStandIn
	if l.RealKubeVirt() {
		start = l.startRealKubeVirt
	}
	address, err := start(ctx)
	if err != nil {
		return err
	}
	if err := l.registerSubresourceAPI(ctx, address); err != nil {
		return err
	}
	return Until(ctx, "the API server calls virt-api", func() (bool, error) {
		if err := l.rest.Get().AbsPath(sim.SubresourceAPI).Do(ctx).Error(); err != nil {
			return false, err
		}
		vmi := fixture.VMI("probe").Object()
		err := l.Client.Create(ctx, vmi, client.DryRunAll)
		return slices.Contains(vmi.GetFinalizers(), virtv1.VirtualMachineInstanceFinalizer), err
	})
}

// registerSubresourceAPI uses a Service of type ExternalName, because an Endpoint may not be on loopback.
func (l *Lab) registerSubresourceAPI(ctx context.Context, address string) error {
	_, portText, err := net.SplitHostPort(address)
	if err != nil {
		return err
	}
	port, err := strconv.ParseInt(portText, 10, 32)
	if err != nil {
		return err
	}
	err = l.Client.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: sim.KubeVirtNamespace, Name: virtAPI},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: sim.Loopback, Ports: []corev1.ServicePort{{Port: int32(port)}}},
	})
	if err != nil {
		return err
	}
	return l.Client.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
		"metadata": map[string]any{"name": "v1." + virtv1.SubresourceGroupName},
		"spec": map[string]any{
			"group": virtv1.SubresourceGroupName, "version": "v1", "groupPriorityMinimum": int64(1000), "versionPriority": int64(15),
			"service": map[string]any{"namespace": sim.KubeVirtNamespace, "name": virtAPI, "port": port}, "caBundle": l.encodedCA(),
		},
	}})
}

// StartVM starts a VM in the guests' namespace, as `virtctl start` does.
func (l *Lab) StartVM(ctx context.Context, name string) error {
	return l.askVirtAPI(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: name}, "start")
}

// RestartVM restarts a VM in the guests' namespace, as `virtctl restart` does.
func (l *Lab) RestartVM(ctx context.Context, name string) error {
	return l.askVirtAPI(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: name}, "restart")
}

func (l *Lab) askVirtAPI(ctx context.Context, vm client.ObjectKey, verb string) error {
	path := fmt.Sprintf("%s/namespaces/%s/virtualmachines/%s/%s", sim.SubresourceAPI, vm.Namespace, vm.Name, verb)
	return l.rest.Put().AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte("{}")).Do(ctx).Error()
}

// Frozen runs work while neither virt-controller nor anything simulated acts. virt-api still answers.
func (l *Lab) Frozen(ctx context.Context, work func() error) error {
	if !l.RealKubeVirt() {
		return l.Sim.Frozen(work)
	}
	// A paused process would wake to a stale cache, and act on objects that are long gone.
	l.processes[virtController].Kill()
	if err := l.Sim.Frozen(work); err != nil {
		return err
	}
	return l.startVirtController(ctx)
}
