package gather

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// longhorn reads Longhorn's Nodes and DaemonSets, and its pods on the given nodes.
func (r *reader) longhorn(nodes sets.Set[string]) step {
	return func(ctx context.Context) error {
		r.change(func(s *snapshot.Snapshot) { clear(s.LonghornNodes) })
		namespace := snapshot.LonghornNamespace
		err := kube.EachJSON(ctx, r.client, kube.Query{Resource: kube.LonghornNodes}, func(node *snapshot.LonghornNode) error {
			namespace = node.Namespace
			r.add(node)
			return nil
		})
		if err != nil {
			return err
		}
		return inParallel(append(r.podsOn(nodes, namespace), func(ctx context.Context) error {
			return listAll[*appsv1.DaemonSet](ctx, r, &appsv1.DaemonSetList{}, client.InNamespace(namespace))
		})...)(ctx)
	}
}

// longhornVolumes reads the Longhorn Volumes behind the named PersistentVolumes.
func (r *reader) longhornVolumes(volumes sets.Set[snapshot.Name]) step {
	return func(ctx context.Context) error {
		handles := sets.New[string]()
		r.change(func(s *snapshot.Snapshot) {
			for name := range volumes {
				if handle := snapshot.LonghornHandle(s.Volumes[name.Name]); handle != "" {
					handles.Insert(handle)
					delete(s.LonghornVolumes, handle)
				}
			}
		})
		named := handles.UnsortedList()
		if r.whole || len(handles) > fewEnough {
			named = []string{""}
		}
		for _, name := range named {
			err := kube.EachJSON(ctx, r.client, kube.Query{Resource: kube.LonghornVolumes, Name: name}, func(volume *snapshot.LonghornVolume) error {
				if r.whole || handles.Has(volume.Name) {
					r.add(volume)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
}
