// Package kubevirtmigrationaware is the descheduler filter that keeps any strategy from evicting a
// VM that is migrating or cooling down.
package kubevirtmigrationaware

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/jobs/plugins/internal/cluster"
)

type plugin struct {
	// ctx is the run's: the filter interface passes none.
	ctx    context.Context
	log    klog.Logger
	handle frameworktypes.Handle
	args   *args
	client *kube.Client
	dryRun bool
	busy   busyList
}

var _ frameworktypes.EvictorPlugin = &plugin{}

// Register adds the plugin to a registry.
func Register(registry pluginregistry.Registry) {
	var connector cluster.Connector
	build := func(ctx context.Context, object runtime.Object, handle frameworktypes.Handle) (frameworktypes.Plugin, error) {
		registerMetrics()
		client, dryRun, err := connector.Connect(ctx, handle)
		log := klog.FromContext(ctx).WithValues("plugin", names.PluginMigrationAware)
		return &plugin{ctx: ctx, log: log, handle: handle, args: argsOf(object), client: client, dryRun: dryRun}, err
	}
	pluginregistry.Register(names.PluginMigrationAware, build, &plugin{}, &args{}, validate, func(runtime.Object) {}, registry)
}

func (*plugin) Name() string { return names.PluginMigrationAware }

func vmiOf(pod *corev1.Pod) (name snapshot.Name, isLauncher bool) {
	domain := pod.Annotations[virtv1.DomainAnnotation]
	return snapshot.Name{Namespace: pod.Namespace, Name: domain}, domain != ""
}

// Filter refuses a VM whose migration is queued or under way.
func (p *plugin) Filter(pod *corev1.Pod) bool {
	name, isLauncher := vmiOf(pod)
	if !isLauncher {
		return true
	}
	why, err := p.busy.lookup(p.ctx, p.client, name)
	switch {
	case err != nil:
		return p.block(pod, unreadable, text.OneLine(err))
	case why != "":
		return p.block(pod, inProgress, why)
	}
	return true
}

// PreEvictionFilter asks again on fresh reads, and also refuses a VM that is cooling down.
func (p *plugin) PreEvictionFilter(pod *corev1.Pod) bool {
	name, isLauncher := vmiOf(pod)
	if !isLauncher {
		return true
	}
	past, err := p.past(name)
	if err != nil {
		return p.block(pod, unreadable, text.OneLine(err))
	}
	if past.VMI == nil {
		return true // No guest is left in the pod.
	}
	if why := past.Migrating(); why != "" {
		return p.block(pod, inProgress, why)
	}
	if rest := past.Rest(p.args.backoff(), time.Now()); time.Now().Before(rest.Until) {
		cooldowns.Observe(rest.Length.Seconds())
		return p.block(pod, cooling, "it rests until "+text.Time(rest.Until))
	}
	if p.args.RequireSoftTainterImprovementTarget && !p.fitsCalmerNode(pod) {
		return p.block(pod, noTarget, "it fits no node that is less used than its own")
	}
	p.noteClearance(past.VMI)
	return true
}

func (p *plugin) block(pod *corev1.Pod, reason blockReason, detail string) bool {
	blocks.WithLabelValues(string(reason), pod.Spec.NodeName, pod.Namespace).Inc()
	log := p.log.V(1)
	if reason == unreadable {
		log = p.log
	}
	log.Info("Refusing to evict a VM", "pod", klog.KObj(pod), "reason", reason, "detail", detail)
	return false
}

func (p *plugin) past(name snapshot.Name) (cooldown.Past, error) {
	var past cooldown.Past
	err := eachVMI(p.ctx, p.client, name, func(found cooldown.Past) { past = found })
	if err != nil || past.VMI == nil {
		return past, err
	}
	id, replica := snapshot.HistoryID(past.VMI)
	past.Created, past.Replica = past.VMI.CreationTimestamp.Time, replica
	stored, err := store.Load(p.ctx, p.client)
	if apierrors.IsForbidden(err) {
		return past, nil // A descheduler that is not failback's goes by KubeVirt's records alone.
	}
	if err == nil {
		past.History = stored.HistoryOf(id)
	}
	return past, err
}

// noteClearance lets later runs count a restart, which leaves no record in KubeVirt.
func (p *plugin) noteClearance(vmi *virtv1.VirtualMachineInstance) {
	if p.dryRun {
		return
	}
	id, _ := snapshot.HistoryID(vmi)
	now, backoff := time.Now(), p.args.backoff()
	_, err := store.Update(p.ctx, p.client, func(st *state.State) {
		st.EditHistory(id, func(h *state.History) {
			*h = h.Settled(vmi.CreationTimestamp.Time)
			h.Cleared = now.Unix()
		})
		if st.ObservedAt.IsZero() { // No boot-watch runs here to do it.
			st.Forget(now.Add(-max(backoff.Window, backoff.Max)))
		}
	})
	if err != nil {
		p.log.V(1).Info("A restart of this VM will get no cooldown", "vm", klog.KObj(vmi), "cause", text.OneLine(err))
	}
}
