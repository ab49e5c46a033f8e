package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/cooldown"
	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/stamp"
	"vmfailback.io/failback/jobs/state"
)

// carrier is an object whose annotations speak for a workload.
type carrier struct {
	name        string
	Annotations stamp.Annotations
}

// carriers returns the owner, its template and the workload itself, which has a copy of what the template had at its start.
func carriers(w *snapshot.Workload) (all []carrier) {
	if owner := w.Owner(); owner != nil {
		all = append(all, carrier{"its owner", owner.Annotations})
	}
	if template := w.Template(); template != nil {
		all = append(all, carrier{"its template", template.ObjectMeta.Annotations})
	}
	if w.VMI == nil {
		return append(all, carrier{"its template", w.ReplicaSet.Spec.Template.Annotations}, carrier{"the pod", w.Annotations})
	}
	return append(all, carrier{"the VMI", w.Annotations})
}

func optedOut(w *snapshot.Workload) *obstacle {
	all := carriers(w)
	if w.Pod != nil {
		launcher := maps.Clone(w.Pod.Annotations)
		delete(launcher, names.Method) // KubeVirt never updates this copy.
		all = append(all, carrier{"its launcher pod", launcher})
	}
	for _, c := range all {
		if why := stamp.OptOut(c.Annotations); why != "" {
			return &obstacle{OptedOut, "on " + c.name + ", " + why}
		}
	}
	return nil
}

func (p *planner) notRunning(w *snapshot.Workload) *obstacle {
	phase := ""
	if w.VMI != nil {
		phase = string(w.VMI.Status.Phase)
	} else {
		phase = string(w.Pod.Status.Phase)
	}
	switch {
	case phase != string(virtv1.Running):
		return &obstacle{NotRunning, "its phase is " + cmp.Or(phase, "not set yet")}
	case w.DeletionTimestamp != nil:
		return &obstacle{NotRunning, "it is being deleted"}
	case !p.cluster.ready(w.Node):
		return &obstacle{NotRunning, "its node " + w.Node + " is down"}
	case w.Pod != nil && w.Pod.DeletionTimestamp != nil:
		return &obstacle{NotRunning, "its pod is being deleted"}
	case w.Pod == nil && p.past(w).Migrating() == "": // At the end of a migration, the source pod may go first.
		return &obstacle{NotRunning, "it has no launcher pod on " + w.Node}
	}
	return nil
}

func (p *planner) past(w *snapshot.Workload) cooldown.Past {
	key, replica := snapshot.HistoryKey(w)
	return cooldown.Past{VMI: w.VMI, Migrations: w.Migrations, History: p.s.State.VMs.History[key], Created: w.CreationTimestamp.Time, Replica: replica}
}

func (p *planner) migrating(w *snapshot.Workload) *obstacle {
	if why := p.past(w).Migrating(); why != "" {
		return &obstacle{Migrating, why}
	}
	for _, move := range p.s.State.InFlight {
		if move.Namespace == w.Namespace && move.Name == w.Name && move.Kind == w.Kind() {
			return &obstacle{Migrating, "failback is moving it to " + move.To}
		}
	}
	return nil
}

// lastMigration returns the migration that brought the VM to its node, if that is still on record.
func lastMigration(w *snapshot.Workload) *virtv1.VirtualMachineInstanceMigration {
	for _, m := range slices.Backward(w.Migrations) {
		if m.Status.Phase != virtv1.MigrationSucceeded {
			continue
		}
		if s := m.Status.MigrationState; s != nil && s.TargetNode != "" && s.TargetNode != w.Node {
			return nil
		}
		return m
	}
	return nil
}

func (p *planner) pinnedByHand(w *snapshot.Workload) *obstacle {
	m := lastMigration(w)
	if m == nil || kube.IsOurs(m) || len(m.Spec.AddedNodeSelector) == 0 ||
		!labels.SelectorFromSet(m.Spec.AddedNodeSelector).Matches(labels.Set(p.s.Nodes[w.Node].Labels)) {
		return nil
	}
	return &obstacle{PinnedByHand, fmt.Sprintf("migration %s, which is not failback's, aimed it at %s", m.Name, w.Node)}
}

func notStamped(w *snapshot.Workload) *obstacle {
	if _, stamped := w.Pod.Annotations[names.Evict]; w.VMI != nil && !stamped {
		return &obstacle{NotStamped, fmt.Sprintf("its launcher pod %s lacks the annotation %s", w.Pod.Name, names.Evict)}
	}
	return nil
}

func (p *planner) volumeNotHealthy(w *snapshot.Workload) *obstacle {
	for _, name := range w.Claims() {
		volume := p.volumeOf(name)
		if volume == nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != snapshot.LonghornDriver {
			continue
		}
		subject := fmt.Sprintf("Longhorn volume %s (claim %s)", volume.Spec.CSI.VolumeHandle, name.Name)
		longhorn := p.s.LonghornVolumes[volume.Spec.CSI.VolumeHandle]
		if longhorn == nil {
			return &obstacle{VolumeNotHealthy, "could not read " + subject + ": " + cmp.Or(p.s.Unread.LonghornVolumes, "it was not found")}
		}
		switch robustness := cmp.Or(longhorn.Status.Robustness, "unknown"); {
		case robustness == "healthy":
		case robustness == "unknown" && longhorn.Status.State == "detached": // Longhorn rates only attached volumes.
		case robustness == "degraded" && p.s.Settings.AllowDegradedVolumes:
		case robustness == "degraded":
			return &obstacle{VolumeNotHealthy, subject + " is degraded or rebuilding"}
		default:
			return &obstacle{VolumeNotHealthy, subject + " is " + robustness}
		}
	}
	return nil
}

func (p *planner) coolingDown(w *snapshot.Workload) *obstacle {
	past := p.past(w)
	rest := past.Rest(p.s.Settings.Backoff, p.now)
	if !p.now.Before(rest.Until) {
		return nil
	}
	cause := "it was moved recently"
	if past.History.Failed {
		cause = "its last move failed"
	}
	return &obstacle{CoolingDown, cause + ", and it rests until " + gates.Format(rest.Until)}
}

// targetResting keeps a node that lost one restarted VM from costing another a restart on every tick.
func (p *planner) targetResting(node string, method state.Method) *obstacle {
	record := p.s.State.Nodes[node]
	if method != state.Restart || record == nil {
		return nil
	}
	if until := record.RestartFailedAt.Add(p.s.Settings.Backoff.Base); p.now.Before(until) {
		return &obstacle{CoolingDown, fmt.Sprintf("a VM that was restarted for %s did not arrive, so no other is until %s", node, gates.Format(until))}
	}
	return nil
}

func (p *planner) outsideWindow() *obstacle {
	if p.s.Settings.InWindow(p.now) {
		return nil
	}
	return &obstacle{OutsideWindow, fmt.Sprintf("the next window opens at %s (%s)",
		p.s.Settings.NextWindow(p.now).Format(time.RFC3339), p.s.Settings.TimeZone)}
}
