package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
)

const stamped = `"descheduler.alpha.kubernetes.io/evict":"true","vmfailback.io/stamped":"true"`

func post(handler http.Handler, body string) *httptest.ResponseRecorder {
	recorder, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	handler.ServeHTTP(recorder, request)
	return recorder
}

func review(t *testing.T, handler http.Handler, kind, object, old string) *admissionv1.AdmissionResponse {
	t.Helper()
	recorder := post(handler, fmt.Sprintf(`{"request":{"uid":"1","kind":{"kind":%q},"namespace":"failback-system","object":%s,"oldObject":%s}}`, kind, object, old))
	var answer admissionv1.AdmissionReview
	require.NoError(t, json.Unmarshal(recorder.Body.Bytes(), &answer))
	require.EqualValues(t, "1", answer.Response.UID)
	return answer.Response
}

func scopeOf(covered, known bool) scopeFunc {
	return func(context.Context, string) (bool, bool) { return covered, known }
}

func admitted(t *testing.T, scope scopeFunc, kind, object string) string {
	t.Helper()
	response := review(t, stampHandler(scope), kind, object, "null")
	require.True(t, response.Allowed)
	if response.Patch == nil {
		return object
	}
	patch, err := jsonpatch.DecodePatch(response.Patch)
	require.NoError(t, err)
	result, err := patch.Apply([]byte(object))
	require.NoError(t, err)
	return string(result)
}

func TestOnlyTheStampIsPatched(t *testing.T) {
	template := func(metadata string) string { return `{"spec":{"template":{` + metadata + `"spec":{"new":1}}}}` }
	for _, tc := range []struct{ kind, object, want string }{
		{names.KindVMI, `{"metadata":{}}`, `{"metadata":{"annotations":{` + stamped + `}}}`},
		{names.KindVMI, `{"metadata":{"annotations":{"a":"b"}}}`, `{"metadata":{"annotations":{"a":"b",` + stamped + `}}}`},
		{names.KindVM, template(""), template(`"metadata":{"annotations":{` + stamped + `}},`)},
		{names.KindVMIRS, template(`"metadata":{"annotations":null},`), template(`"metadata":{"annotations":{` + stamped + `}},`)},
		{names.KindVM, template(`"metadata":{"annotations":{"vmfailback.io/method":"never",` + stamped + `}},`), template(`"metadata":{"annotations":{"vmfailback.io/method":"never"}},`)},
		{names.KindVM, `{"spec":{}}`, `{"spec":{}}`},
		{names.KindVM, `{"spec":{"template":7}}`, `{"spec":{"template":7}}`},
		{"VirtualMachinePool", template(""), template("")},
	} {
		assert.JSONEq(t, tc.want, admitted(t, scopeOf(true, true), tc.kind, tc.object), tc.object)
	}
}

func TestAnUnknownScopeRemovesNoStamp(t *testing.T) {
	object := `{"metadata":{"annotations":{` + stamped + `}}}`
	assert.JSONEq(t, object, admitted(t, scopeOf(false, false), names.KindVMI, object))
	assert.JSONEq(t, `{"metadata":{"annotations":{}}}`, admitted(t, scopeOf(false, true), names.KindVMI, object))
}

func TestAnOptOutOnAVMsVMIGetsAWarning(t *testing.T) {
	object := `{"metadata":{"ownerReferences":[{"kind":"VirtualMachine","controller":true}],"annotations":{"vmfailback.io/method":"never",` + stamped + `}}}`
	assert.Len(t, review(t, stampHandler(scopeOf(true, true)), names.KindVMI, object, "null").Warnings, 1)
}

func TestABackfillsOwnEditIsLeftAlone(t *testing.T) {
	for manager, patched := range map[string]bool{stamp.FieldManager: false, "kubectl": true} {
		body := fmt.Sprintf(`{"request":{"uid":"1","kind":{"kind":%q},"object":{"metadata":{}},"options":{"fieldManager":%q}}}`, names.KindVMI, manager)
		answer := post(stampHandler(scopeOf(true, true)), body).Body.String()
		assert.Equal(t, patched, strings.Contains(answer, `"patch":`), manager)
	}
}

// The API server takes an answer without its request's UID for a failed call, and ignores it.
func TestAnUnreadableReviewDeniesNoRequest(t *testing.T) {
	huge := `{"request":{"uid":"1","name":"` + strings.Repeat("x", 7<<20) + `"}}`
	for _, body := range []string{"", "[", `{"request":{"uid":"1","kind":7}}`, huge} {
		var answer admissionv1.AdmissionReview
		require.NoError(t, json.Unmarshal(post(stampHandler(scopeOf(true, true)), body).Body.Bytes(), &answer))
		assert.Empty(t, answer.Response.UID)
	}
}

func TestAPanicFailsTheCallAndIsNoDenial(t *testing.T) {
	broken := stampHandler(func(context.Context, string) (bool, bool) { panic("a fault") })
	assert.Panics(t, func() { review(t, broken, names.KindVMI, `{"metadata":{}}`, "null") })
}

func TestAnEditIsRefusedOnlyIfItAddsAFault(t *testing.T) {
	edit := func(before, after *corev1.ConfigMap) *admissionv1.AdmissionResponse {
		old, err := json.Marshal(before)
		require.NoError(t, err)
		object, err := json.Marshal(after)
		require.NoError(t, err)
		return review(t, settingsHandler(names.DefaultNamespace), "ConfigMap", string(object), string(old))
	}
	bad := fixture.Config("settleTime", "5")
	assert.True(t, edit(bad, fixture.Config()).Allowed)

	refusal := edit(nil, bad)
	assert.False(t, refusal.Allowed)
	assert.Contains(t, refusal.Result.Message, `settleTime: "5": has no unit`)

	pause := edit(bad, fixture.Config("settleTime", "5", "mode", "paused"))
	assert.True(t, pause.Allowed)
	assert.Len(t, pause.Warnings, 1)
}

func FuzzStampHandler(f *testing.F) {
	f.Add(`{"annotations":{`+stamped+`}}`, `{"template":{"metadata":null}}`, true)
	f.Add(`{"ownerReferences":[{"kind":"VirtualMachine","controller":true}]}`, `{"template":{"metadata":{"annotations":{`+stamped+`}}}}`, false)
	f.Fuzz(func(t *testing.T, metadata, spec string, covered bool) {
		// The API server sends only what it has decoded and encoded again, with known keys in their own case.
		var o stamp.Object
		if json.Unmarshal([]byte(`{"metadata":`+metadata+`,"spec":`+spec+`}`), &o) != nil {
			post(stampHandler(scopeOf(covered, true)), metadata)
			post(settingsHandler(names.DefaultNamespace), spec)
			return
		}
		object, err := json.Marshal(o)
		require.NoError(t, err)
		for _, kind := range []string{names.KindVM, names.KindVMI} {
			once := admitted(t, scopeOf(covered, true), kind, string(object))
			assert.JSONEq(t, once, admitted(t, scopeOf(covered, true), kind, once))
		}
	})
}
