package snapshot

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
)

// VirtHandler is the value of the kubevirt.io label on virt-handler's pods.
const VirtHandler = "virt-handler"

// platformTimeout turns an API that hangs into a closed gate that says so.
const platformTimeout = 30 * time.Second

// optional runs a read whose failure closes a gate instead of failing the snapshot.
func (r *reader) optional(why *string, read step) step {
	return func(ctx context.Context) error {
		limited, cancel := context.WithTimeout(ctx, platformTimeout)
		defer cancel()
		err := read(limited)
		r.change(func(*Snapshot) { *why = kube.OneLine(err) })
		return ctx.Err()
	}
}

func (r *reader) gates(nodes sets.Set[string]) step {
	return func(ctx context.Context) error {
		return together(ctx,
			r.optional(&r.s.Unread.KubeVirt, r.kubeVirt),
			r.optional(&r.s.Unread.Longhorn, func(ctx context.Context) error { return r.longhorn(ctx, nodes) }))
	}
}

func (r *reader) kubeVirt(ctx context.Context) error {
	found, err := kube.ListJSON[virtv1.KubeVirt](ctx, r.client, kube.Query{Resource: kube.KubeVirts})
	r.change(func(s *Snapshot) { s.KubeVirt = nil })
	if len(found) == 0 {
		return client.IgnoreNotFound(err)
	}
	if r.add(found[0]); KubeVirtCondition(found[0], virtv1.KubeVirtConditionAvailable).Status == corev1.ConditionTrue {
		return nil
	}
	return listAll[*corev1.Pod](ctx, r, &corev1.PodList{}, client.InNamespace(found[0].Namespace), client.MatchingLabels{virtv1.AppLabel: VirtHandler})
}

// KubeVirtCondition returns a condition of the KubeVirt CR, or the zero value.
func KubeVirtCondition(kv *virtv1.KubeVirt, kind virtv1.KubeVirtConditionType) virtv1.KubeVirtCondition {
	for _, c := range kv.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return virtv1.KubeVirtCondition{}
}

func (r *reader) longhorn(ctx context.Context, nodes sets.Set[string]) error {
	r.change(func(s *Snapshot) {
		clear(s.LonghornNodes)
		clear(s.DaemonSets)
	})
	found, err := kube.ListJSON[LonghornNode](ctx, r.client, kube.Query{Resource: kube.LonghornNodes})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	namespace := longhornNamespace
	for _, node := range found {
		namespace = node.Namespace
		r.add(node)
	}
	return together(ctx, append(r.podsOn(nodes, namespace), func(ctx context.Context) error {
		return listAll[*appsv1.DaemonSet](ctx, r, &appsv1.DaemonSetList{}, client.InNamespace(namespace))
	})...)
}

// storage follows each claim to its volume, and that to Longhorn's.
func (r *reader) storage(ctx context.Context, away []*Workload, nodes sets.Set[string]) error {
	claims, volumes, handles, csiNodes := sets.New[Name](), sets.New[Name](), sets.New[string](), sets.New[Name]()
	r.change(func(s *Snapshot) {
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
	r.change(func(s *Snapshot) {
		for name := range claims {
			if claim := s.Claims[name]; claim != nil && claim.Spec.VolumeName != "" {
				volumes.Insert(Name{Name: claim.Spec.VolumeName})
			}
		}
	})
	if err := fetch[corev1.PersistentVolume](ctx, r, &corev1.PersistentVolumeList{}, volumes); err != nil {
		return err
	}
	r.change(func(s *Snapshot) {
		for name := range volumes {
			if volume := s.Volumes[name.Name]; volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == LonghornDriver {
				handles.Insert(volume.Spec.CSI.VolumeHandle)
				delete(s.LonghornVolumes, volume.Spec.CSI.VolumeHandle)
			}
		}
		for node := range nodes {
			if len(volumes) > 0 {
				csiNodes.Insert(Name{Name: node})
				delete(s.CSINodes, node)
			}
		}
	})
	return together(ctx,
		func(ctx context.Context) error {
			return fetch[storagev1.CSINode](ctx, r, &storagev1.CSINodeList{}, csiNodes)
		},
		r.optional(&r.s.Unread.LonghornVolumes, func(ctx context.Context) error { return r.longhornVolumes(ctx, handles) }))
}

func (r *reader) longhornVolumes(ctx context.Context, handles sets.Set[string]) error {
	q := kube.Query{Resource: kube.LonghornVolumes}
	if r.depth == Whole || len(handles) > fewEnough {
		return listCustom(ctx, r, q, func(v *LonghornVolume) bool { return r.depth == Whole || handles.Has(v.Name) })
	}
	for handle := range handles {
		q.Name = handle
		if err := listCustom[LonghornVolume](ctx, r, q, nil); err != nil {
			return err
		}
	}
	return nil
}
