package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/names"
)

type scopeFunc func(ctx context.Context, namespace string) (covered, known bool)

// stampHandler applies the stamp rule. It allows every request.
func stampHandler(inScope scopeFunc) http.Handler {
	return admit(func(ctx context.Context, r *request[stamp.Object, struct{}]) admissionv1.AdmissionResponse {
		response, kind := admissionv1.AdmissionResponse{Allowed: true}, r.Kind.Kind
		if r.Options.FieldManager == stamp.FieldManager || kind != names.KindVMI && kind != names.KindVM && kind != names.KindVMIRS {
			return response
		}
		covered, known := inScope(ctx, r.Namespace)
		if !known {
			return response
		}
		if r.Object.Futile() {
			response.Warnings = []string{"put this opt-out on the VirtualMachine too: KubeVirt copies the evict annotation from there to the VMI"}
		}
		if edit := r.Object.Decide(kind, covered); !edit.Empty() {
			response.Patch, _ = json.Marshal(jsonPatch(&r.Object, kind, edit)) // It cannot fail.
			response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
		return response
	})
}

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// jsonPatch touches only our two keys, and creates the maps above them if they are missing.
func jsonPatch(o *stamp.Object, kind string, edit stamp.Edit) (patch []operation) {
	path, meta := "/metadata", &o.Metadata.Meta
	if kind != names.KindVMI {
		path, meta = "/spec/template/metadata", o.Spec.Template.Metadata
	}
	if meta == nil {
		patch = append(patch, operation{"add", path, json.RawMessage("{}")})
	}
	if path += "/annotations"; meta == nil || meta.Annotations == nil {
		patch = append(patch, operation{"add", path, json.RawMessage("{}")})
	}
	if edit.Add {
		for _, key := range []string{names.Evict, names.Stamped} {
			patch = append(patch, operation{"add", path + "/" + pointerEscaper.Replace(key), json.RawMessage(`"true"`)})
		}
	}
	for _, key := range edit.Remove {
		patch = append(patch, operation{Op: "remove", Path: path + "/" + pointerEscaper.Replace(key)})
	}
	return patch
}
