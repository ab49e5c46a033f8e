package webhook

import (
	"cmp"
	"context"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// keeper is the leader's side of the record of homes.
type keeper struct {
	cluster    *cluster
	placements *placements
	// record is nil until it has been read from origin. It also holds what has not been worth a write.
	record *homes.Record
	origin *corev1.ConfigMap
	// seen is the version that the watch showed last, and unwritten says that a write is still due.
	seen      string
	unwritten bool
	// watchedSince is when the passes began that have gone on without a gap, and news what the due write is to be told with.
	watchedSince time.Time
	news         []objects.Event
}

// keepHomes keeps the record until ctx ends.
func keepHomes(ctx context.Context, cl *cluster, p *placements) {
	// A pass is soon enough for a node that dies a moment later, and a busy cluster costs one write a second.
	const leastRest, longestRest = time.Second, 30 * time.Second
	klog.InfoS("This replica keeps the record of homes")
	k := &keeper{cluster: cl, placements: p}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := k.pass(ctx)
		if err != nil && !objects.Raced(err) && ctx.Err() == nil {
			k.watchedSince = time.Time{}
			klog.ErrorS(err, "Could not bring the record of homes up to date")
			return
		}
		if err == nil {
			select {
			case <-ctx.Done():
			case <-p.changed:
			case <-time.After(longestRest):
			}
		}
	}, leastRest)
}

func (k *keeper) pass(ctx context.Context) error {
	stored := k.placements.record.Load()
	if !k.placements.synced() || !k.cluster.synced() || stored.headings == nil {
		k.watchedSince = time.Time{}
		return nil
	}
	writtenByAnother := k.record != nil && stored.resourceVersion != k.seen && stored.resourceVersion != k.origin.ResourceVersion
	k.seen = stored.resourceVersion
	if k.record == nil || writtenByAnother {
		if err := k.load(ctx); err != nil {
			return err
		}
	}
	began := time.Now()
	verdict, err := k.judge(ctx)
	if err != nil {
		return err
	}
	// The log comes first, since it takes the same entry twice without harm. Its faults must not cost a home.
	if len(verdict.Ended) > 0 {
		if err := store.LogAbsences(ctx, k.cluster.client, verdict.Ended); err != nil {
			klog.ErrorS(err, "Some absences will be missing from the history")
		}
	}
	verdict.Apply(k.record)
	k.watchedSince, k.unwritten, k.news = cmp.Or(k.watchedSince, began), k.unwritten || verdict.Write, append(k.news, verdict.Events...)
	if len(verdict.Events) > 0 {
		signal(k.placements.changed) // There may be more.
	}
	return k.write(ctx)
}

func (k *keeper) judge(ctx context.Context) (home.Verdict, error) {
	view := k.placements.view(k.cluster.covers())
	view.BootWatch, view.WatchedSince = ptr.Deref(k.cluster.state.Load(), state.Summary{}).Nodes, k.watchedSince
	verdict := home.Judge(k.record, view, time.Now())
	if len(verdict.Doubts) == 0 {
		return verdict, nil
	}
	if err := k.answer(ctx, verdict.Doubts, &view); err != nil {
		return verdict, err
	}
	return home.Judge(k.record, view, time.Now()), nil
}

func (k *keeper) write(ctx context.Context) error {
	if !k.unwritten {
		return nil
	}
	err := store.SaveHomes(ctx, k.cluster.client, k.record, k.origin)
	switch {
	case err == nil:
		k.cluster.client.Emit(ctx, k.news...)
		k.news, k.unwritten = nil, false
	case objects.Raced(err), apierrors.IsNotFound(err):
		k.record = nil
	}
	return err
}

func (k *keeper) load(ctx context.Context) error {
	cm, err := store.FetchHomes(ctx, k.cluster.client)
	if err != nil {
		return err
	}
	if k.record == nil || cm.ResourceVersion != k.origin.ResourceVersion {
		k.origin, k.unwritten, k.news, k.watchedSince = cm, false, nil, time.Time{}
		k.record, err = homes.Decode(cm)
	}
	return err
}

// answer reads each VMI before its home, so that the home is never the older of the two.
func (k *keeper) answer(ctx context.Context, doubts []home.Doubt, view *home.View) error {
	const mostInAPass = 50
	c, nodes := k.cluster.client, sets.New[string]()
	if len(doubts) > mostInAPass {
		doubts = doubts[:mostInAPass]
		signal(k.placements.changed)
	}
	view.Trails, view.Reread = map[state.Key]home.Trail{}, sets.New[string]()
	for _, doubt := range doubts {
		w, err := readWorkload(ctx, c, doubt)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		view.Trails[homes.KeyOf(doubt.Owner.UID)] = home.TrailOf(w)
		nodes.Insert(doubt.Home)
	}
	for name := range nodes {
		node := &corev1.Node{}
		switch err := c.Get(ctx, client.ObjectKey{Name: name}, node); {
		case apierrors.IsNotFound(err):
			delete(view.Nodes, name)
		case err != nil:
			return err
		case !reflect.DeepEqual(reduceNode(node), view.Nodes[name]):
			view.Nodes[name] = reduceNode(node)
			view.Reread.Insert(name)
		}
	}
	return nil
}

func readWorkload(ctx context.Context, c *kube.Client, doubt home.Doubt) (*snapshot.Workload, error) {
	w, err := readMigrations(ctx, c, doubt.VMI.Name, kube.MigrationsOf(doubt.VMI.Name))
	switch owner := doubt.Owner.Name; {
	case err != nil:
	case doubt.Owner.Kind == names.KindVM:
		w.VM, err = c.KubeVirt.VirtualMachines(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	case doubt.Owner.Kind == names.KindVMIRS:
		w.VMIRS, err = c.KubeVirt.VirtualMachineInstanceReplicaSets(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	}
	return w, err
}

// readMigrations returns a VMI with the migrations that a query finds.
func readMigrations(ctx context.Context, c *kube.Client, name snapshot.Name, its kube.Query) (*snapshot.Workload, error) {
	vmi, err := c.KubeVirt.VirtualMachineInstances(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	var migrations []*virtv1.VirtualMachineInstanceMigration
	err = kube.EachListed(ctx, c.KubeVirt.VirtualMachineInstanceMigrations(name.Namespace).List, its,
		func(m *virtv1.VirtualMachineInstanceMigration) { migrations = append(migrations, m) })
	return &snapshot.Workload{ObjectMeta: &vmi.ObjectMeta, Node: vmi.Status.NodeName, VMI: vmi, Migrations: snapshot.MigrationsOf(vmi, migrations)}, err
}

// markOff notes in the record that it is no longer being kept, for when rememberHomes is turned on again.
func markOff(ctx context.Context, c *kube.Client) {
	err := store.UpdateHomes(ctx, c, func(record *homes.Record) bool {
		wasOn := !record.Off && len(record.VMs) > 0
		record.Off = true
		return wasOn
	})
	if err != nil && ctx.Err() == nil {
		klog.ErrorS(err, "Could not note that rememberHomes is off")
	}
}
