package gather

import (
	"context"
	"fmt"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// platformTimeout turns an API that hangs into a closed gate that says so.
const platformTimeout = 30 * time.Second

// optional runs a read whose failure closes a gate instead of failing the snapshot. Not found means not installed.
func (r *reader) optional(part *snapshot.Part, read step) step {
	return func(ctx context.Context) error {
		limited, cancel := context.WithTimeout(ctx, platformTimeout)
		defer cancel()
		err := read(limited)
		r.change(func(*snapshot.Snapshot) {
			switch {
			case err == nil:
				*part = snapshot.Part{Status: snapshot.Read}
			case apierrors.IsNotFound(err):
				*part = snapshot.Part{Status: snapshot.NotInstalled}
			default:
				*part = snapshot.Failed(text.OneLine(err))
				part.Forbidden = apierrors.IsForbidden(err)
			}
		})
		return ctx.Err()
	}
}

func (r *reader) gates(nodes sets.Set[string]) step {
	clear(r.s.DaemonSets)
	return inParallel(
		r.optional(&r.s.Parts.KubeVirt, r.kubeVirt), r.storageSystem(nodes),
		r.optional(&r.s.Parts.DaemonSets, r.daemonSets(r.s.Settings.ReadyDaemonSets, nodes)))
}

// daemonSets reads the named ones, and the pods of their namespaces on the given nodes.
func (r *reader) daemonSets(wanted []snapshot.Name, nodes sets.Set[string]) step {
	var steps []step
	namespaces := sets.New[string]()
	for _, name := range wanted {
		namespaces.Insert(name.Namespace)
		steps = append(steps, listAll[appsv1.DaemonSet](r, client.InNamespace(name.Namespace), client.MatchingFields{"metadata.name": name.Name}))
	}
	for namespace := range namespaces {
		steps = append(steps, r.podsOn(nodes, namespace))
	}
	return inParallel(steps...)
}

func (r *reader) kubeVirt(ctx context.Context) error {
	r.change(func(s *snapshot.Snapshot) { s.KubeVirt = nil })
	list, err := r.client.KubeVirt.KubeVirts("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing kubevirts.kubevirt.io: %w", err)
	}
	if len(list.Items) == 0 {
		return apierrors.NewNotFound(virtv1.Resource("kubevirts"), "")
	}
	kv := &list.Items[0]
	r.add(kv)
	if objects.KubeVirtCondition(kv, virtv1.KubeVirtConditionAvailable).Status == corev1.ConditionTrue {
		return nil
	}
	own := selecting(virtv1.AppLabel, selection.In, snapshot.VirtHandler, snapshot.VirtAPI, snapshot.VirtController)
	r.change(func(s *snapshot.Snapshot) {
		maps.DeleteFunc(s.Pods, func(_ snapshot.Name, pod *corev1.Pod) bool { return own.Matches(labels.Set(pod.Labels)) })
	})
	return listAll[corev1.Pod](r, client.InNamespace(kv.Namespace), own)(ctx)
}

func (r *reader) migrationCRD() step {
	return r.optional(&r.s.Parts.MigrationCRD, func(ctx context.Context) error {
		crd, err := kube.GetJSON[snapshot.CRD](ctx, r.client, kube.Query{Resource: kube.CRDs}, snapshot.MigrationCRD)
		if err == nil {
			r.add(crd)
		}
		return err
	})
}
