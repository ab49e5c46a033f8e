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
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// kubeVirt answers an eviction as KubeVirt does for a VM that migrates, and lets every migration succeed.
type kubeVirt struct {
	c  *cluster
	mu sync.Mutex
	// migrationTime is zero unless a row sets it.
	migrationTime time.Duration
	record        record
}

// record holds how many evictions were asked for, and when each migrating VM arrived.
type record struct {
	evictions int
	arrivals  []time.Time
}

func (c *cluster) playKubeVirt(ctx context.Context) error {
	c.virt = &kubeVirt{c: c}
	server := c.Serve(&admission.Webhook{Handler: c.virt})
	return c.Client.Create(ctx, &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "virt-api"},
		Webhooks: []admissionv1.MutatingWebhook{
			lab.Hook("eviction", server.URL, sim.CertificateOf(server), "", "pods/eviction"),
			lab.Hook("migration", server.URL, sim.CertificateOf(server), kube.VMIs.Group, "virtualmachineinstancemigrations"),
		},
	})
}

func (k *kubeVirt) Handle(_ context.Context, r admission.Request) admission.Response {
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.SubResource == "eviction" {
		k.record.evictions++
		return admission.Errored(http.StatusTooManyRequests, errors.New("Eviction triggered evacuation of VMI")) //nolint:staticcheck // KubeVirt's wording.
	}
	migration := &virtv1.VirtualMachineInstanceMigration{}
	if err := json.Unmarshal(r.Object.Raw, migration); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	time.AfterFunc(k.migrationTime, func() { k.finish(context.Background(), migration) })
	return admission.Allowed("")
}

// finish drops its errors: one shows as a run that does not bring every VM home.
func (k *kubeVirt) finish(ctx context.Context, migration *virtv1.VirtualMachineInstanceMigration) {
	_ = k.c.put(ctx, migration.Spec.VMIName, migration.Spec.AddedNodeSelector[corev1.LabelHostname])
	k.mu.Lock()
	k.record.arrivals = append(k.record.arrivals, time.Now())
	k.mu.Unlock()
	_ = lab.Until(ctx, "the migration is stored", func() (bool, error) {
		return true, k.c.Client.Status().Patch(ctx, migration, client.RawPatch(client.Merge.Type(), []byte(`{"status":{"phase":"Succeeded"}}`)))
	})
}

func (k *kubeVirt) migrateIn(d time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.migrationTime = d
}

// takeRecord returns what has happened since the last call.
func (k *kubeVirt) takeRecord() record {
	k.mu.Lock()
	defer k.mu.Unlock()
	taken := k.record
	k.record = record{}
	return taken
}

func (c *cluster) put(ctx context.Context, vmi, node string) error {
	patch := fmt.Sprintf(`{"metadata":{"labels":{%[1]q:%[2]q}},"status":{"nodeName":%[2]q}}`, virtv1.NodeNameLabel, node)
	return c.Merge(ctx, fixture.VMI(vmi).Object(), patch)
}
