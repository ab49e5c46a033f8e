package main

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/lab"
)

func (b *bench) wake(ctx context.Context) error {
	b.keepOnly()
	c, err := b.cluster(ctx, edge)
	if err != nil {
		return err
	}
	tick, err := installed(ctx, c.Lab, names.BootWatch)
	var ours series
	var watch usage
	for err == nil && len(ours) < 2*b.rounds {
		var woke time.Duration
		woke, err = c.openLastGate(ctx, tick, &watch)
		ours = append(ours, woke.Seconds())
	}
	if err != nil {
		return err
	}
	const meanPollDelay = 7.5
	b.table.add("Three nodes: last gate opens to Job exists", ours.in("s"), "a poll every 15 s: 7.5 s on average, by arithmetic",
		"at most 0.75 s", ours.median() <= meanPollDelay/10)
	b.table.add("The same: boot-watch's peak memory", watch.peak.in("MiB"), "", "", true)
	return nil
}

// openLastGate returns how long a waiting boot-watch then takes to create the Job.
func (c *cluster) openLastGate(ctx context.Context, tick program, watch *usage) (time.Duration, error) {
	home := nodeName(0)
	pressure := func(status corev1.ConditionStatus) error {
		return c.EditNode(ctx, home, func(node *corev1.Node) {
			node.Status.Conditions = append(node.Status.Conditions[:1], corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: status})
		})
	}
	if err := errors.Join(c.rewind(ctx), pressure(corev1.ConditionTrue)); err != nil {
		return 0, err
	}
	watched := make(chan error, 1)
	go func() {
		_, err := watch.measure(ctx, c.Lab, tick)
		watched <- err
	}()
	// By then boot-watch has long been waiting.
	opensAt := time.Now().Add(3 * time.Second)
	err := lab.Until(ctx, "it is time", func() (bool, error) { return time.Now().After(opensAt), nil })
	if early, getErr := trigger.Current(ctx, c.Failback); early != nil || getErr != nil {
		return 0, errors.Join(getErr, errors.New("a Job started before the gate opened"))
	}
	opened := time.Now()
	err = errors.Join(err, pressure(corev1.ConditionFalse), wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		job, err := trigger.Current(ctx, c.Failback)
		return job != nil, err
	}))
	woke := time.Since(opened)
	return woke, errors.Join(err, <-watched)
}
