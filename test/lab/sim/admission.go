package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// VirtAPI serves KubeVirt's admission of evictions and migrations.
func (s *Sim) VirtAPI() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/eviction", &admission.Webhook{Handler: admission.HandlerFunc(s.admitEviction)})
	mux.Handle("/migration", &admission.Webhook{Handler: admission.HandlerFunc(s.admitMigration)})
	return mux
}

func (s *Sim) admitEviction(ctx context.Context, r admission.Request) admission.Response {
	pod, vmi := &corev1.Pod{}, &virtv1.VirtualMachineInstance{}
	if s.client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, pod) != nil || !snapshot.IsLauncher(pod) || objects.PodEnded(pod) {
		return admission.Allowed("")
	}
	key, dryRun := client.ObjectKey{Namespace: r.Namespace, Name: pod.Annotations[virtv1.DomainAnnotation]}, ptr.Deref(r.DryRun, false)
	if !dryRun {
		s.note(func(j *Journal) { j.Evictions = append(j.Evictions, key.Name) })
	}
	refusal := ""
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := s.client.Get(ctx, key, vmi); err != nil {
			return err
		}
		switch strategy := ptr.Deref(vmi.Spec.EvictionStrategy, virtv1.EvictionStrategyNone); {
		case strategy == virtv1.EvictionStrategyNone, strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && !vmi.IsMigratable():
			return nil
		case strategy == virtv1.EvictionStrategyLiveMigrate && !vmi.IsMigratable():
			refusal = fmt.Sprintf("VMI %s is configured with an eviction strategy but is not live-migratable", vmi.Name)
			return nil
		}
		if refusal = fmt.Sprintf("Eviction triggered evacuation of VMI %q", key); dryRun {
			return nil
		}
		vmi.Status.EvacuationNodeName = vmi.Status.NodeName
		return s.client.Update(ctx, vmi)
	})
	if err != nil {
		refusal = "kubevirt failed marking the vmi for eviction: " + err.Error()
	}
	if refusal == "" {
		return admission.Allowed("")
	}
	return admission.Errored(http.StatusTooManyRequests, fmt.Errorf("%s", refusal))
}

func (s *Sim) admitMigration(ctx context.Context, r admission.Request) admission.Response {
	m, vmi, all := &migration{}, &virtv1.VirtualMachineInstance{}, &virtv1.VirtualMachineInstanceMigrationList{}
	if err := json.Unmarshal(r.Object.Raw, m); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: m.Spec.VMIName}, vmi); err != nil {
		return admission.Denied(err.Error())
	}
	if err := s.client.List(ctx, all); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	unfinished := 1
	for _, other := range all.Items {
		if migrates(&other, vmi) {
			return admission.Denied("in-flight migration detected")
		}
		if !other.IsFinal() {
			unfinished++
		}
	}
	switch {
	case vmi.IsFinal() || !vmi.IsMigratable():
		return admission.Denied("the VMI cannot be migrated")
	case m.Spec.Priority != nil:
		return admission.Denied("only virt-controller may set the priority")
	}
	s.note(func(j *Journal) {
		j.Migrations, j.MostMigrations = append(j.Migrations, vmi.Name), max(j.MostMigrations, unfinished)
	})
	metav1.SetMetaDataLabel(&m.ObjectMeta, virtv1.MigrationSelectorLabel, vmi.Name)
	m.Finalizers = append(m.Finalizers, virtv1.VirtualMachineInstanceMigrationFinalizer)
	changed, err := json.Marshal(m)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(r.Object.Raw, changed)
}
