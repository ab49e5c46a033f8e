package webhook

import (
	"context"
	"errors"
	"net/http"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
)

// settingsHandler refuses an edit of failback-config that adds a fault. One that is already there
// only gets a warning, so that it never stands in the way of `failback pause` or of another repair.
func settingsHandler(namespace string) http.Handler {
	return admit(func(_ context.Context, r *request[corev1.ConfigMap, corev1.ConfigMap]) admissionv1.AdmissionResponse {
		if r.Namespace != namespace || r.Object.Name != names.Config {
			return admissionv1.AdmissionResponse{Allowed: true}
		}
		before := problemsOf(&r.OldObject)
		var added config.Problems
		var warnings []string
		for _, problem := range problemsOf(&r.Object) {
			if slices.Contains(before, problem) {
				warnings = append(warnings, "no VM moves until this is mended: "+problem.Error())
			} else {
				added = append(added, problem)
			}
		}
		if len(added) == 0 {
			return admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}
		}
		return admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusBadRequest, Reason: metav1.StatusReasonBadRequest, Message: added.Error()}}
	})
}

func problemsOf(cm *corev1.ConfigMap) config.Problems {
	_, err := config.Parse(cm)
	problems, _ := errors.AsType[config.Problems](err)
	return problems
}
