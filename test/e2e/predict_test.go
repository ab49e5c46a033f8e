package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"

	"vmfailback.io/failback/jobs/decide/fit"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/launcher"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// predictCase is a guest, and a merge patch of its template's spec that KubeVirt applies while it runs.
type predictCase struct {
	guest        *fixture.Guest
	instanceType bool
	liveEdit     string
}

// predictCases draws instance types, TPMs and hotplugs only for the real controllers: the stand-in has none.
func predictCases(name, architecture string, realKubeVirt bool) *rapid.Generator[predictCase] {
	return rapid.Custom(func(t *rapid.T) predictCase {
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "") }
		c := predictCase{guest: fixture.VM(name)}
		spec := &c.guest.Template.Spec
		restarts := rapid.Bool().Draw(t, "")
		if restarts {
			c.guest.Restartable()
		}
		if key := pick("", "rack", "tier"); key != "" {
			spec.NodeSelector = map[string]string{key: "one"}
		}
		if key := pick("", repair.Key); key != "" {
			spec.Tolerations = []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}
		}
		c.liveEdit = pick("", `{"nodeSelector":null}`, `{"nodeSelector":{"row":"one"}}`, `{"tolerations":null}`, `{"tolerations":[{"key":"other","operator":"Exists"}]}`)
		if sizedByOvercommit := rapid.Bool().Draw(t, ""); sizedByOvercommit {
			spec.Domain.Resources, spec.Domain.Memory = virtv1.ResourceRequirements{}, &virtv1.Memory{Guest: new(resource.MustParse("2Gi"))}
		}
		spec.Domain.CPU.Cores = rapid.Uint32Range(1, 2).Draw(t, "")
		if architecture == "arm64" {
			spec.Architecture, spec.Domain.Machine.Type, spec.Domain.CPU.Model = architecture, "virt", ""
			return c
		}
		if !realKubeVirt {
			return c
		}
		spec.Domain.CPU.Model = pick(virtv1.CPUModeHostModel, virtv1.CPUModeHostPassthrough, "Skylake")
		if policy := pick("", "require", "forbid", "optional"); policy != "" {
			spec.Domain.CPU.Features = []virtv1.CPUFeature{{Name: "feature-" + policy, Policy: policy}}
		}
		switch pick("", "TPM", "instance type", "CPU hotplug", "memory hotplug") {
		case "TPM":
			spec.Domain.Devices.TPM = &virtv1.TPMDevice{Persistent: new(true)}
		case "instance type":
			c.instanceType, spec.Domain.CPU, spec.Domain.Memory, spec.Domain.Resources = true, nil, nil, virtv1.ResourceRequirements{}
		case "CPU hotplug":
			if !restarts {
				c.liveEdit = `{"domain":{"cpu":{"sockets":3}}}`
			}
		case "memory hotplug":
			if !restarts {
				spec.Domain.Resources, spec.Domain.Memory = virtv1.ResourceRequirements{}, &virtv1.Memory{Guest: new(resource.MustParse("1Gi"))}
				if rapid.Bool().Draw(t, "") {
					spec.Domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
				}
				c.liveEdit = `{"domain":{"memory":{"guest":"3Gi"}}}`
			}
		}
		return c
	})
}

// schedulingView is all that the scheduler reads of a pod.
type schedulingView struct {
	Selector                      labels.Set
	Tolerations, Forbidden        sets.Set[string]
	Requests                      map[corev1.ResourceName]int64
	Preferred                     []corev1.PreferredSchedulingTerm
	App, PriorityClass, Scheduler string
}

func viewOf(pod *corev1.Pod, forbidden []corev1.NodeSelectorRequirement) schedulingView {
	v := schedulingView{
		Selector: pod.Spec.NodeSelector, Tolerations: sets.New[string](), Forbidden: sets.New[string](), Requests: map[corev1.ResourceName]int64{},
		Preferred: home.Terms(pod.Spec.Affinity), App: pod.Labels["app"], PriorityClass: pod.Spec.PriorityClassName,
		Scheduler: cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName),
	}
	for _, toleration := range pod.Spec.Tolerations {
		v.Tolerations.Insert(fmt.Sprint(toleration.Key, toleration.Operator, toleration.Value, toleration.Effect))
	}
	if required := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		forbidden = append(forbidden, required.NodeSelectorTerms[0].MatchExpressions...)
	}
	for _, requirement := range forbidden {
		v.Forbidden.Insert(fmt.Sprint(requirement.Key, requirement.Operator))
	}
	for name, quantity := range fit.RequestsOf(pod) {
		v.Requests[name] = quantity.MilliValue()
	}
	return v
}

// addRealOnlyParts gives the real controllers an instance type, and volumes for TPM state.
func (s *site) addRealOnlyParts(volumes int) {
	s.undo("delete", "virtualmachineclusterinstancetype/small", "storageclass/state")
	s.create(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "instancetype.kubevirt.io/v1beta1", "kind": "VirtualMachineClusterInstancetype", "metadata": map[string]any{"name": "small"},
		"spec": map[string]any{"cpu": map[string]any{"guest": int64(2)}, "memory": map[string]any{"guest": "2Gi"}},
	}}, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "state", Annotations: map[string]string{"storageclass.kubevirt.io/is-default-virt-class": "true"}}, Provisioner: "kubernetes.io/no-provisioner",
	})
	for i := range volumes {
		_, volume := fixture.Volume(fmt.Sprint("state-", i), "", corev1.ReadWriteOnce)
		volume.Spec.ClaimRef, volume.Spec.StorageClassName = nil, "state"
		volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "127.0.0.1", Path: "/" + volume.Name}}
		s.create(volume)
	}
}

func (s *site) createCase(c predictCase) {
	vm := c.guest.Object().(*virtv1.VirtualMachine)
	if c.instanceType {
		vm.Spec.Instancetype = &virtv1.InstancetypeMatcher{Name: "small"}
	}
	s.create(vm)
}

func TestThePredictedPodIsTheOneThatKubeVirtMakes(t *testing.T) {
	s, count := newSite(t, lab.Settings{"maxParallel": "4"}), 8
	if s.RealKubeVirt() {
		count = 32
		s.addRealOnlyParts(count)
	}
	s.undo("patch", "kubevirt", "kubevirt", "-n", sim.KubeVirtNamespace, "--type=merge", "-p", configured("null", "null", "null"))
	s.comparePredictions("amd64", count, configured("200", "4", "null"))
	s.must(s.RemoveGuests(s.ctx))
	s.comparePredictions("arm64", 4, configured("125", "30", `"Skylake"`))
}

// configured returns a merge patch of the KubeVirt object, from JSON values.
func configured(memoryOvercommit, cpuAllocationRatio, cpuModel string) string {
	return fmt.Sprintf(`{"spec":{"configuration":{"cpuModel":%s,"developerConfiguration":{"memoryOvercommit":%s,"cpuAllocationRatio":%s}}}}`,
		cpuModel, memoryOvercommit, cpuAllocationRatio)
}

// comparePredictions starts guests away from home, patches the KubeVirt object, and brings them home.
func (s *site) comparePredictions(architecture string, count int, patch string) {
	t := s.t
	for _, name := range []string{"a", "b"} {
		s.must(s.EditNode(s.ctx, name, func(node *corev1.Node) {
			node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("256Gi")
			node.Labels = labels.Merge(node.Labels, labels.Set{
				corev1.LabelArchStable: architecture, virtv1.SupportedMachineTypeLabel + "virt": "true",
				"rack": "one", "tier": "one", "row": "one", virtv1.CPUModelLabel + "Skylake": "true", virtv1.CPUFeatureLabel + "feature-require": "true",
				virtv1.CPUModelVendorLabel + "Intel": "true", virtv1.HostModelRequiredFeaturesLabel + "feature-require": "true",
			})
		}))
	}
	closed := corev1.Taint{Key: "closed", Effect: corev1.TaintEffectNoSchedule}
	s.must(errors.Join(s.Taint(s.ctx, "a", closed), s.Taint(s.ctx, "c", closed)))
	var cases []predictCase
	for i := range count {
		cases = append(cases, predictCases(fmt.Sprint(architecture, "-", i), architecture, s.RealKubeVirt()).Example(i))
		s.createCase(cases[i])
	}
	for _, c := range cases {
		vm := "vm/" + c.guest.Name
		s.untilField(vm, ".status.ready", "true")
		before, started := s.field(vm, ".spec.template.spec"), s.field("vmi/"+c.guest.Name, ".spec")
		s.must(s.Merge(s.ctx, c.guest.Object(), `{"spec":{"template":{"spec":`+cmp.Or(c.liveEdit, "{}")+`}}}`))
		s.until(vm+" has its edit "+c.liveEdit, func() bool {
			return s.field(vm, ".spec.template.spec") == before || s.field("vmi/"+c.guest.Name, ".spec") != started
		})
	}
	s.kubectl("patch", "kubevirt", "kubevirt", "-n", sim.KubeVirtNamespace, "--type=merge", "-p", patch)
	s.must(errors.Join(s.Taint(s.ctx, "a", corev1.Taint{Key: closed.Key}), s.Taint(s.ctx, "c", corev1.Taint{Key: closed.Key})))

	before, err := gather.Whole(s.ctx, s.Failback)
	s.must(err)
	planned := plan.Make(before, time.Now(), plan.Options{})
	require.Empty(t, planned.Skips)
	require.Len(t, planned.Moves, count)
	s.cli("run", "--wait")

	pods := s.pods()
	for _, move := range planned.Moves {
		made := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Labels["app"] == move.Name && pod.Spec.NodeName == "a" })
		require.GreaterOrEqual(t, made, 0, move.Name)
		next := launcher.Predict(before, move.Workload.Workload, move.Method)
		predicted := viewOf(next.Pod.Pod, next.ForbiddenLabels)
		if move.Method == state.Migrate {
			predicted.Selector = labels.Merge(labels.Merge(predicted.Selector, next.CPU), labels.Set{corev1.LabelHostname: "a"})
		}
		assert.Equal(t, viewOf(&pods[made], nil), predicted, "%s, by %s", move.Name, move.Method)
		for _, claim := range next.Claims {
			assert.True(t, slices.ContainsFunc(pods[made].Spec.Volumes, func(v corev1.Volume) bool {
				return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
			}), "%s does not need claim %s", move.Name, claim.Name)
		}
	}
}
