package webhook

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/kube"
)

// maxBodyBytes has room for the two objects of an update, at the API server's own limit.
const maxBodyBytes = 7 << 20

// request is an AdmissionRequest whose objects are decoded in the same pass, and only as far as
// their types go. That is most of what a call costs.
type request[Object, Old any] struct {
	UID       types.UID               `json:"uid"`
	Kind      metav1.GroupVersionKind `json:"kind"`
	Namespace string                  `json:"namespace"`
	Object    Object                  `json:"object"`
	OldObject Old                     `json:"oldObject"`
	Options   struct {
		FieldManager string `json:"fieldManager"`
	} `json:"options"`
}

// admit turns a judgement into a handler. An object that cannot be decoded is allowed as it is:
// refusing it is the API server's business.
func admit[Object, Old any](judge func(context.Context, *request[Object, Old]) admissionv1.AdmissionResponse) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			Request request[Object, Old] `json:"request"`
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		if err == nil {
			if err = kube.Unmarshal(body, &review); err != nil {
				_ = json.Unmarshal(body, &review) // This one goes on past a fault, and so finds the UID.
			}
		}
		if review.Request.UID == "" {
			http.Error(w, "the body is not an AdmissionReview of at most 7 MiB", http.StatusBadRequest)
			return
		}
		response := admissionv1.AdmissionResponse{Allowed: true}
		if err == nil {
			response = judge(r.Context(), &review.Request)
		}
		response.UID = review.Request.UID
		w.Header().Set("Content-Type", "application/json")
		answer := admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Response: &response}
		if err := json.NewEncoder(w).Encode(answer); err != nil {
			klog.ErrorS(err, "Could not answer an admission request")
		}
	})
}
