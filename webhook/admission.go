package webhook

import (
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// failingOpen serves a handler whose panic fails the call, which the API server then ignores.
// By default a panic is answered with a denial, and that would keep a VM from starting.
func failingOpen(handler admission.HandlerFunc) http.Handler {
	return &admission.Webhook{Handler: handler, RecoverPanic: new(false)}
}
