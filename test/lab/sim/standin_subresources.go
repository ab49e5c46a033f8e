package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// SubresourceAPI is the path of virt-api's own API, to which the API server passes requests that RBAC allows.
const SubresourceAPI = "/apis/" + subresourceVersion

const subresourceVersion = virtv1.SubresourceGroupName + "/v1"

// verb returns what to ask of a VM, whose VMI may be nil. An error is a refusal.
type verb func(virtv1.VirtualMachineRunStrategy, *instance) ([]changeRequest, error)

func (k *standIn) addSubresources(mux *http.ServeMux) {
	discovery := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: subresourceVersion}
	for name, ask := range map[string]verb{"start": askToStart, "restart": askToRestart} {
		discovery.APIResources = append(discovery.APIResources, metav1.APIResource{Name: "virtualmachines/" + name, Namespaced: true})
		mux.HandleFunc("PUT "+SubresourceAPI+"/namespaces/{namespace}/virtualmachines/{name}/"+name, k.serveVerb(ask))
	}
	mux.HandleFunc("GET "+SubresourceAPI, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, discovery) })
}

func askToRestart(strategy virtv1.VirtualMachineRunStrategy, vmi *instance) ([]changeRequest, error) {
	switch {
	case strategy == virtv1.RunStrategyHalted || strategy == virtv1.RunStrategyOnce:
		return nil, fmt.Errorf("%s does not support manual restart requests", strategy)
	case vmi == nil:
		return nil, errors.New("VM is not running")
	}
	return []changeRequest{{Action: virtv1.StopRequest, UID: &vmi.UID}, {Action: virtv1.StartRequest}}, nil
}

func askToStart(strategy virtv1.VirtualMachineRunStrategy, vmi *instance) ([]changeRequest, error) {
	switch {
	case vmi != nil && !vmi.IsFinal():
		return nil, errors.New("VM is already running")
	case strategy != virtv1.RunStrategyManual && strategy != virtv1.RunStrategyRerunOnFailure:
		return nil, fmt.Errorf("%s does not support manual start requests", strategy)
	case vmi != nil:
		return askToRestart(strategy, vmi)
	}
	return []changeRequest{{Action: virtv1.StartRequest}}, nil
}

func (k *standIn) serveVerb(ask verb) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var options struct{ DryRun []string }
		err := json.NewDecoder(r.Body).Decode(&options)
		if err != nil && !errors.Is(err, io.EOF) {
			writeError(w, apierrors.NewBadRequest(err.Error()))
			return
		}
		key := client.ObjectKey{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
		if err := k.storeRequests(r.Context(), key, ask, options.DryRun); err != nil {
			writeError(w, err)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}
}

// storeRequests puts the requests in the VM's status, so they outlive the caller.
func (k *standIn) storeRequests(ctx context.Context, key client.ObjectKey, ask verb, dryRun []string) error {
	var refused error
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		vm, vmi := &virtv1.VirtualMachine{}, &instance{}
		if err := k.client.Get(ctx, key, vm); err != nil {
			return err
		}
		err := k.client.Get(ctx, key, vmi)
		if apierrors.IsNotFound(err) {
			vmi = nil
		} else if err != nil {
			return err
		}
		strategy, err := vm.RunStrategy()
		if err != nil {
			return err
		}
		if len(vm.Status.StateChangeRequests) > 0 {
			return errors.New("unable to complete request: stop/start already underway")
		}
		vm.Status.StateChangeRequests, refused = ask(strategy, vmi)
		if refused != nil {
			return nil //nolint:nilerr // The refusal is the answer, and no failure to give one.
		}
		vm.Status.StartFailure = nil
		return k.client.Status().Update(ctx, vm, &client.SubResourceUpdateOptions{UpdateOptions: client.UpdateOptions{DryRun: dryRun}})
	})
	if refused != nil {
		return apierrors.NewConflict(virtv1.Resource("virtualmachine"), key.Name, refused)
	}
	return err
}

func writeError(w http.ResponseWriter, err error) {
	var known *apierrors.StatusError
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	writeJSON(w, int(status.Code), status)
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // The caller has gone.
}
