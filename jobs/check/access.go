package check

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"vmfailback.io/failback/jobs/kube"
)

var (
	policies = kube.Query{Resource: admissionv1.SchemeGroupVersion.WithResource("validatingadmissionpolicies")}
	bindings = kube.Query{Resource: admissionv1.SchemeGroupVersion.WithResource("validatingadmissionpolicybindings")}
)

// access looks for the admission policies, because nothing else fails when they are missing.
func (k checker) access(ctx context.Context) Result {
	for _, name := range []string{"failback-jobs", "failback-cronjobs"} {
		if _, err := kube.GetJSON[admissionv1.ValidatingAdmissionPolicy](ctx, k.client, policies, name); err != nil {
			return unreadable(err)
		}
		binding, err := kube.GetJSON[admissionv1.ValidatingAdmissionPolicyBinding](ctx, k.client, bindings, name)
		if err != nil {
			return unreadable(err)
		}
		if !deniesIn(binding.Spec, k.client.Namespace) {
			return failed("admission policy "+name+" is not enforced in "+k.client.Namespace+", so a Job there can mount the webhook's keys",
				"List kustomize/wiring under transformers in your overlay. "+reapply)
		}
	}
	return ok("admission policies keep Jobs away from the webhook's keys")
}

func deniesIn(binding admissionv1.ValidatingAdmissionPolicyBindingSpec, namespace string) bool {
	denies := slices.Contains(binding.ValidationActions, admissionv1.Deny)
	if binding.MatchResources == nil {
		return denies
	}
	selector, err := metav1.LabelSelectorAsSelector(binding.MatchResources.NamespaceSelector)
	return denies && err == nil && selector.Matches(labels.Set{corev1.LabelMetadataName: namespace})
}
