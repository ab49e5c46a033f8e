package webhook

import (
	"context"
	"errors"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
)

// settingsHandler refuses an edit of failback-config that adds a fault. One that is already there
// only gets a warning, so that it never stands in the way of `failback pause` or of another repair.
func settingsHandler(namespace string) http.Handler {
	return failingOpen(func(_ context.Context, r admission.Request) admission.Response {
		var edited, old corev1.ConfigMap
		err := kube.Unmarshal(r.Object.Raw, &edited)
		if len(r.OldObject.Raw) > 0 {
			err = errors.Join(err, kube.Unmarshal(r.OldObject.Raw, &old))
		}
		areSettings := err == nil && r.Namespace == namespace && edited.Name == names.Config
		if !areSettings {
			return admission.Allowed("")
		}
		before := problemsOf(&old)
		var added config.Problems
		warnings := applyWarnings(&old, &edited)
		for _, problem := range problemsOf(&edited) {
			if slices.Contains(before, problem) {
				warnings = append(warnings, "no VM moves until this is mended: "+problem.Error())
			} else {
				added = append(added, problem)
			}
		}
		if len(added) == 0 {
			return admission.Allowed("").WithWarnings(warnings...)
		}
		refusal := admission.Errored(http.StatusBadRequest, added)
		refusal.Result.Reason = metav1.StatusReasonBadRequest
		return refusal
	})
}

func problemsOf(cm *corev1.ConfigMap) config.Problems {
	_, err := config.Parse(cm)
	problems, _ := errors.AsType[config.Problems](err)
	return problems
}
