package webhook

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// owner is a VirtualMachine or a replica set.
type owner struct {
	name snapshot.Name
	uid  types.UID
	// several says that it has more than one replica, and so no one home.
	several, optedOut bool
}

// placements follows where every VM runs. Each replica has one while rememberHomes is on.
type placements struct {
	nodes       kube.Mirror[*corev1.Node]
	drainTaints kube.Mirror[string]
	vmis        kube.Mirror[home.VMI]
	vms, sets   kube.Mirror[owner]
	// record is ConfigMap failback-homes as last seen, which is empty if there is none.
	record atomic.Pointer[storedHomes]
	// nodesChangedAt is nil unless they have since the last view.
	nodesChangedAt atomic.Pointer[time.Time]
	// changed wakes the leader.
	changed chan struct{}
}

type storedHomes struct {
	resourceVersion string
	// headings is nil if the record is unusable.
	headings map[state.Key]home.Heading
}

// followPlacements starts the watches, which end with ctx.
func followPlacements(ctx context.Context, c *kube.Client) *placements {
	p := &placements{changed: make(chan struct{}, 1)}
	changed := func() { signal(p.changed) }
	p.nodes.Reduce, p.nodes.Changed = reduceNode, func() {
		p.nodesChangedAt.CompareAndSwap(nil, new(time.Now()))
		changed()
	}
	p.drainTaints.Reduce, p.drainTaints.Changed = func(kv client.Object) string { return objects.DrainTaint(kv.(*virtv1.KubeVirt)) }, changed
	p.vmis.Reduce, p.vmis.Changed = func(vmi client.Object) home.VMI { return home.VMIOf(vmi) }, changed
	p.vms.Reduce, p.vms.Changed = reduceOwner, changed
	p.sets.Reduce, p.sets.Changed = reduceOwner, changed
	go p.nodes.Run(ctx, c, &corev1.NodeList{})
	go p.drainTaints.Run(ctx, c, &virtv1.KubeVirtList{})
	go p.vmis.Run(ctx, c, metadataOf(virtv1.VirtualMachineInstanceGroupVersionKind))
	go p.vms.Run(ctx, c, metadataOf(virtv1.VirtualMachineGroupVersionKind))
	go p.sets.Run(ctx, c, &virtv1.VirtualMachineInstanceReplicaSetList{})
	p.setRecord(nil)
	_, informer := inform(c, &corev1.ConfigMapList{}, names.Homes, p.setRecord)
	go informer.RunWithContext(ctx)
	return p
}

func metadataOf(kind schema.GroupVersionKind) client.ObjectList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

func (p *placements) synced() bool {
	return p.nodes.Synced() && p.drainTaints.Synced() && p.vmis.Synced() && p.vms.Synced() && p.sets.Synced()
}

func (p *placements) setRecord(cm *corev1.ConfigMap) {
	cm = cmp.Or(cm, &corev1.ConfigMap{})
	stored := &storedHomes{resourceVersion: cm.ResourceVersion, headings: map[state.Key]home.Heading{}}
	switch record, err := homes.Decode(cm); {
	case err != nil:
		stored.headings = nil
		klog.ErrorS(err, "No home is recorded, and no pod is steered")
	case !record.Off:
		for key, vm := range record.VMs {
			if vm.OutOfScopeAt.IsZero() {
				stored.headings[key] = home.HeadingOf(vm)
			}
		}
	}
	cm.Data, cm.BinaryData = nil, nil
	p.record.Store(stored)
	signal(p.changed)
}

func reduceOwner(object client.Object) owner {
	set, isSet := object.(*virtv1.VirtualMachineInstanceReplicaSet)
	never := stamp.Never(stamp.Meta{Annotations: object.GetAnnotations(), Labels: object.GetLabels()})
	return owner{snapshot.NameOf(object), object.GetUID(), isSet && !homes.Remembers(set.Spec.Replicas), never != ""}
}

func reduceNode(object client.Object) *corev1.Node {
	whole := object.(*corev1.Node)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: whole.Name, UID: whole.UID, Labels: map[string]string{}}}
	for key, value := range whole.Labels {
		if !home.Unjudged(key) {
			node.Labels[key] = value
		}
	}
	if metav1.HasAnnotation(whole.ObjectMeta, names.Hold) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.Hold, "")
	}
	node.Spec.Unschedulable, node.Spec.Taints = whole.Spec.Unschedulable, whole.Spec.Taints
	node.Status.NodeInfo.BootID, node.Status.NodeInfo.SystemUUID = whole.Status.NodeInfo.BootID, whole.Status.NodeInfo.SystemUUID
	for _, c := range whole.Status.Conditions {
		if c.Type == corev1.NodeReady || c.Status == corev1.ConditionTrue {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime})
		}
	}
	return node
}

func (p *placements) nodesByName() map[string]*corev1.Node {
	nodes := map[string]*corev1.Node{}
	for node := range p.nodes.All {
		nodes[node.Name] = node
	}
	return nodes
}

func (p *placements) drainTaint() string { return cmp.Or(slices.Collect(p.drainTaints.All)...) }

// view takes a test for the namespaces in scope.
func (p *placements) view(covered func(namespace string) bool) home.View {
	changedAt := ptr.Deref(p.nodesChangedAt.Swap(nil), time.Now())
	view := home.View{Nodes: p.nodesByName(), NodesChangedAt: changedAt, DrainTaint: p.drainTaint()}
	size := len(p.record.Load().headings)
	view.VMIs, view.Owners = make(map[state.Key]home.VMI, size), make(map[state.Key]home.Owner, size)
	add := func(kind string, o owner) {
		view.Owners[homes.KeyOf(o.uid)] = home.Owner{Kind: kind, Name: o.name, UID: o.uid, OutOfScope: o.several || !covered(o.name.Namespace)}
	}
	for vm := range p.vms.All {
		add(names.KindVM, vm)
	}
	for set := range p.sets.All {
		add(names.KindVMIRS, set)
	}
	for vmi := range p.vmis.All {
		view.Offer(vmi)
		if vmi.Bare {
			add(names.KindVMI, owner{name: vmi.Name, uid: vmi.Owner})
		}
	}
	return view
}
