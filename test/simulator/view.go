package simulator

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/test/fixture"
)

var inScope = fixture.InScope(fixture.Namespace)

// basics returns a snapshot with no guests.
func (c *cluster) basics() *snapshot.Snapshot {
	s := snapshot.NewComplete(names.DefaultNamespace)
	s.TakenAt, s.Settings, s.SettingsErr, s.State, s.Stored = c.now, c.parsed, c.badSetting, c.stored, c.stored
	s.Namespaces[inScope.Name] = inScope
	// The Lease outlives its holder for a while.
	s.Homes, s.WebhookDown = c.homes, !c.webhook.downSince.IsZero() && c.now.Sub(c.webhook.downSince) > 2*time.Minute
	for _, n := range c.nodes {
		s.Nodes[n.name] = n.render()
		s.Nodes[n.name].Annotations = labels.Merge(s.Nodes[n.name].Annotations, labels.Set{virtv1.VirtHandlerHeartbeat: text.Time(n.heartbeat(c.now))})
	}
	s.KubeVirt, s.Parts.KubeVirt.Status = availableKubeVirt, snapshot.Read
	if s.ReadyNodes() < len(c.nodes) {
		s.KubeVirt = kubeVirtBesideADeadNode
	}
	if c.job != nil {
		s.Job = c.job.render()
	}
	return s
}

// whole returns a snapshot of everything.
func (c *cluster) whole() *snapshot.Snapshot {
	s := c.basics()
	for _, n := range c.nodes {
		if n.filled > 0 {
			s.Add(fixture.Pod("filler-"+n.name, n.name, strconv.FormatInt(n.filled, 10)))
		}
	}
	for _, g := range c.guests {
		s.Add(g.render())
	}
	for i := range c.instances() {
		s.Add(c.renderVMI(i))
		if i.node != nil {
			s.Add(i.renderPod(i.pod.Name, i.node))
		}
	}
	for _, m := range c.migrations {
		s.Add(m.object)
		if n := m.extraPodOn(c.now); n != nil {
			s.Add(m.instance.renderPod(m.object.Name, n))
		}
	}
	if c.spareLaunchers > 0 {
		s.Add(c.renderQuota())
	}
	return s
}

func status(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

func (n *node) render() *corev1.Node {
	object := *n.object
	object.UID, object.Spec.Unschedulable, object.Status.NodeInfo.BootID = n.uid, n.cordoned, strconv.Itoa(n.boots)
	object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status(n.up), LastTransitionTime: metav1.NewTime(state.Stamp(n.readyChangedAt))}}
	if n.tainted {
		object.Spec.Taints = []corev1.Taint{{Key: objects.DrainTaint(nil), Effect: corev1.TaintEffectNoSchedule}}
	}
	if n.held {
		object.Annotations = labels.Set{names.Hold: "repair"}
	}
	return &object
}

func (g *guest) render() metav1.Object {
	var annotations labels.Set
	if g.optedOut {
		annotations = labels.Set{names.Method: string(config.Never)}
	}
	if owner, isVM := g.owner.(*virtv1.VirtualMachine); isVM {
		vm := *owner
		vm.Annotations = annotations
		if g.startRequested && !g.stopped {
			vm.Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StartRequest}}
		}
		if g.stopped {
			vm.Spec.RunStrategy = new(virtv1.RunStrategyHalted)
		}
		return &vm
	}
	set := *g.owner.(*virtv1.VirtualMachineInstanceReplicaSet)
	set.Annotations = annotations
	if g.stopped {
		set.Spec.Replicas = new(int32(0))
	}
	return &set
}

func (c *cluster) renderVMI(i *instance) *virtv1.VirtualMachineInstance {
	vmi := *i.vmi
	vmi.Status.Conditions = slices.Clone(vmi.Status.Conditions)
	for n, condition := range vmi.Status.Conditions {
		if condition.Type == virtv1.VirtualMachineInstanceReady {
			vmi.Status.Conditions[n].Status = status(i.ready(c.now))
		}
	}
	trouble := virtv1.VirtualMachineInstanceCondition{Type: "PodScheduled", Status: corev1.ConditionFalse, Message: "no node has room"}
	switch {
	case i.crashed:
		vmi.Status.Phase, vmi.Status.NodeName = virtv1.Failed, i.node.name
	case i.node != nil:
		vmi.Status.NodeName = i.node.name
	case c.podsRefused:
		trouble.Type, trouble.Message = virtv1.VirtualMachineInstanceSynchronized, refusal
		vmi.Status.Phase, vmi.Status.Conditions = virtv1.Pending, append(vmi.Status.Conditions, trouble)
	default:
		vmi.Status.Phase, vmi.Status.Conditions = virtv1.Scheduling, append(vmi.Status.Conditions, trouble)
	}
	for _, m := range c.migrations {
		if m.instance == i && m.object.Status.MigrationState != nil {
			vmi.Status.MigrationState = m.object.Status.MigrationState
		}
	}
	return &vmi
}

func (i *instance) renderPod(name string, on *node) *corev1.Pod {
	pod := *i.pod
	pod.Name, pod.Spec.NodeName, pod.Status.Phase = name, on.name, corev1.PodRunning
	if i.terminating() {
		pod.DeletionTimestamp = new(metav1.NewTime(i.goneAt))
	}
	return &pod
}

func kubeVirtThatIs(kind virtv1.KubeVirtConditionType) *virtv1.KubeVirt {
	return &virtv1.KubeVirt{Status: virtv1.KubeVirtStatus{Conditions: []virtv1.KubeVirtCondition{{Type: kind, Status: corev1.ConditionTrue}}}}
}

var availableKubeVirt, kubeVirtBesideADeadNode = kubeVirtThatIs(virtv1.KubeVirtConditionAvailable), kubeVirtThatIs(virtv1.KubeVirtConditionProgressing)

func (n *node) heartbeat(now time.Time) time.Time {
	if !n.up {
		now = n.readyChangedAt
	}
	return now.Truncate(heartbeatEvery)
}

// renderQuota charges only the pods of migrations, so that it refuses no restart.
func (c *cluster) renderQuota() *corev1.ResourceQuota {
	pods := func(n int) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(n), resource.DecimalSI)}
	}
	return &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "team"},
		Spec:       corev1.ResourceQuotaSpec{Hard: pods(c.spareLaunchers)}, Status: corev1.ResourceQuotaStatus{Used: pods(c.extraPods(nil))},
	}
}
