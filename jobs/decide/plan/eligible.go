package plan

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// annotationSource is an object whose annotations speak for a workload.
type annotationSource struct {
	name string
	stamp.Meta
}

// annotationSources returns the owner, its template and the workload itself, which has a copy of what the template had at its start.
func annotationSources(w *home.Workload) (all []annotationSource) {
	if owner := w.Owner(); owner != nil {
		all = append(all, annotationSource{"its owner", stamp.MetaOf(*owner)})
	}
	if template := w.Template(); template != nil {
		all = append(all, annotationSource{"its template", stamp.MetaOf(template.ObjectMeta)})
	}
	if w.VMI == nil {
		return append(all, annotationSource{"its template", stamp.MetaOf(w.ReplicaSet.Spec.Template.ObjectMeta)}, annotationSource{"the pod", stamp.MetaOf(*w.ObjectMeta)})
	}
	return append(all, annotationSource{"the VMI", stamp.MetaOf(*w.ObjectMeta)})
}

func (p *planner) optedOut(w *home.Workload) *obstacle {
	all := annotationSources(w)
	if w.Pod != nil {
		launcher := maps.Clone(w.Pod.Annotations)
		// KubeVirt updates only the descheduler's keys on a pod.
		maps.DeleteFunc(launcher, func(key, _ string) bool { return key != names.Evict && key != names.PreferNoEvict })
		all = append(all, annotationSource{"its launcher pod", stamp.Meta{Annotations: launcher}})
	}
	judge := stamp.OptOut
	if p.restartAllowed() && w.VM != nil && unevictable(w) { // A restart by request is no eviction.
		judge = stamp.Never
	}
	for _, source := range all {
		if why := judge(source.Meta); why != "" {
			return stays(OptedOut, "on "+source.name+", "+why)
		}
	}
	return nil
}

func (p *planner) notRunning(w *home.Workload) *obstacle {
	phase := ""
	if w.VMI != nil {
		phase = string(w.VMI.Status.Phase)
	} else {
		phase = string(w.Pod.Status.Phase)
	}
	switch {
	case phase != string(virtv1.Running):
		return stays(NotRunning, "its phase is "+cmp.Or(phase, "not set yet")+text.Because(w.Instance().Trouble))
	case w.DeletionTimestamp != nil:
		return stays(NotRunning, "it is being deleted")
	case !p.cluster.Ready(w.Node):
		why := stays(NotRunning, "its node "+w.Node+" is down")
		if objects.Dead(p.s.Nodes[w.Node]) {
			return why.until(ReviveOrFence(w.Node))
		}
		return why
	case w.Pod != nil && w.Pod.DeletionTimestamp != nil:
		return stays(NotRunning, "its pod is being deleted, and has until "+text.Time(w.Pod.DeletionTimestamp.Time)+" to shut down")
	case w.Pod == nil && p.past(w).Migrating() == "": // At the end of a migration, the source pod may go first.
		return stays(NotRunning, "it has no launcher pod on "+w.Node)
	}
	return nil
}

func (p *planner) past(w *home.Workload) cooldown.Past {
	_, replica := snapshot.HistoryID(w)
	return cooldown.Past{VMI: w.VMI, Migrations: w.Migrations, History: p.s.HistoryOf(w), Created: w.CreationTimestamp.Time, Replica: replica, Forced: p.forced}
}

// forced reports whether a migration was off a node that was in trouble then, or has been since.
func (p *planner) forced(source string, began time.Time) bool {
	return len(p.account(source).During(began, p.now)) > 0 || !began.After(p.s.State.Node(source).BackAt(p.s.Nodes[source], p.now))
}

// account returns that of a node as of now, also for a file that has no state.
func (p *planner) account(node string) health.Account {
	account, _ := p.s.State.Node(node).Observe(health.Sighting{Node: p.s.Nodes[node], DrainTaint: p.s.DrainTaint(), Previous: p.s.State.ObservedAt, Now: p.now})
	return account
}

func (p *planner) migrating(w *home.Workload) *obstacle {
	for _, m := range w.Migrations {
		if why := stuck(p.s, m, p.now); why != nil {
			return why
		}
	}
	if why := p.past(w).Migrating(); why != "" {
		return stays(Migrating, why)
	}
	for _, move := range p.s.State.InFlight {
		if move.Namespace == w.Namespace && move.Name == w.Name && move.Kind == w.Kind() {
			return stays(Migrating, "failback is moving it to "+move.To)
		}
	}
	return nil
}

func (p *planner) notStamped(w *home.Workload) *obstacle {
	if _, stamped := w.Pod.Annotations[names.Evict]; stamped || w.VMI == nil || unevictable(w) {
		return nil
	}
	message := fmt.Sprintf("its launcher pod %s lacks the annotation %s", w.Pod.Name, names.Evict)
	owner, refused := w.Subject(), p.s.State.Backfill.Refused
	if quote := cmp.Or(refused[state.KeyOf(owner.Kind, w.Namespace, owner.Name)], refused[state.KeyOf(names.KindVMI, w.Namespace, w.Name)]); quote != "" {
		message += ", and the cluster refuses to add it: " + quote
	}
	return stays(NotStamped, message)
}

func (p *planner) volumeNotHealthy(claims []snapshot.Name) *obstacle {
	for _, claim := range claims {
		for _, system := range p.storage {
			if why := system.VolumeProblem(claim); why != "" {
				return stays(VolumeNotHealthy, why)
			}
		}
	}
	return nil
}

func (p *planner) coolingDown(w *home.Workload) *obstacle {
	past := p.past(w)
	rest := past.Rest(p.s.Settings.Backoff, p.now)
	if !p.now.Before(rest.Until) || p.options.Request.IgnoreCooldown {
		return nil
	}
	cause := "it was moved recently"
	if past.History.Failed {
		cause = "its last move failed"
		if outcome := p.s.State.LastOutcome(w.Namespace, w.Name); outcome.Result == state.Failed {
			cause += " (" + outcome.Message + ")"
		}
	}
	return stays(CoolingDown, cause+", and it rests until "+text.Time(rest.Until))
}

// targetResting keeps a node that lost one restarted VM from costing another a restart on every tick.
func (p *planner) targetResting(node string, method state.Method) *obstacle {
	record := p.s.State.Nodes[node]
	if method != state.Restart || record == nil || p.options.Request.IgnoreCooldown {
		return nil
	}
	if until := record.RestartFailedAt.Add(p.s.Settings.Backoff.Base); p.now.Before(until) && !objects.InTheFuture(record.RestartFailedAt, p.now) {
		return stays(CoolingDown, fmt.Sprintf("a VM that was restarted for %s did not arrive, so no other is until %s", node, text.Time(until)))
	}
	return nil
}

func (p *planner) outsideWindow() *obstacle {
	if p.s.Settings.InWindow(p.now) {
		return nil
	}
	return stays(OutsideWindow, fmt.Sprintf("the next window opens at %s (%s)",
		p.s.Settings.NextWindow(p.now).Format(time.RFC3339), p.s.Settings.TimeZone))
}
