package webhook

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// owner is a VirtualMachine or a replica set.
type owner struct {
	namespace string
	key       state.Key
	// several says that it has more than one replica, and so no one home.
	several  bool
	optedOut bool
}

// placements follows where every VM runs. Each replica has one while rememberHomes is on.
type placements struct {
	nodes     kube.Mirror[remember.Node]
	vmis      kube.Mirror[remember.VMI]
	vms, sets kube.Mirror[owner]
	// record is ConfigMap failback-homes as last seen, which is empty if there is none.
	record atomic.Pointer[storedHomes]
	// changed wakes the leader.
	changed chan struct{}
}

type storedHomes struct {
	resourceVersion string
	// awayFrom holds the home of each VM that is away. It is nil if the record is unusable.
	awayFrom map[state.Key]string
}

// followPlacements starts the watches, which end with ctx.
func followPlacements(ctx context.Context, c *kube.Client) *placements {
	p := &placements{changed: make(chan struct{}, 1)}
	changed := func() { signal(p.changed) }
	p.nodes.Reduce, p.nodes.Changed = reduceNode, changed
	p.vmis.Reduce, p.vmis.Changed = func(vmi client.Object, _ remember.VMI) remember.VMI { return remember.VMIOf(vmi) }, changed
	p.vms.Reduce, p.vms.Changed = reduceOwner, changed
	p.sets.Reduce, p.sets.Changed = reduceOwner, changed
	go p.nodes.Run(ctx, c, &corev1.NodeList{})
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
	return p.nodes.Synced() && p.vmis.Synced() && p.vms.Synced() && p.sets.Synced()
}

func (p *placements) setRecord(cm *corev1.ConfigMap) {
	cm = cmp.Or(cm, &corev1.ConfigMap{})
	stored := &storedHomes{resourceVersion: cm.ResourceVersion}
	if record, err := homes.Decode(cm); err != nil {
		klog.ErrorS(err, "No home is recorded, and no pod is steered")
	} else {
		stored.awayFrom = map[state.Key]string{}
		for key, vm := range record.VMs {
			if vm.Away != nil {
				stored.awayFrom[key] = vm.Home
			}
		}
	}
	cm.Data, cm.BinaryData = nil, nil
	p.record.Store(stored)
	signal(p.changed)
}

func reduceOwner(object client.Object, _ owner) owner {
	set, isSet := object.(*virtv1.VirtualMachineInstanceReplicaSet)
	return owner{object.GetNamespace(), homes.KeyOf(object.GetUID()), isSet && ptr.Deref(set.Spec.Replicas, 1) > 1, stamp.Never(stamp.Meta{Annotations: object.GetAnnotations(), Labels: object.GetLabels()}) != ""}
}

func reduceNode(object client.Object, before remember.Node) remember.Node {
	whole := object.(*corev1.Node)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: whole.Name, Labels: map[string]string{}}}
	for key, value := range whole.Labels {
		if !remember.Unjudged(key) {
			node.Labels[key] = value
		}
	}
	if metav1.HasAnnotation(whole.ObjectMeta, names.Hold) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, names.Hold, "")
	}
	node.Spec.Unschedulable, node.Spec.Taints, node.Status.NodeInfo.BootID = whole.Spec.Unschedulable, whole.Spec.Taints, whole.Status.NodeInfo.BootID
	for _, c := range whole.Status.Conditions {
		if c.Type == corev1.NodeReady {
			node.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	return before.Updated(node, time.Now())
}

// view returns the VMs of the namespaces that covered accepts. st may be nil.
func (p *placements) view(covered func(namespace string) bool, st *state.Summary) remember.View {
	view := remember.View{Nodes: map[string]remember.Node{}, VMIs: map[state.Key]remember.VMI{}, Owners: sets.New[state.Key]()}
	for node := range p.nodes.All {
		if st != nil {
			node = node.WithRecord(st.Nodes[node.Name], time.Now())
		}
		view.Nodes[node.Name] = node
	}
	several := sets.New[state.Key]()
	for _, owners := range []*kube.Mirror[owner]{&p.vms, &p.sets} {
		for o := range owners.All {
			if o.several {
				several.Insert(o.key)
			} else if covered(o.namespace) {
				view.Owners.Insert(o.key)
			}
		}
	}
	for vmi := range p.vmis.All {
		if covered(vmi.Name.Namespace) && !several.Has(vmi.Owner) {
			view.Offer(vmi)
		}
	}
	return view
}
