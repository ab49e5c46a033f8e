package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// NotKubeVirt is a webhook's match condition for the requests of anyone but KubeVirt itself.
const NotKubeVirt = `!request.userInfo.username.startsWith("` + kubeVirtUsers + `")`

// VirtAPI serves the stand-in's webhooks and its subresource API.
func (s *Sim) VirtAPI() http.Handler {
	k, mux := s.standIn, http.NewServeMux()
	mux.Handle("/eviction", hook(k.admitEviction))
	mux.Handle("/migration", mutator(k.admitMigration))
	mux.Handle("/new-vmi", mutator(k.admitNewVMI))
	mux.Handle("/edited-vmi", mutator(admitEditedVMI))
	k.addSubresources(mux)
	return mux
}

// mutator serves a webhook that edits an object, or refuses it with an error.
func mutator[T any](admit func(context.Context, admission.Request, *T) error) http.Handler {
	return hook(func(ctx context.Context, r admission.Request) admission.Response {
		object := new(T)
		if err := json.Unmarshal(r.Object.Raw, object); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		if err := admit(ctx, r, object); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		edited, err := json.Marshal(object)
		if err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return admission.PatchResponseFromRaw(r.Object.Raw, edited)
	})
}

func (k *standIn) admitNewVMI(ctx context.Context, _ admission.Request, vmi *instance) error {
	if vmi.Spec.EvictionStrategy == nil {
		var kubeVirts virtv1.KubeVirtList
		if err := k.client.List(ctx, &kubeVirts); err != nil {
			return err
		}
		vmi.Spec.EvictionStrategy = new(ptr.Deref(configurationIn(kubeVirts).EvictionStrategy, virtv1.EvictionStrategyNone))
	}
	if cpu := vmi.Spec.Domain.CPU; vmi.Spec.Architecture == "arm64" && cpu != nil && cpu.Model == "" {
		cpu.Model = virtv1.CPUModeHostPassthrough
	}
	vmi.Finalizers = append(vmi.Finalizers, virtv1.VirtualMachineInstanceFinalizer)
	setPhase(vmi, virtv1.Pending)
	return nil
}

// admitEditedVMI refuses an outsider's edit of the spec or of the node's label, and drops one of the status without a word.
func admitEditedVMI(_ context.Context, r admission.Request, vmi *instance) error {
	old := &instance{}
	if err := json.Unmarshal(r.OldObject.Raw, old); err != nil {
		return err
	}
	switch {
	case !equality.Semantic.DeepEqual(old.Spec, vmi.Spec):
		return errors.New("update of VMI object is restricted")
	case old.Labels[virtv1.NodeNameLabel] != vmi.Labels[virtv1.NodeNameLabel]:
		return errors.New("modification of the following reserved kubevirt.io/ labels on a VMI object is prohibited")
	}
	vmi.Status = old.Status
	return nil
}

func (k *standIn) admitMigration(ctx context.Context, r admission.Request, m *migration) error {
	if m.Spec.Priority != nil && !strings.HasPrefix(r.UserInfo.Username, kubeVirtUsers) {
		return errors.New("only virt-controller is allowed to set priority field")
	}
	vmi, others := &instance{}, &virtv1.VirtualMachineInstanceMigrationList{}
	if err := k.client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: m.Spec.VMIName}, vmi); err != nil {
		return err
	}
	if err := k.client.List(ctx, others, client.InNamespace(r.Namespace), client.MatchingLabels{virtv1.MigrationSelectorLabel: vmi.Name}); err != nil {
		return err
	}
	migratable := conditionOf(vmi, virtv1.VirtualMachineInstanceIsMigratable)
	switch {
	case vmi.IsFinal():
		return errors.New("Cannot migrate VMI in finalized state") //nolint:staticcheck // KubeVirt's wording.
	case migratable.Status == corev1.ConditionFalse:
		return fmt.Errorf("Cannot migrate VMI, Reason: %s, Message: %s", migratable.Reason, migratable.Message) //nolint:staticcheck // KubeVirt's wording.
	case first(others.Items, func(other *migration) bool { return !other.IsFinal() }) != nil:
		return errors.New("in-flight migration detected")
	}
	metav1.SetMetaDataLabel(&m.ObjectMeta, virtv1.MigrationSelectorLabel, vmi.Name)
	m.Finalizers = append(m.Finalizers, virtv1.VirtualMachineInstanceMigrationFinalizer)
	return nil
}

func (k *standIn) admitEviction(ctx context.Context, r admission.Request) admission.Response {
	pod := evictedLauncher(ctx, k.client, r)
	if pod == nil {
		return admission.Allowed("")
	}
	refuse := func(format string, args ...any) admission.Response {
		return admission.Errored(http.StatusTooManyRequests, fmt.Errorf(format, args...))
	}
	key, vmi := client.ObjectKey{Namespace: pod.Namespace, Name: pod.Annotations[virtv1.DomainAnnotation]}, &instance{}
	if err := k.client.Get(ctx, key, vmi); err != nil {
		return refuse("kubevirt failed getting the vmi: %v", err)
	}
	switch strategy := ptr.Deref(vmi.Spec.EvictionStrategy, virtv1.EvictionStrategyNone); {
	case strategy == virtv1.EvictionStrategyNone, strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && !vmi.IsMigratable():
		return admission.Allowed("")
	case strategy == virtv1.EvictionStrategyLiveMigrate && !vmi.IsMigratable():
		return refuse("VMI %s is configured with an eviction strategy but is not live-migratable", vmi.Name)
	case vmi.IsMarkedForEviction():
		return refuse("Evacuation in progress: Eviction triggered evacuation of VMI %q", key)
	case vmi.Status.NodeName != pod.Spec.NodeName:
		return refuse("Eviction request for target Pod")
	}
	if !ptr.Deref(r.DryRun, false) {
		mark := fmt.Appendf(nil, `{"status":{"evacuationNodeName":%q}}`, pod.Spec.NodeName)
		if err := k.client.Patch(ctx, vmi, client.RawPatch(types.MergePatchType, mark)); err != nil {
			return refuse("kubevirt failed marking the vmi for eviction: %v", err)
		}
	}
	return refuse("Eviction triggered evacuation of VMI %q", key)
}
