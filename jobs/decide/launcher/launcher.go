// Package launcher predicts the pod that a move would bring into being. KubeVirt renders a migration's target
// from the VMI, and a restarted guest's pod from the template. The running pod only shows what neither says.
package launcher

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const arm64 = "arm64"

// Next is the pod that a move would make.
type Next struct {
	fit.Pod
	// CPU holds the node selectors by which KubeVirt keeps a migrating guest on its kind of CPU. They are not in Pod.
	CPU labels.Set
	// UnenforcedCPU holds more labels that such a guest needs, although KubeVirt would send it to a node without them.
	UnenforcedCPU labels.Set
	// TSCFrequency is the clock rate that a restarted guest would be given, or 0 if it needs none.
	TSCFrequency int64
}

// Predict returns the next pod of a workload that runs on a node which the snapshot has.
func Predict(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) *Next {
	next := &Next{Pod: fit.Pod{Replaces: w.Pod, Claims: claims(s, w, method)}}
	if w.VMI == nil {
		next.renderPlainPod(w)
	} else {
		next.renderLauncher(s, w, method)
	}
	next.Namespace, next.Name = w.Namespace, w.Name
	next.Spec.NodeName, next.Spec.Containers, next.Spec.InitContainers = "", w.Pod.Spec.Containers, w.Pod.Spec.InitContainers
	next.Spec.Resources = &corev1.ResourceRequirements{Requests: next.Requests}
	return next
}

func (next *Next) renderPlainPod(w *snapshot.Workload) {
	template := w.ReplicaSet.Spec.Template
	next.Pod.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: template.Labels}, Spec: template.Spec}
	// Admission may have added to the running pod, and would again.
	next.Spec.NodeSelector = labels.Merge(w.Pod.Spec.NodeSelector, template.Spec.NodeSelector)
	next.Requests = fit.RequestsOf(w.Pod)
	raiseTo(next.Requests, fit.RequestsOf(next.Pod.Pod))
}

func (next *Next) renderLauncher(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) {
	spec, podLabels := &w.VMI.Spec, labels.Merge(w.Pod.Labels, w.VMI.Labels)
	if method == state.Restart {
		spec = restartedSpec(s, w)
		maps.DeleteFunc(podLabels, func(key, _ string) bool {
			_, fromVMI := w.VMI.Labels[key]
			return fromVMI || key == virtv1.CreatedByLabel || key == virtv1.MigrationJobLabel
		})
		podLabels = labels.Merge(podLabels, w.Template().ObjectMeta.Labels)
		next.TSCFrequency = freshTSCFrequency(s, w)
	} else {
		next.CPU, next.UnenforcedCPU = migrationCPU(w, s.Nodes[w.Node])
	}
	next.Requests, next.ForbiddenLabels = requests(s, w, spec), forbiddenLabels(spec)
	next.Pod.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: podLabels}, Spec: corev1.PodSpec{
		NodeSelector: nodeSelector(s, w, spec, method), Affinity: spec.Affinity, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		Tolerations:    append(admittedTolerations(w.Pod, next.Requests, s.Namespaces[w.Namespace]), spec.Tolerations...),
		ResourceClaims: w.Pod.Spec.ResourceClaims, PriorityClassName: spec.PriorityClassName, SchedulerName: spec.SchedulerName,
	}}
	// What admission chose for the running pod, it would choose again.
	if cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName {
		next.Spec.SchedulerName = w.Pod.Spec.SchedulerName
	}
}

// restartedSpec returns the template's spec, with what defaults and an instance type gave the running VMI and would give the next.
func restartedSpec(s *snapshot.Snapshot, w *snapshot.Workload) *virtv1.VirtualMachineInstanceSpec {
	spec, running := w.Template().Spec, &w.VMI.Spec
	spec.Architecture, spec.SchedulerName = cmp.Or(spec.Architecture, running.Architecture), cmp.Or(spec.SchedulerName, running.SchedulerName)
	if spec.Domain.Machine == nil || spec.Domain.Machine.Type == "" {
		spec.Domain.Machine = running.Domain.Machine
	}
	if w.VM != nil && w.VM.Spec.Instancetype != nil {
		spec.Domain.CPU, spec.Domain.Memory, spec.Domain.Resources = running.Domain.CPU, running.Domain.Memory, running.Domain.Resources
		spec.Domain.Devices.GPUs, spec.Domain.Devices.HostDevices = running.Domain.Devices.GPUs, running.Domain.Devices.HostDevices
		if len(spec.NodeSelector) == 0 { // KubeVirt takes it from one of the two, never both.
			spec.NodeSelector = running.NodeSelector
		}
	}
	if cpu := ptr.Deref(spec.Domain.CPU, virtv1.CPU{}); cpu.Model == "" && running.Domain.CPU != nil {
		cpu.Model = cmp.Or(configuration(s).CPUModel, running.Domain.CPU.Model)
		if spec.Architecture == arm64 { // It has no other model, whatever the cluster's default.
			cpu.Model = virtv1.CPUModeHostPassthrough
		}
		spec.Domain.CPU = &cpu
	}
	return &spec
}

// admittedTolerations returns those that Kubernetes itself gave the running pod, and would give the next.
func admittedTolerations(pod *corev1.Pod, requests corev1.ResourceList, namespace *corev1.Namespace) []corev1.Toleration {
	var defaults []corev1.Toleration
	if namespace != nil {
		_ = json.Unmarshal([]byte(namespace.Annotations[snapshot.DefaultTolerations]), &defaults) // Most have none.
	}
	return slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(t corev1.Toleration) bool {
		_, forADevice := requests[corev1.ResourceName(t.Key)]
		byDefault := slices.ContainsFunc(defaults, func(d corev1.Toleration) bool { return d.Key == t.Key })
		return !forADevice && !byDefault && t.Key != corev1.TaintNodeNotReady && t.Key != corev1.TaintNodeUnreachable
	})
}

// stateVolume is the pod's volume for a persistent TPM or EFI.
const stateVolume = "vm-state"

func claims(s *snapshot.Snapshot, w *snapshot.Workload, method state.Method) []snapshot.Name {
	if w.VMI == nil {
		return w.Claims()
	}
	volumes := w.VMI.Spec.Volumes
	if method == state.Restart {
		volumes = w.Template().Spec.Volumes
	}
	needed := snapshot.ClaimsOf(w.Namespace, volumes)
	for _, v := range w.Pod.Spec.Volumes {
		if v.Name != stateVolume || v.PersistentVolumeClaim == nil {
			continue
		}
		// Unless the state's claim is shared, a migration's target gets a new one.
		if claim := (snapshot.Name{Namespace: w.Namespace, Name: v.PersistentVolumeClaim.ClaimName}); method == state.Restart || s.IsShared(claim) {
			needed = append(needed, claim)
		}
	}
	return needed
}
