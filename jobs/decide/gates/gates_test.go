package gates_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/gates"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/test/fixture"
)

// site has node a, which rebooted ten minutes ago without showing NotReady, and is fit again.
type site struct {
	*snapshot.Snapshot
	node    *corev1.Node
	record  *state.Node
	manager *corev1.Pod
	daemons *appsv1.DaemonSet
}

var booted = fixture.Noon.Add(-10 * time.Minute)

func newSite() site {
	pod := fixture.Pod("longhorn-manager", "a", "1Mi")
	pod.Namespace, pod.Status = "longhorn-system", fixture.RunningStatus(pod, booted, true)
	daemons := &appsv1.DaemonSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}
	longhorn := &snapshot.LonghornNode{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "a"}}
	longhorn.Status.Conditions = []snapshot.LonghornCondition{{Type: "Multipathd", Status: "False"}, {Type: "Ready", Status: "True"}}
	kv := &virtv1.KubeVirt{Status: virtv1.KubeVirtStatus{Conditions: []virtv1.KubeVirtCondition{{Type: virtv1.KubeVirtConditionAvailable, Status: corev1.ConditionTrue}}}}
	s := fixture.Site(pod, daemons, longhorn, kv)
	s.State.Nodes["a"] = &state.Node{BootedAfter: booted.Add(-time.Minute), ReturnedAt: booted}
	s.Nodes["a"].Annotations = map[string]string{virtv1.VirtHandlerHeartbeat: text.Time(fixture.Noon)}
	return site{s, s.Nodes["a"], s.State.Nodes["a"], s.Pods[snapshot.NameOf(pod)], s.DaemonSets[snapshot.NameOf(daemons)]}
}

// waitFor names a DaemonSet in readyDaemonSets, whose pod has been ready since the given time.
func (s site) waitFor(since time.Time) *appsv1.DaemonSet {
	pod := fixture.Pod("csi", "a", "1Mi")
	pod.Namespace, pod.Status = "rook", fixture.RunningStatus(pod, since, true)
	daemons := &appsv1.DaemonSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}}}
	s.Add(pod, daemons, fixture.Config("readyDaemonSets", pod.Namespace+"/csi"))
	return s.DaemonSets[snapshot.NameOf(daemons)]
}

// unavailable has one of KubeVirt's pods down, with the conditions that virt-operator then writes.
func unavailable(component, node string) func(site) {
	return func(s site) {
		s.KubeVirt.Status.Conditions = []virtv1.KubeVirtCondition{{Type: virtv1.KubeVirtConditionProgressing, Status: corev1.ConditionTrue}}
		pod := fixture.Pod(component, node, "1Mi")
		pod.Labels[virtv1.AppLabel] = component
		s.Add(pod)
	}
}

func TestGates(t *testing.T) {
	for name, tc := range map[string]struct {
		given  func(site)
		closed gates.Name
		says   string
	}{
		"all is well":     {given: func(site) {}},
		"not Ready":       {func(s site) { s.node.Status.Conditions[0].Status = corev1.ConditionUnknown }, gates.NodeReady, "not Ready"},
		"fenced":          {func(s site) { s.node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} }, gates.Fenced, "`kubectl taint node a node.kubernetes.io/out-of-service-`"},
		"the drain taint": {func(s site) { s.node.Spec.Taints = []corev1.Taint{{Key: "kubevirt.io/drain"}} }, gates.Cordoned, "drain taint"},
		"the CR's drain taint": {func(s site) {
			s.KubeVirt.Spec.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{NodeDrainTaintKey: new("own")}
			s.node.Spec.Taints = []corev1.Taint{{Key: "own"}}
		}, gates.Cordoned, "drain taint own"},
		"cordoned": {func(s site) { s.node.Spec.Unschedulable = true }, gates.Cordoned, "cordoned"},
		"held":     {func(s site) { s.node.Annotations[names.Hold] = "converting" }, gates.Held, "converting"},
		"flapping": {func(s site) { s.record.FlappingUntil = fixture.Noon.Add(time.Hour) }, gates.Flapping, "13:00:00Z"},
		"under pressure": {func(s site) {
			s.node.Status.Conditions = append(s.node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
		}, gates.Pressure, "DiskPressure"},
		"settling":              {func(s site) { s.Settings.SettleTime = 11 * time.Minute }, gates.Settling, "12:01:00Z"},
		"settled to the second": {given: func(s site) { s.Settings.SettleTime = 10 * time.Minute }},
		"settling, with no record": {func(s site) {
			clear(s.State.Nodes)
			s.node.Status.Conditions[0].LastTransitionTime.Time = fixture.Noon
		}, gates.Settling, "12:02:00Z"},

		"no Longhorn": {given: func(s site) {
			clear(s.DaemonSets)
			clear(s.LonghornNodes)
		}},
		"Longhorn keeps off the node": {given: func(s site) {
			s.daemons.Spec.Template.Spec.NodeSelector = map[string]string{"storage": "yes"}
			clear(s.Pods)
		}},
		"and has no Node object for it": {given: func(s site) {
			s.daemons.Spec.Template.Spec.NodeSelector = map[string]string{"storage": "yes"}
			clear(s.LonghornNodes)
		}},
		"a daemon was Ready throughout, but has started anew": {given: func(s site) {
			s.manager.Status = fixture.RunningStatus(s.manager, fixture.Yesterday, true)
			s.manager.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(booted)}}}}
		}},
		"a pod with its labels belongs to another": {func(s site) {
			s.manager.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "other", Controller: new(true)}}
		}, "Longhorn", "no ready pod"},
		"Longhorn was not read":    {func(s site) { s.Parts.Longhorn = snapshot.Part{} }, "Longhorn", "not read"},
		"KubeVirt was not read":    {func(s site) { s.KubeVirt, s.Parts.KubeVirt = nil, snapshot.Part{} }, gates.KubeVirt, "not read"},
		"Longhorn is forbidden":    {func(s site) { s.Parts.Longhorn = snapshot.Failed("forbidden") }, "Longhorn", "forbidden"},
		"a daemon is missing":      {func(s site) { clear(s.Pods) }, "Longhorn", "longhorn-manager has no ready pod"},
		"a daemon is not ready":    {func(s site) { s.manager.Status = fixture.RunningStatus(s.manager, booted, false) }, "Longhorn", "no ready pod"},
		"a daemon's status is old": {func(s site) { s.manager.Status = fixture.RunningStatus(s.manager, fixture.Yesterday, true) }, "Longhorn", "stale"},
		"no Longhorn Node":         {func(s site) { clear(s.LonghornNodes) }, "Longhorn", "no Node object"},
		"its Node is not Ready":    {func(s site) { s.LonghornNodes["a"].Status.Conditions[1].Status = "False" }, "Longhorn", "Node is not Ready"},

		"a DaemonSet that is waited for is up": {given: func(s site) { s.waitFor(booted) }},
		"its pod is stale":                     {func(s site) { s.waitFor(fixture.Yesterday) }, gates.DaemonSet, "rook/csi has a pod whose status is stale"},
		"it keeps off the node": {given: func(s site) {
			s.waitFor(fixture.Yesterday).Spec.Template.Spec.NodeSelector = map[string]string{"storage": "yes"}
		}},
		"it does not exist": {func(s site) { s.Add(fixture.Config("readyDaemonSets", "rook/typo")) }, gates.DaemonSet, "no DaemonSet rook/typo"},
		"it was not read": {func(s site) {
			s.waitFor(booted)
			s.Parts.DaemonSets = snapshot.Failed("forbidden")
		}, gates.DaemonSet, "forbidden"},

		"no KubeVirt":                            {given: func(s site) { s.KubeVirt, s.node.Annotations = nil, nil }},
		"KubeVirt is forbidden":                  {func(s site) { s.KubeVirt, s.Parts.KubeVirt = nil, snapshot.Failed("forbidden") }, gates.KubeVirt, "forbidden"},
		"a handler elsewhere is down":            {given: unavailable(snapshot.VirtHandler, "c")},
		"its own handler is down":                {unavailable(snapshot.VirtHandler, "a"), gates.KubeVirt, "virt-handler on node a"},
		"virt-controller is down":                {unavailable(snapshot.VirtController, "c"), gates.KubeVirt, "no pod of virt-controller"},
		"KubeVirt is down, and no one knows why": {unavailable("other", "c"), gates.KubeVirt, "not Available"},
		"a new deployment of one version": {func(s site) {
			s.KubeVirt.Status.ObservedDeploymentID, s.KubeVirt.Status.TargetDeploymentID = "old", "new"
		}, gates.KubeVirt, "upgrading"},
		"it booted with its clock ahead": {given: func(s site) {
			clear(s.State.Nodes)
			s.node.Status.Conditions[0].LastTransitionTime.Time = fixture.Noon.AddDate(6, 0, 0)
		}},
		"boot-watch's clock was ahead": {given: func(s site) {
			future := fixture.Noon.AddDate(6, 0, 0)
			*s.record = state.Node{ReturnedAt: future, BootedAfter: future, FlappingUntil: future, StaleHeartbeat: "old"}
		}},
		"its clock is behind": {given: func(s site) {
			s.record.ReturnedAt, s.record.StaleHeartbeat = fixture.Noon.Add(-time.Hour), "old"
			s.manager.Status = fixture.RunningStatus(s.manager, fixture.Yesterday, true)
			s.node.Annotations[virtv1.VirtHandlerHeartbeat] = text.Time(fixture.Yesterday)
		}},
		"its clock is ahead, and its heartbeat stale": {func(s site) {
			s.record.StaleHeartbeat = text.Time(fixture.Noon.Add(time.Hour))
			s.node.Annotations[virtv1.VirtHandlerHeartbeat] = s.record.StaleHeartbeat
		}, gates.KubeVirt, "no heartbeat since"},
		"upgrading": {func(s site) {
			s.KubeVirt.Status.ObservedKubeVirtVersion, s.KubeVirt.Status.TargetKubeVirtVersion = "v1.7.0", "v1.8.0"
		}, gates.KubeVirt, "upgrading"},
		"not schedulable": {func(s site) { s.node.Labels[virtv1.NodeSchedulable] = "false" }, gates.KubeVirt, "has not labelled"},
		"a stale label": {func(s site) {
			s.node.Annotations[virtv1.VirtHandlerHeartbeat] = text.Time(booted.Add(-time.Second))
			s.record.StaleHeartbeat = s.node.Annotations[virtv1.VirtHandlerHeartbeat]
		}, gates.KubeVirt, "no heartbeat since"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite()
			tc.given(s)
			gate := gates.New(s.Snapshot, fixture.Noon).Check(s.node)
			assert.Equal(t, tc.closed, gate.Name)
			assert.Equal(t, tc.closed == "", gate.Open)
			assert.Contains(t, gate.Message, tc.says)
		})
	}
}
