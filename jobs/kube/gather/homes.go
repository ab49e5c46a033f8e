package gather

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// homes reads the record of homes. The settings must have been read.
func (r *reader) homes(ctx context.Context) error {
	if !r.remembers() {
		return nil
	}
	cm, err := store.FetchHomes(ctx, r.client)
	if err == nil {
		r.add(cm)
	}
	return err
}

// keeper finds out whether a replica of the webhook keeps that record.
func (r *reader) keeper(ctx context.Context) error {
	if !r.remembers() {
		return nil
	}
	lease := &coordinationv1.Lease{}
	if err := r.client.Get(ctx, r.client.Own(names.Webhook), lease); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading Lease %s: %w", names.Webhook, err)
	}
	r.change(func(s *snapshot.Snapshot) { s.WebhookDown = !objects.LeaseIsHeld(lease, time.Now()) })
	return nil
}

func (r *reader) remembers() (on bool) {
	r.change(func(s *snapshot.Snapshot) { on = s.Settings.RememberHomes })
	return on
}

// place lists every VMI in scope, and every owner that has none.
func (f *awayFilter) place() {
	running := sets.New[types.UID]()
	for _, vmi := range f.vmis {
		owner := f.owners[vmi.owner]
		if owner == nil {
			owner = vmi.self
		}
		running.Insert(vmi.owner)
		if owner != nil && f.s.InScope(vmi.name.Namespace) {
			f.s.Placements = append(f.s.Placements, f.memoryOf(owner, vmi.node).Place(vmi.name, owner.Owner, owner.ranking, vmi.node))
		}
	}
	for uid, owner := range f.owners {
		if name := (snapshot.Name{Namespace: owner.namespace, Name: owner.Name}); !running.Has(uid) && f.s.InScope(name.Namespace) {
			f.s.Placements = append(f.s.Placements, f.memoryOf(owner, "").Place(name, owner.Owner, owner.ranking, ""))
		}
	}
	slices.SortFunc(f.s.Placements, func(a, b snapshot.Placement) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
}

func (f *awayFilter) memoryOf(owner *listedOwner, node string) home.Memory {
	if owner.set != nil && !homes.Remembers(owner.set.Spec.Replicas) {
		return home.Memory{}
	}
	return f.memories.Recall(owner.UID, node)
}

func (f *awayFilter) awayOn(owner *listedOwner, node string) bool {
	return f.evacuates(node) || f.memoryOf(owner, node).AwayOn(owner.ranking, node)
}

// listed returns what is kept of an owner. Only the list of placements needs its name.
func (f *awayFilter) listed(kind string, meta *metav1.ObjectMeta, ranking home.Ranking) *listedOwner {
	owner := &listedOwner{Owner: snapshot.Owner{UID: meta.UID}, ranking: ranking}
	if f.placing {
		owner.namespace, owner.Kind, owner.Name, owner.Created = meta.Namespace, kind, meta.Name, meta.CreationTimestamp.Time
		owner.Labels = meta.Labels
	}
	return owner
}
