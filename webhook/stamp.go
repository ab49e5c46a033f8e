package webhook

import (
	"context"
	"net/http"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
)

type scopeFunc func(ctx context.Context, namespace string) (covered, known bool)

// stampHandler applies the stamp rule. It allows every request.
func stampHandler(inScope scopeFunc) http.Handler {
	return failingOpen(func(ctx context.Context, r admission.Request) admission.Response {
		response, kind := admission.Allowed(""), r.Kind.Kind
		takesStamp := kind == names.KindVMI || kind == names.KindVM || kind == names.KindVMIRS
		if !takesStamp || fromBackfill(r) {
			return response
		}
		var object stamp.Object
		if err := kube.Unmarshal(r.Object.Raw, &object); err != nil {
			return response // Refusing it is the API server's business.
		}
		covered, known := inScope(ctx, r.Namespace)
		if !known {
			return response
		}
		if object.Futile() {
			response.Warnings = []string{"put this opt-out on the VirtualMachine too: KubeVirt copies the evict annotation from there to the VMI"}
		}
		for _, mistake := range object.Mistakes() {
			response.Warnings = append(response.Warnings, mistake.String())
		}
		if edit := object.Decide(kind, covered); !edit.Empty() {
			response.Patches = jsonPatch(&object, kind, edit)
		}
		return response
	})
}

func fromBackfill(r admission.Request) bool {
	var options metav1.UpdateOptions // CreateOptions has the same field.
	err := kube.Unmarshal(r.Options.Raw, &options)
	return err == nil && options.FieldManager == stamp.FieldManager
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// jsonPatch touches only our two keys, and creates the maps above them if they are missing.
func jsonPatch(o *stamp.Object, kind string, edit stamp.Edit) (patch []jsonpatch.Operation) {
	path, meta := "/metadata", &o.Metadata.Meta
	if kind != names.KindVMI {
		path, meta = "/spec/template/metadata", o.Spec.Template.Metadata
	}
	if meta == nil {
		patch = append(patch, jsonpatch.NewOperation("add", path, struct{}{}))
	}
	path += "/annotations"
	if meta == nil || meta.Annotations == nil {
		patch = append(patch, jsonpatch.NewOperation("add", path, struct{}{}))
	}
	if edit.Add {
		for _, key := range []string{names.Evict, names.Stamped} {
			patch = append(patch, jsonpatch.NewOperation("add", path+"/"+pointerEscaper.Replace(key), "true"))
		}
	}
	for _, key := range edit.Remove {
		patch = append(patch, jsonpatch.NewOperation("remove", path+"/"+pointerEscaper.Replace(key), nil))
	}
	return patch
}
