package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	certv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	certmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

var certificates = certv1.SchemeGroupVersion.WithResource("certificates")

func (k checker) certificate(ctx context.Context) Result {
	const expiresSoon = 14 * 24 * time.Hour
	cert, err := kube.GetJSON[certv1.Certificate](ctx, k.client, kube.Query{Resource: certificates, Namespace: k.client.Namespace}, names.Webhook)
	if apierrors.IsNotFound(err) {
		return failed(text.OneLine(err), "Install cert-manager, if that is missing. "+reapply)
	}
	if err != nil {
		return unreadable(err)
	}
	hooks := &admissionv1.MutatingWebhookConfiguration{}
	if err := k.client.Get(ctx, client.ObjectKey{Name: names.Webhook}, hooks); err != nil {
		return unreadable(err)
	}
	describe := fmt.Sprintf("See that cert-manager runs, and read `kubectl -n %s describe certificate %s`.", k.client.Namespace, names.Webhook)
	host := fmt.Sprintf("%s.%s.svc", names.Webhook, k.client.Namespace)
	expiry := ptr.Deref(cert.Status.NotAfter, metav1.Time{}).Time
	left := time.Until(expiry)
	switch {
	case !slices.Contains(cert.Spec.DNSNames, host):
		return failed("it is not for "+host, "An overlay that changes the namespace must list kustomize/wiring under transformers.")
	case !slices.ContainsFunc(cert.Status.Conditions, saysReady):
		return failed("it is not Ready", describe)
	case left <= 0:
		return failed("it expired at "+text.Time(expiry), describe)
	case slices.ContainsFunc(hooks.Webhooks, func(w admissionv1.MutatingWebhook) bool { return len(w.ClientConfig.CABundle) == 0 }):
		return failed("its CA has not been injected into the webhook configuration", "See that cert-manager's cainjector runs.")
	case left < expiresSoon:
		return warn("it expires at "+text.Time(expiry), describe)
	}
	return ok("it is valid until " + text.Time(expiry))
}

func saysReady(c certv1.CertificateCondition) bool {
	return c.Type == certv1.CertificateConditionReady && c.Status == certmeta.ConditionTrue
}

// stamping creates a VMI in a dry run, because a webhook that fails open hides its own faults.
func (k checker) stamping(ctx context.Context) Result {
	scope := sets.List(k.s.Scope())
	if len(scope) == 0 {
		return warn("no namespace is in scope, so it cannot be tried", "Run `kubectl label namespace NAME "+names.Enabled+"=true`.")
	}
	vmi := &virtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: scope[0], GenerateName: "failback-check-"}}
	vmi.Spec.Domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")}
	err := k.client.Create(ctx, vmi, client.DryRunAll)
	if apierrors.IsForbidden(err) {
		return unreadable(err)
	}
	if err != nil {
		return failed("a dry-run VMI was refused: "+text.OneLine(err), "See that KubeVirt runs.")
	}
	if vmi.Annotations[names.Evict] != "true" {
		return failed("a dry-run VMI in "+scope[0]+" was not stamped",
			fmt.Sprintf("Read `kubectl -n %s describe deployment %s`, and see that the API server can reach its port 9443.", k.client.Namespace, names.Webhook))
	}
	return ok("a dry-run VMI in " + scope[0] + " was stamped")
}

// guard only looks for the hook. It fails closed, so once it is registered no fault of the webhook exposes a guest.
func (k checker) guard(ctx context.Context) Result {
	hooks := &admissionv1.MutatingWebhookConfiguration{}
	if err := k.client.Get(ctx, client.ObjectKey{Name: names.Webhook}, hooks); err != nil {
		return unreadable(err)
	}
	if !slices.ContainsFunc(hooks.Webhooks, isGuard) {
		return failed("it is missing or fails open, so the stamp lets another descheduler shut guests down", reapply)
	}
	return ok("it is registered, and fails closed")
}

func isGuard(hook admissionv1.MutatingWebhook) bool {
	return hook.Name == "guard.vmfailback.io" && ptr.Deref(hook.FailurePolicy, admissionv1.Fail) == admissionv1.Fail
}
