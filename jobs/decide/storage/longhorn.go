package storage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/daemons"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// Systems returns every system that failback knows, installed or not. Longhorn is the only one.
func Systems(s *snapshot.Snapshot) []System {
	return []System{longhorn{s, daemons.Index(s, s.LonghornNamespaces())}}
}

type longhorn struct {
	s    *snapshot.Snapshot
	pods daemons.Pods
}

func (longhorn) Name() string { return "Longhorn" }

func (l longhorn) NodeProblem(node *corev1.Node, bootedAfter time.Time) string {
	if why := l.s.Parts.Longhorn.Unknown(); why != "" {
		return "could not find out whether Longhorn is ready: " + why
	}
	namespaces, installed, expected := l.s.LonghornNamespaces(), false, false
	for _, name := range slices.SortedFunc(maps.Keys(l.s.DaemonSets), snapshot.CompareNames) {
		if !namespaces.Has(name.Namespace) {
			continue
		}
		installed = true
		ds := l.s.DaemonSets[name]
		if !daemons.BelongsOn(ds, node) {
			continue
		}
		expected = true
		if why := l.pods.Problem(ds, node.Name, bootedAfter); why != "" {
			return fmt.Sprintf("Longhorn's DaemonSet %s %s", ds.Name, why)
		}
	}
	longhornNode := l.s.LonghornNodes[node.Name]
	keepsOffTheNode := installed && !expected
	switch {
	case keepsOffTheNode, !installed && longhornNode == nil:
		return ""
	case longhornNode == nil:
		return "Longhorn has no Node object for it yet"
	}
	return notReady(longhornNode)
}

func notReady(node *snapshot.LonghornNode) string {
	for _, c := range node.Status.Conditions {
		if c.Type == "Ready" && c.Status == "True" {
			return ""
		} else if c.Type == "Ready" && c.Message != "" {
			return "its Longhorn Node is not Ready: " + c.Message
		}
	}
	return "its Longhorn Node is not Ready"
}

// AttachProblem asks for the volume's own engine, also on a node that Longhorn's DaemonSets keep off.
func (l longhorn) AttachProblem(claim snapshot.Name, node *corev1.Node, bootedAfter time.Time) string {
	volume := l.s.LonghornVolumes[snapshot.LonghornHandle(l.s.VolumeOf(claim))]
	if volume == nil || l.s.Parts.Longhorn.Status != snapshot.Read {
		return ""
	}
	if servedOverNFS := volume.Spec.AccessMode == "rwx" && !volume.Spec.Migratable; servedOverNFS {
		return ""
	}
	engine := cmp.Or(volume.Spec.DataEngine, "v1")
	isManager := func(pod *corev1.Pod) bool {
		return pod.Labels["longhorn.io/component"] == "instance-manager" && cmp.Or(pod.Labels["longhorn.io/data-engine"], "v1") == engine
	}
	if why := l.pods.ProblemOf(isManager, node.Name, bootedAfter); why != "" {
		return fmt.Sprintf("Longhorn's instance-manager for data engine %s, which claim %s needs, %s", engine, claim.Name, why)
	}
	if engine != "v1" { // The others have their engine in the instance manager.
		return ""
	}
	return l.engineImageProblem(cmp.Or(volume.Status.CurrentImage, volume.Spec.Image), claim, node, bootedAfter)
}

// engineImageProblem accepts any engine image if the volume's is not known.
func (l longhorn) engineImageProblem(image string, claim snapshot.Name, node *corev1.Node, bootedAfter time.Time) string {
	why := ""
	if image != "" {
		why = "has no DaemonSet"
	}
	for name, ds := range l.s.DaemonSets {
		mayBeIt := func(c corev1.Container) bool { return image == "" || c.Image == "" || c.Image == image }
		if !strings.HasPrefix(name.Name, "engine-image-") || !slices.ContainsFunc(ds.Spec.Template.Spec.Containers, mayBeIt) {
			continue
		}
		why = l.pods.Problem(ds, node.Name, bootedAfter)
		if why == "" {
			break
		}
	}
	if why == "" {
		return ""
	}
	return fmt.Sprintf("Longhorn's engine image, which claim %s needs, %s", claim.Name, why)
}

func (l longhorn) VolumeProblem(claim snapshot.Name) string {
	handle := snapshot.LonghornHandle(l.s.VolumeOf(claim))
	if handle == "" {
		return ""
	}
	subject := fmt.Sprintf("Longhorn volume %s (claim %s)", handle, claim.Name)
	volume := l.s.LonghornVolumes[handle]
	if volume == nil {
		return "could not read " + subject + ": " + cmp.Or(l.s.Parts.LonghornVolumes.Unknown(), "it was not found")
	}
	if node := cmp.Or(volume.Spec.MigrationNodeID, volume.Status.CurrentMigrationNodeID); node != "" {
		return subject + " is itself migrating, to " + node
	}
	switch robustness := cmp.Or(volume.Status.Robustness, "unknown"); {
	case robustness == "healthy":
	case robustness == "unknown" && volume.Status.State == "detached": // Longhorn rates only attached volumes.
	case robustness == "degraded" && l.s.Settings.AllowDegradedVolumes:
	case robustness == "degraded":
		return subject + " is degraded or rebuilding"
	default:
		return subject + " is " + robustness
	}
	return ""
}

// HoldsDrain knows that Longhorn lifts an instance manager's budget once the VMs have left, unless that would cost a volume its last replica.
func (l longhorn) HoldsDrain(pod *corev1.Pod) (why string, known bool) {
	if pod.Labels["longhorn.io/component"] != "instance-manager" || l.s.Parts.LonghornReplicas.Status != snapshot.Read {
		return "", false
	}
	here, elsewhere := sets.New[string](), sets.New[string]()
	for _, replica := range l.s.LonghornReplicas {
		switch spec := replica.Spec; {
		case spec.HealthyAt == "" || spec.FailedAt != "":
		case spec.NodeID == pod.Spec.NodeName:
			here.Insert(spec.VolumeName)
		default:
			elsewhere.Insert(spec.VolumeName)
		}
	}
	if last := here.Difference(elsewhere); len(last) > 0 {
		why = "the node has the last healthy replica of Longhorn volume " + text.SomeOf(sets.List(last))
	}
	return why, true
}

func (l longhorn) needs(claims []snapshot.Name, need func(*snapshot.Kind, string)) {
	if len(l.s.LonghornNodes) > 0 {
		need(snapshot.KindOf[appsv1.DaemonSet](), "for the Longhorn gate")
	}
	for name := range l.s.DaemonSets {
		if name.Namespace == snapshot.LonghornNamespace {
			need(snapshot.KindOf[snapshot.LonghornNode](), "for the Longhorn gate")
		}
	}
	if slices.ContainsFunc(claims, func(claim snapshot.Name) bool { return snapshot.LonghornHandle(l.s.VolumeOf(claim)) != "" }) {
		need(snapshot.KindOf[snapshot.LonghornVolume](), hasAVolume)
	}
}
