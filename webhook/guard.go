package webhook

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// guardHandler judges other deschedulers' evictions of launcher pods. The hook's match conditions send it no others.
// It reads no cache, because a stale answer could cost a guest, and it refuses what it cannot judge.
func guardHandler(c *kube.Client) http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, r admission.Request) admission.Response {
		refusal, err := judgeEviction(ctx, c, client.ObjectKey{Namespace: r.Namespace, Name: r.Name})
		switch {
		case err != nil:
			return admission.Errored(http.StatusInternalServerError,
				fmt.Errorf("failback cannot tell whether this eviction would shut a guest down: %w; if that lasts, run `failback check`", err))
		case refusal != "":
			return admission.Denied(refusal)
		}
		return admission.Allowed("")
	})}
}

func judgeEviction(ctx context.Context, c *kube.Client, pod client.ObjectKey) (refusal string, err error) {
	eviction, err := readEviction(ctx, c, pod)
	if err != nil || eviction.Refusal() == "" {
		return "", err
	}
	// The state can only lift a refusal. It is read last, so that an unusable one holds up no live migration.
	cm, err := store.Fetch(ctx, c)
	if err != nil {
		return "", err
	}
	summary, err := state.Summarize(cm)
	if err != nil {
		return "", err
	}
	eviction.InFlight = summary.Restarts
	return eviction.Refusal(), nil
}

// readEviction goes from the pod to its VMI and on to that one's owner, as far as they exist.
func readEviction(ctx context.Context, c *kube.Client, pod client.ObjectKey) (stamp.Eviction, error) {
	eviction := stamp.Eviction{Pod: &corev1.Pod{}}
	if err := c.Get(ctx, pod, eviction.Pod); err != nil {
		return eviction, client.IgnoreNotFound(fmt.Errorf("reading the pod: %w", err))
	}
	ref := metav1.GetControllerOf(eviction.Pod)
	if ref == nil || ref.Kind != names.KindVMI {
		return eviction, nil
	}
	vmi := &virtv1.VirtualMachineInstance{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name}, vmi); err != nil {
		return eviction, client.IgnoreNotFound(fmt.Errorf("reading the VMI: %w", err))
	}
	eviction.VMI = vmi
	ref = metav1.GetControllerOf(vmi)
	if ref == nil || ref.Kind != names.KindVM && ref.Kind != names.KindVMIRS {
		return eviction, nil
	}
	owner, err := c.GetGuest(ctx, ref.Kind, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name})
	if err != nil {
		return eviction, client.IgnoreNotFound(fmt.Errorf("reading the %s: %w", ref.Kind, err))
	}
	eviction.Template = owner.Template
	return eviction, nil
}
