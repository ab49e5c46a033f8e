package gather

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// storage follows each claim to its volume, and that to its storage system.
func (r *reader) storage(ctx context.Context, away []*home.Workload, nodes sets.Set[string]) error {
	claims, volumes, csiNodes := sets.New[snapshot.Name](), sets.New[snapshot.Name](), sets.New[snapshot.Name]()
	r.change(func(s *snapshot.Snapshot) {
		for _, w := range away {
			for _, name := range w.Claims() {
				claims.Insert(name)
				delete(s.Claims, name)
			}
		}
	})
	if err := fetch[corev1.PersistentVolumeClaim](ctx, r, &corev1.PersistentVolumeClaimList{}, claims); err != nil {
		return err
	}
	r.change(func(s *snapshot.Snapshot) {
		for name := range claims {
			if claim := s.Claims[name]; claim != nil && claim.Spec.VolumeName != "" {
				volumes.Insert(snapshot.Name{Name: claim.Spec.VolumeName})
			}
		}
		if len(volumes) == 0 {
			return
		}
		for node := range nodes {
			csiNodes.Insert(snapshot.Name{Name: node})
			delete(s.CSINodes, node)
		}
	})
	return inParallel(
		func(ctx context.Context) error {
			return fetch[storagev1.CSINode](ctx, r, &storagev1.CSINodeList{}, csiNodes)
		},
		inOrder(
			func(ctx context.Context) error {
				return fetch[corev1.PersistentVolume](ctx, r, &corev1.PersistentVolumeList{}, volumes)
			},
			r.optional(&r.s.Parts.LonghornVolumes, r.longhornVolumes(volumes))),
	)(ctx)
}
