package launcher_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func predict(running fixture.Running, config virtv1.KubeVirtConfiguration, method state.Method) *launcher.Next {
	s := fixture.Site(running.Objects()...)
	s.KubeVirt = &virtv1.KubeVirt{Spec: virtv1.KubeVirtSpec{Configuration: config}}
	return launcher.Predict(s, s.Workloads(func(*snapshot.Workload) bool { return true })[0], method)
}

func TestTheNextPodIsSizedByTodaysRatios(t *testing.T) {
	ratios := []*virtv1.DeveloperConfiguration{nil, {MemoryOvercommit: 200, CPUAllocationRatio: 3}, {MemoryOvercommit: 150, CPUAllocationRatio: 40}}
	for _, size := range []string{"1Gi", "4Gi", "32Gi"} {
		guest := fixture.VM("db").With(func(spec *virtv1.VirtualMachineInstanceSpec) {
			spec.Domain.Resources, spec.Domain.Memory = virtv1.ResourceRequirements{}, &virtv1.Memory{Guest: new(resource.MustParse(size))}
			spec.Domain.CPU.Cores = 4
		})
		for _, then := range ratios {
			for _, now := range ratios {
				for _, noted := range []bool{true, false} {
					running, made := guest.Away("b"), guest.Away("a")
					running.VMI.Status.CurrentCPUTopology, running.VMI.Status.Memory = nil, nil
					fixture.Size(running.Pod, running.VMI, then)
					fixture.Size(made.Pod, made.VMI, now)
					if !noted {
						delete(running.Pod.Annotations, virtv1.MemoryOverheadAnnotationBytes)
					}
					want := fit.RequestsOf(made.Pod)
					for _, method := range []state.Method{state.Migrate, state.Restart} {
						got := predict(running, virtv1.KubeVirtConfiguration{DeveloperConfiguration: now}, method).Requests
						assert.Equal(t, want.Cpu().MilliValue(), got.Cpu().MilliValue(), "%s from %v to %v", size, then, now)
						// Without KubeVirt's note, a small guest's old share can pass for overhead.
						if noted || size != "1Gi" {
							assert.Equal(t, want.Memory().Value(), got.Memory().Value(), "%s from %v to %v, noted: %t", size, then, now, noted)
						}
					}
				}
			}
		}
	}
}

func TestAnArm64GuestIgnoresTheClustersCPUModel(t *testing.T) {
	for architecture, selects := range map[string]bool{"amd64": true, "arm64": false} {
		running := fixture.VM("db").With(func(spec *virtv1.VirtualMachineInstanceSpec) {
			spec.Architecture, spec.Domain.CPU.Model = architecture, ""
		}).Away("b")
		next := predict(running, virtv1.KubeVirtConfiguration{CPUModel: "Broadwell"}, state.Restart)
		assert.Equal(t, selects, next.Spec.NodeSelector[virtv1.CPUModelLabel+"Broadwell"] != "", architecture)
		assert.Equal(t, architecture, next.Spec.NodeSelector[corev1.LabelArchStable])
	}
}
