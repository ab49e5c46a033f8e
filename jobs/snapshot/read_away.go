package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

// envelope is a KubeVirt object with its body still encoded. Nearly all VMs are at home, and
// finding that out takes only two of their fields.
type envelope struct {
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

func open[T any](raw json.RawMessage, into *T) error {
	if raw == nil {
		return nil
	}
	return kube.Unmarshal(raw, into)
}

// owner is a VM or VMIRS that is decoded only if one of its VMIs proves to be away.
type owner struct {
	kind    string
	meta    metav1.ObjectMeta
	spec    json.RawMessage
	ranking home.Ranking
}

func (o *owner) decode() (metav1.Object, error) {
	if o.kind == names.KindVM {
		vm := &virtv1.VirtualMachine{ObjectMeta: o.meta}
		return vm, open(o.spec, &vm.Spec)
	}
	rs := &virtv1.VirtualMachineInstanceReplicaSet{ObjectMeta: o.meta}
	return rs, open(o.spec, &rs.Spec)
}

// sighting is a VMI in scope. It is whole only if its own affinity says that it is away.
type sighting struct {
	name  Name
	node  string
	owner types.UID
	whole *envelope
}

// sieve finds the VMIs that are away. Encoding them all is most of what a plan costs the API
// server, so the VMIs and their owners are listed side by side.
type sieve struct {
	*reader
	sightings []sighting
	// The reader's lock guards owners, and runsOn, which holds the node of each owner's VMI.
	owners map[types.UID]*owner
	runsOn map[types.UID]string
}

// note records what a list has learnt of an owner, and lets go of a VM as soon as it is known to be at home.
func (v *sieve) note(uid types.UID, record func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	record()
	node, seen := v.runsOn[uid]
	if o := v.owners[uid]; seen && o != nil && o.kind == names.KindVM && v.depth != Whole && len(o.ranking.Better(node)) == 0 {
		v.owners[uid] = homeless
	}
}

// homeless ranks no node, so its VMIs are never away.
var homeless = &owner{}

// workloads reads what is away, with its owners.
func (r *reader) workloads(ctx context.Context) error {
	if r.s.Settings.IncludePods && r.only.Name == "" {
		if err := r.plainPods(ctx); err != nil {
			return err
		}
	}
	v := &sieve{reader: r, owners: map[types.UID]*owner{}, runsOn: map[types.UID]string{}}
	if err := together(ctx, v.listOwners, v.listVMIs); err != nil {
		return err
	}
	rehomed := map[Name]*owner{}
	for _, vmi := range v.sightings {
		switch o := v.owners[vmi.owner]; {
		case o != nil && len(o.ranking.Better(vmi.node)) == 0 && r.depth != Whole:
		case vmi.whole != nil:
			if err := r.keep(vmi.whole, o); err != nil {
				return err
			}
		case o != nil:
			rehomed[vmi.name] = o
		}
	}
	return v.readRehomed(ctx, rehomed)
}

func (v *sieve) wanted(e *envelope) bool {
	return v.depth == Whole || v.s.InScope(e.Metadata.Namespace)
}

func (v *sieve) listOwners(ctx context.Context) error {
	ranker := v.s.Ranker()
	for kind, resource := range map[string]schema.GroupVersionResource{names.KindVM: kube.VMs, names.KindVMIRS: kube.VMIRSs} {
		q := kube.Query{Resource: resource, Namespace: v.only.Namespace}
		if kind == names.KindVM {
			q.Name = v.only.Name
		}
		err := kube.EachJSON(ctx, v.client, q, func(e *envelope) error {
			if !v.wanted(e) {
				return nil
			}
			var spec struct {
				Template struct {
					Spec placement `json:"spec"`
				} `json:"template"`
			}
			err := open(e.Spec, &spec)
			o := &owner{kind, trimMeta(e.Metadata.ObjectMeta), e.Spec, ranker.Rank(spec.Template.Spec.Affinity)}
			v.note(o.meta.UID, func() { v.owners[o.meta.UID] = o })
			return err
		})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (v *sieve) listVMIs(ctx context.Context) error {
	ranker, q := v.s.Ranker(), kube.Query{Resource: kube.VMIs, Namespace: v.only.Namespace, Name: v.only.Name}
	return client.IgnoreNotFound(kube.EachJSON(ctx, v.client, q, func(e *envelope) error {
		var spec placement
		var status struct {
			NodeName       string `json:"nodeName"`
			MigrationState struct {
				SourceNode string `json:"sourceNode"`
				Failed     bool   `json:"failed"`
			} `json:"migrationState"`
		}
		if err := errors.Join(open(e.Spec, &spec), open(e.Status, &status)); err != nil {
			return fmt.Errorf("decoding VMI %s: %w", NameOf(&e.Metadata), err)
		}
		v.s.noteMigration(NameOf(&e.Metadata), status.MigrationState.SourceNode, status.MigrationState.Failed)
		if v.s.FarReaching = v.s.FarReaching || reachesFar(spec.Affinity); !v.wanted(e) {
			return nil
		}
		vmi := sighting{name: NameOf(&e.Metadata), node: status.NodeName}
		if ref := metav1.GetControllerOfNoCopy(&e.Metadata); ref != nil {
			vmi.owner = ref.UID
			v.note(ref.UID, func() { v.runsOn[ref.UID] = vmi.node })
		}
		if v.depth == Whole || len(ranker.Rank(spec.Affinity).Better(vmi.node)) > 0 {
			vmi.whole = e
		}
		v.sightings = append(v.sightings, vmi)
		return nil
	}))
}

// readRehomed reads the VMIs that are away only by their template, which has changed since they started.
func (v *sieve) readRehomed(ctx context.Context, rehomed map[Name]*owner) error {
	queries := []kube.Query{{Resource: kube.VMIs}}
	if len(rehomed) <= fewEnough {
		queries = nil
		for name := range rehomed {
			queries = append(queries, kube.Query{Resource: kube.VMIs, Namespace: name.Namespace, Name: name.Name})
		}
	}
	for _, q := range queries {
		err := kube.EachJSON(ctx, v.client, q, func(e *envelope) error {
			if o := rehomed[NameOf(&e.Metadata)]; o != nil {
				return v.keep(e, o)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) keep(e *envelope, o *owner) error {
	vmi := &virtv1.VirtualMachineInstance{ObjectMeta: e.Metadata.ObjectMeta}
	if err := errors.Join(open(e.Spec, &vmi.Spec), open(e.Status, &vmi.Status)); err != nil {
		return fmt.Errorf("decoding VMI %s: %w", NameOf(vmi), err)
	}
	if r.add(vmi); o == nil {
		return nil
	}
	object, err := o.decode()
	if err != nil {
		return fmt.Errorf("decoding %s %s: %w", o.kind, NameOf(object), err)
	}
	r.add(object)
	return nil
}
