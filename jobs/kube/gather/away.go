package gather

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// encoded is a VM or VMI with its body not yet decoded. Nearly all VMs are at home, and finding that out
// takes only two of their fields.
type encoded struct {
	Metadata struct {
		metav1.ObjectMeta
		ManagedFields ignored `json:"managedFields"`
	} `json:"metadata"`
	Spec   json.RawMessage `json:"spec"`
	Status json.RawMessage `json:"status"`
}

type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

type placement struct {
	Affinity *corev1.Affinity `json:"affinity"`
}

func decode[T any](raw json.RawMessage, into *T) error {
	if raw == nil {
		return nil
	}
	return kube.Unmarshal(raw, into)
}

// listedOwner is a VM or VMIRS in scope.
type listedOwner struct {
	snapshot.Owner
	namespace string
	// ranking is by affinity alone.
	ranking home.Ranking
	// At most one of these is set. A VM is let go of as soon as it is known to be at home.
	vm  *encoded
	set *virtv1.VirtualMachineInstanceReplicaSet
}

// listedVMI is a VMI in scope.
type listedVMI struct {
	name  snapshot.Name
	node  string
	owner types.UID
	// self stands in for the owner of a bare VMI.
	self *listedOwner
	// body is kept only if the VMI's own affinity, or its remembered home, says that it is away.
	body *encoded
}

// awayFilter finds the VMIs that are away. Encoding them all is most of what a plan costs the API
// server, so the VMIs and their owners are listed side by side.
type awayFilter struct {
	*reader
	// memories is used only to recall, which unlike ranking is safe for concurrent use.
	memories *home.Ranker
	vmis     []listedVMI
	// The reader's lock guards owners, and runsOn, which holds the node of each owner's VMI.
	owners map[types.UID]*listedOwner
	runsOn map[types.UID]string
}

// workloads reads what is away, with its owners and its sibling replicas.
func (r *reader) workloads(ctx context.Context) error {
	if r.s.Settings.IncludePods {
		if err := r.plainPods(ctx); err != nil {
			return err
		}
	}
	f := &awayFilter{reader: r, memories: home.RankerOf(r.s), owners: map[types.UID]*listedOwner{}, runsOn: map[types.UID]string{}}
	if err := inParallel(inOrder(f.listVMs, f.listSets), f.listVMIs)(ctx); err != nil {
		return err
	}
	if r.placing {
		f.place()
	}
	awayOwners := sets.New[types.UID]()
	for _, vmi := range f.vmis {
		if owner := f.owners[vmi.owner]; owner != nil && (r.whole || f.awayOn(owner, vmi.node)) {
			awayOwners.Insert(vmi.owner)
		}
	}
	missing := sets.New[snapshot.Name]()
	for _, vmi := range f.vmis {
		ownedAndHome := f.owners[vmi.owner] != nil && !awayOwners.Has(vmi.owner)
		switch {
		case ownedAndHome:
		case vmi.body != nil:
			if err := r.keepVMI(vmi.body); err != nil {
				return err
			}
		case awayOwners.Has(vmi.owner):
			missing.Insert(vmi.name)
		}
	}
	for uid := range awayOwners {
		if err := r.keepOwner(f.owners[uid]); err != nil {
			return err
		}
	}
	if len(missing) == 0 {
		return nil
	}
	// Their own affinity did not single these out: siblings, and VMIs whose template has a new home.
	return fetch[virtv1.VirtualMachineInstance](r, missing)(ctx)
}

// note records what a list has learnt of an owner.
func (f *awayFilter) note(uid types.UID, record func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	record()
	node, vmiSeen := f.runsOn[uid]
	if owner := f.owners[uid]; vmiSeen && owner != nil && !f.whole && !f.awayOn(owner, node) {
		owner.vm = nil
	}
}

func (f *awayFilter) wanted(namespace string) bool { return f.whole || f.s.InScope(namespace) }

func (r *reader) evacuates(node string) bool { return node != "" && node == r.evacuating }

func (f *awayFilter) listVMs(ctx context.Context) error {
	ranker := home.RankerOf(f.s)
	return client.IgnoreNotFound(kube.Stream(ctx, f.client, kube.Query{Resource: kube.VMs}, func(vm *encoded) error {
		if !f.wanted(vm.Metadata.Namespace) {
			return nil
		}
		var spec struct {
			Template struct {
				Spec placement `json:"spec"`
			} `json:"template"`
		}
		err := errors.Join(decode(vm.Spec, &spec), f.keepIfDownInAPool(vm))
		delete(vm.Metadata.Annotations, corev1.LastAppliedConfigAnnotation) // It is as large as all the rest.
		owner := f.listed(names.KindVM, &vm.Metadata.ObjectMeta, ranker.Rank(spec.Template.Spec.Affinity))
		owner.vm = vm
		f.note(vm.Metadata.UID, func() { f.owners[vm.Metadata.UID] = owner })
		return err
	}))
}

// keepIfDownInAPool keeps a VM that holds back the restarts of its siblings, wherever it runs.
func (f *awayFilter) keepIfDownInAPool(body *encoded) error {
	if objects.PoolOf(&body.Metadata) == "" {
		return nil
	}
	vm, err := decodeVM(body)
	if err == nil && objects.VMIsDown(vm) {
		f.add(vm)
	}
	return err
}

func (f *awayFilter) listSets(ctx context.Context) error {
	ranker, list := home.RankerOf(f.s), f.client.KubeVirt.VirtualMachineInstanceReplicaSets("").List
	return client.IgnoreNotFound(kube.EachListed(ctx, list, kube.Query{}, func(set *virtv1.VirtualMachineInstanceReplicaSet) {
		if f.wanted(set.Namespace) && set.Spec.Template != nil {
			owner := f.listed(names.KindVMIRS, &set.ObjectMeta, ranker.Rank(set.Spec.Template.Spec.Affinity))
			owner.set = snapshot.TrimVMIRS(set)
			f.note(set.UID, func() { f.owners[set.UID] = owner })
		}
	}))
}

func (f *awayFilter) listVMIs(ctx context.Context) error {
	ranker := home.RankerOf(f.s)
	return client.IgnoreNotFound(kube.Stream(ctx, f.client, kube.Query{Resource: kube.VMIs}, func(body *encoded) error {
		var spec placement
		var status struct {
			NodeName       string `json:"nodeName"`
			MigrationState struct {
				SourceNode string `json:"sourceNode"`
				Failed     bool   `json:"failed"`
			} `json:"migrationState"`
		}
		vmi := listedVMI{name: snapshot.NameOf(&body.Metadata)}
		if err := errors.Join(decode(body.Spec, &spec), decode(body.Status, &status)); err != nil {
			return fmt.Errorf("decoding VMI %s: %w", vmi.name, err)
		}
		f.s.NoteMigration(vmi.name, status.MigrationState.SourceNode, status.MigrationState.Failed)
		f.wideAffinity = f.wideAffinity || snapshot.ReachesPastItsNode(spec.Affinity)
		f.s.CountGuest(vmi.name.Namespace, status.NodeName)
		if !f.wanted(vmi.name.Namespace) && !f.evacuates(status.NodeName) {
			return nil
		}
		vmi.node = status.NodeName
		if ref := metav1.GetControllerOfNoCopy(&body.Metadata); ref != nil {
			vmi.owner = ref.UID
			f.note(ref.UID, func() { f.runsOn[ref.UID] = vmi.node })
		}
		ranking, remembered := ranker.Rank(spec.Affinity), homes.OwnerOf(&body.Metadata)
		if f.placing && remembered == body.Metadata.UID {
			vmi.self = f.listed(names.KindVMI, &body.Metadata.ObjectMeta, ranking)
		}
		if f.whole || f.evacuates(vmi.node) || f.memories.Recall(remembered, vmi.node).AwayOn(ranking, vmi.node) {
			vmi.body = body
		}
		f.vmis = append(f.vmis, vmi)
		return nil
	}))
}

func (r *reader) keepVMI(body *encoded) error {
	vmi := &virtv1.VirtualMachineInstance{ObjectMeta: body.Metadata.ObjectMeta}
	if err := errors.Join(decode(body.Spec, &vmi.Spec), decode(body.Status, &vmi.Status)); err != nil {
		return fmt.Errorf("decoding VMI %s: %w", snapshot.NameOf(vmi), err)
	}
	r.add(vmi)
	return nil
}

func (r *reader) keepOwner(owner *listedOwner) error {
	if owner.set != nil {
		r.add(owner.set)
	}
	if owner.vm == nil {
		return nil
	}
	vm, err := decodeVM(owner.vm)
	if err == nil {
		r.add(vm)
	}
	return err
}

func decodeVM(body *encoded) (*virtv1.VirtualMachine, error) {
	vm := &virtv1.VirtualMachine{ObjectMeta: body.Metadata.ObjectMeta}
	if err := errors.Join(decode(body.Spec, &vm.Spec), decode(body.Status, &vm.Status)); err != nil {
		return nil, fmt.Errorf("decoding VM %s: %w", snapshot.NameOf(vm), err)
	}
	return vm, nil
}
