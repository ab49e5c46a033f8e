package gather

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// storage follows each claim to its volume, and that to its storage system.
func (r *reader) storage(ctx context.Context, away []*home.Workload, nodes sets.Set[string]) error {
	claims, volumes, csiNodes := sets.New[snapshot.Name](), sets.New[snapshot.Name](), sets.New[snapshot.Name]()
	for _, w := range away {
		claims.Insert(w.Claims()...)
	}
	if err := fetch[corev1.PersistentVolumeClaim](r, claims)(ctx); err != nil {
		return err
	}
	r.change(func(s *snapshot.Snapshot) {
		for name := range claims {
			if claim := s.Claims[name]; claim != nil && claim.Spec.VolumeName != "" {
				volumes.Insert(snapshot.Name{Name: claim.Spec.VolumeName})
			}
		}
	})
	if len(volumes) > 0 {
		for node := range nodes {
			csiNodes.Insert(snapshot.Name{Name: node})
		}
	}
	return inParallel(fetch[storagev1.CSINode](r, csiNodes), inOrder(fetch[corev1.PersistentVolume](r, volumes), r.longhornVolumes(volumes)))(ctx)
}

// longhornVolumes reads the Longhorn Volumes behind the named PersistentVolumes.
func (r *reader) longhornVolumes(volumes sets.Set[snapshot.Name]) step {
	return r.optional(&r.s.Parts.LonghornVolumes, func(ctx context.Context) error {
		handles := sets.New[snapshot.Name]()
		r.change(func(s *snapshot.Snapshot) {
			for name := range volumes {
				if handle := snapshot.LonghornHandle(s.Volumes[name.Name]); handle != "" {
					handles.Insert(snapshot.Name{Name: handle})
				}
			}
		})
		return fetch[snapshot.LonghornVolume](r, handles)(ctx)
	})
}

// storageSystem reads Longhorn's Nodes and DaemonSets, and its pods on the given nodes.
func (r *reader) storageSystem(nodes sets.Set[string]) step {
	return r.optional(&r.s.Parts.Longhorn, func(ctx context.Context) error {
		r.change(func(s *snapshot.Snapshot) { clear(s.LonghornNodes) })
		namespace := snapshot.LonghornNamespace
		err := listSome(r, func(node *snapshot.LonghornNode) bool {
			namespace = node.Namespace
			return true
		})(ctx)
		if err != nil {
			return err
		}
		return inParallel(r.podsOn(nodes, namespace), listAll[appsv1.DaemonSet](r, client.InNamespace(namespace)))(ctx)
	})
}
