package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// instantKubeVirt notes when each move is asked for. It answers an eviction as KubeVirt does for a
// VM that migrates, and lets a migration succeed at once.
type instantKubeVirt struct {
	c     *cluster
	mu    sync.Mutex
	asked []time.Time
}

func (c *cluster) playKubeVirt(ctx context.Context) error {
	c.virt = &instantKubeVirt{c: c}
	server := c.Serve(&admission.Webhook{Handler: c.virt})
	return c.Client.Create(ctx, &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "virt-api"},
		Webhooks: []admissionv1.MutatingWebhook{
			lab.Hook("eviction", server.URL, sim.CertificateOf(server), "", "pods/eviction"),
			lab.Hook("migration", server.URL, sim.CertificateOf(server), kube.VMIs.Group, "virtualmachineinstancemigrations"),
		},
	})
}

func (k *instantKubeVirt) Handle(_ context.Context, r admission.Request) admission.Response {
	k.mu.Lock()
	k.asked = append(k.asked, time.Now())
	k.mu.Unlock()
	migration := &virtv1.VirtualMachineInstanceMigration{}
	if r.SubResource == "eviction" || json.Unmarshal(r.Object.Raw, migration) != nil {
		return admission.Errored(http.StatusTooManyRequests, errors.New("Eviction triggered evacuation of VMI")) //nolint:staticcheck // KubeVirt's wording.
	}
	go func() {
		ctx := context.Background()
		// A failure here shows as a run that never ends.
		_ = k.c.put(ctx, migration.Spec.VMIName, migration.Spec.AddedNodeSelector[corev1.LabelHostname])
		_ = lab.Until(ctx, "the migration is stored", func() (bool, error) {
			return true, k.c.Client.Status().Patch(ctx, migration, client.RawPatch(client.Merge.Type(), []byte(`{"status":{"phase":"Succeeded"}}`)))
		})
	}()
	return admission.Allowed("")
}

// moves returns when each was asked for, since the last call.
func (k *instantKubeVirt) moves() []time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	asked := k.asked
	k.asked = nil
	return asked
}

func (c *cluster) put(ctx context.Context, vmi, node string) error {
	return c.Merge(ctx, fixture.VMI(vmi).Object(), fmt.Sprintf(`{"status":{"nodeName":%q}}`, node))
}

// rewind puts the VMs back where they were, and leaves a baseline from before the nodes returned.
func (c *cluster) rewind(ctx context.Context) error {
	err := inParallel(ctx, c.vms, func(ctx context.Context, i int) error {
		if _, second, away := c.place(i); away {
			return c.put(ctx, fmt.Sprint("vm-", i), second)
		}
		return nil
	})
	if err := errors.Join(err, c.Client.DeleteAllOf(ctx, &virtv1.VirtualMachineInstanceMigration{}, client.InNamespace(fixture.Namespace))); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "delete", "--ignore-not-found", "-n", names.DefaultNamespace, "job/"+names.Descheduler, "configmap/"+names.State); err != nil {
		return err
	}
	return c.baseline(ctx)
}
