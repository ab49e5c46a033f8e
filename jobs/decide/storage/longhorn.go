package storage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/daemons"
	"vmfailback.io/failback/jobs/model/snapshot"
)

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
