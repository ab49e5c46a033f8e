package webhook

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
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
	if !k.placements.synced() || !k.cluster.synced() || stored.awayFrom == nil {
		return nil
	}
	writtenByAnother := k.record != nil && stored.resourceVersion != k.seen && stored.resourceVersion != k.origin.ResourceVersion
	k.seen = stored.resourceVersion
	if k.record == nil || writtenByAnother {
		if err := k.load(ctx); err != nil {
			return err
		}
	}
	view := k.placements.view(k.cluster.covers(), k.cluster.state.Load())
	verdict := remember.Judge(k.record, view, time.Now())
	if len(verdict.Doubts) > 0 {
		if err := k.answer(ctx, verdict.Doubts, &view); err != nil {
			return err
		}
		verdict = remember.Judge(k.record, view, time.Now())
	}
	verdict.Apply(k.record)
	k.unwritten = k.unwritten || verdict.Write
	if !k.unwritten {
		return nil
	}
	err := store.SaveHomes(ctx, k.cluster.client, k.record, k.origin)
	if objects.Raced(err) || apierrors.IsNotFound(err) {
		k.record = nil
	}
	k.unwritten = err != nil
	return err
}

func (k *keeper) load(ctx context.Context) error {
	cm, err := store.FetchHomes(ctx, k.cluster.client)
	if err != nil {
		return err
	}
	if k.record == nil || cm.ResourceVersion != k.origin.ResourceVersion {
		k.origin, k.unwritten = cm, false
		k.record, err = homes.Decode(cm)
	}
	return err
}

// answer reads each VMI before its home, so that the home is never the older of the two.
func (k *keeper) answer(ctx context.Context, doubts []remember.Doubt, view *remember.View) error {
	const mostInAPass = 50
	c, nodes := k.cluster.client, sets.New[string]()
	if len(doubts) > mostInAPass {
		doubts = doubts[:mostInAPass]
		signal(k.placements.changed)
	}
	view.Arrivals = map[state.Key]remember.Arrival{}
	for _, doubt := range doubts {
		name := doubt.VMI.Name
		vmi, err := c.KubeVirt.VirtualMachineInstances(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		var migrations []*virtv1.VirtualMachineInstanceMigration
		err = errors.Join(err, kube.EachListed(ctx, c.KubeVirt.VirtualMachineInstanceMigrations(name.Namespace).List, kube.MigrationsOf(name),
			func(m *virtv1.VirtualMachineInstanceMigration) { migrations = append(migrations, m) }))
		if err != nil {
			return err
		}
		view.Arrivals[doubt.VMI.Owner] = remember.ArrivalOf(vmi, migrations)
		nodes.Insert(doubt.Home)
	}
	for name := range nodes {
		node := &corev1.Node{}
		err := c.Get(ctx, client.ObjectKey{Name: name}, node)
		switch {
		case apierrors.IsNotFound(err):
			delete(view.Nodes, name)
		case err != nil:
			return err
		default:
			view.Nodes[name] = reduceNode(node, view.Nodes[name])
		}
	}
	return nil
}
