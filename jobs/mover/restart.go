package mover

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/home"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/state"
)

// followRestart counts, because a restarted replica has a new name: done means one more running at home.
func (m *mover) followRestart(ctx context.Context, move state.Move) (*ending, error) {
	if !m.started.Has(move.ID) {
		pod := &corev1.Pod{}
		err := m.client.Get(ctx, snapshot.Name{Namespace: move.Namespace, Name: move.Pod}, pod)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if err == nil && pod.DeletionTimestamp == nil && !kube.PodEnded(pod) {
			return m.untouched(move), nil
		}
		m.started.Insert(move.ID)
	}
	now, err := m.census(ctx, move)
	switch {
	case err != nil:
		return nil, err
	case now.atHome > move.AtHome:
		return arrived, nil
	case now.running > move.Siblings:
		return failed("it restarted on " + now.newestAway.node + " instead"), nil
	case m.late(move):
		return failed(fmt.Sprintf("it was not running there after %s (moveTimeout)", m.s.Settings.MoveTimeout)), nil
	}
	return nil, nil
}

// instance is a VMI or a plain pod.
type instance struct {
	metav1.ObjectMeta
	node           string
	affinity       *corev1.Affinity
	running, ended bool
}

// tally counts the instances of a move's owner, the moved one aside.
type tally struct {
	live, running, atHome int
	newestAway            instance
}

func (m *mover) census(ctx context.Context, move state.Move) (tally, error) {
	var t tally
	err := m.eachInstance(ctx, move, func(i instance) {
		owner := metav1.GetControllerOfNoCopy(&i)
		if i.UID == move.UID || i.ended || i.DeletionTimestamp != nil || owner == nil || owner.UID != move.Subject.UID {
			return
		}
		if t.live++; !i.running {
			return
		}
		t.running++
		if node := m.s.Nodes[i.node]; i.node == move.To || node != nil && home.NewRanker(node).Rank(i.affinity).Weight(i.node) >= move.Weight {
			t.atHome++
		} else if !i.CreationTimestamp.Before(&t.newestAway.CreationTimestamp) {
			t.newestAway = i
		}
	})
	return t, err
}

func (m *mover) eachInstance(ctx context.Context, move state.Move, visit func(instance)) error {
	selector, err := labels.Parse(move.Selector)
	if err != nil {
		selector = labels.Everything() // The owner reference still tells the replicas apart.
	}
	if move.Kind == names.KindPod {
		return kube.Each(ctx, m.client, &corev1.PodList{}, func(pod *corev1.Pod) {
			visit(instance{pod.ObjectMeta, pod.Spec.NodeName, pod.Spec.Affinity, pod.Status.Phase == corev1.PodRunning, kube.PodEnded(pod)})
		}, client.InNamespace(move.Namespace), client.MatchingLabelsSelector{Selector: selector})
	}
	q := kube.Query{Resource: kube.VMIs, Namespace: move.Namespace, LabelSelector: selector.String()}
	if move.Selector == "" {
		q.Name = move.Name
	}
	return kube.EachJSON(ctx, m.client, q, func(vmi *virtv1.VirtualMachineInstance) error {
		visit(instance{vmi.ObjectMeta, vmi.Status.NodeName, vmi.Spec.Affinity, vmi.Status.Phase == virtv1.Running, vmi.IsFinal()})
		return nil
	})
}
