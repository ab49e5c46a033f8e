package webhook

import (
	"context"
	"net/http"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// launcher is the part of a launcher pod that steering reads.
type launcher struct {
	Metadata struct {
		Annotations     stamp.Annotations       `json:"annotations"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		Affinity *corev1.Affinity `json:"affinity"`
	} `json:"spec"`
}

// steerHandler adds a preferred term for home to a new launcher pod. It allows every request.
func steerHandler(cl *cluster) http.Handler {
	return failingOpen(func(ctx context.Context, r admission.Request) admission.Response {
		response := admission.Allowed("")
		p, st := cl.steering()
		if p == nil || len(st.Restarts)+len(p.record.Load().headings) == 0 {
			return response
		}
		var decoded launcher
		if err := kube.Unmarshal(r.Object.Raw, &decoded); err != nil {
			return response
		}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Affinity: decoded.Spec.Affinity}}
		pod.Annotations, pod.OwnerReferences = decoded.Metadata.Annotations, decoded.Metadata.OwnerReferences
		vmi, found := p.vmiOf(ctx, pod)
		if !found || p.optedOut(vmi.Owner) {
			return response
		}
		steering := home.Steering{Settings: *cl.settings.Load(), State: st, DrainTaint: p.drainTaint(), Nodes: p.nodesByName(), Now: time.Now()}
		node := steering.Target(pod, vmi, p.record.Load().headings[homes.KeyOf(vmi.Owner)])
		isMigrating := vmi.Node != ""
		if node != "" && (!isMigrating || !mayFollowAFailure(ctx, cl.client, vmi)) {
			response.Patches = []jsonpatch.Operation{addTerm(pod.Spec.Affinity, home.SteeringTerm(node))}
		}
		return response
	})
}

// mayFollowAFailure makes the only requests of steering, for the rare migration of a VM that could go home.
func mayFollowAFailure(ctx context.Context, c *kube.Client, vmi home.VMI) bool {
	const patience = time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	its := kube.MigrationsOf(vmi.Name)
	its.Cached = true // KubeVirt waits for many seconds after a failure.
	w, err := readMigrations(ctx, c, vmi.Name, its)
	return err != nil || home.FollowsAFailure(w)
}

// steering returns nil unless all that steering depends on is known.
func (cl *cluster) steering() (*placements, *state.Summary) {
	p, st := cl.placements.Load(), cl.state.Load()
	if p == nil || st == nil || !p.synced() {
		return nil, nil
	}
	return p, st
}

// vmiOf gives the pod's VMI a moment to arrive in the mirror.
func (p *placements) vmiOf(ctx context.Context, pod *corev1.Pod) (vmi home.VMI, found bool) {
	const every, patience = 10 * time.Millisecond, 300 * time.Millisecond
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return vmi, false
	}
	_ = wait.PollUntilContextTimeout(ctx, every, patience, true, func(context.Context) (bool, error) {
		vmi, found = p.vmis.Get(ref.UID)
		return found, nil
	})
	return vmi, found
}

func (p *placements) optedOut(owner types.UID) bool {
	vm, _ := p.vms.Get(owner)
	set, _ := p.sets.Get(owner)
	return vm.optedOut || set.optedOut
}

// addTerm creates whatever is missing above the term, and touches nothing else.
func addTerm(affinity *corev1.Affinity, term corev1.PreferredSchedulingTerm) jsonpatch.Operation {
	const path = "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution"
	terms := []corev1.PreferredSchedulingTerm{term}
	nodeAffinity := &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
	switch {
	case affinity == nil:
		return jsonpatch.NewOperation("add", "/spec/affinity", corev1.Affinity{NodeAffinity: nodeAffinity})
	case affinity.NodeAffinity == nil:
		return jsonpatch.NewOperation("add", "/spec/affinity/nodeAffinity", nodeAffinity)
	case len(home.Terms(affinity)) == 0:
		return jsonpatch.NewOperation("add", path, terms)
	}
	return jsonpatch.NewOperation("add", path+"/-", term)
}

// probeHandler answers store.Steers.
func probeHandler(cl *cluster) http.Handler {
	return failingOpen(func(context.Context, admission.Request) admission.Response {
		if p, _ := cl.steering(); p == nil {
			return admission.Allowed("")
		}
		return admission.Patched("", jsonpatch.NewOperation("add", "/metadata/labels/"+pointerEscaper.Replace(names.Probe), names.ProbeAnswer))
	})
}
