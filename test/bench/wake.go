package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"vmfailback.io/failback/jobs/gates"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
	"vmfailback.io/failback/jobs/trigger"
	"vmfailback.io/failback/test/lab"
)

func (b *bench) wake(ctx context.Context) error {
	b.keepOnly()
	c, err := b.cluster(ctx, edge)
	if err != nil {
		return err
	}
	tick, err := installed(ctx, c.Lab, names.BootWatch)
	var ours, polled series
	var watch usage
	for err == nil && len(ours) < 2*b.rounds {
		var woke, found time.Duration
		woke, found, err = c.openLastGate(ctx, tick, &watch)
		ours, polled = append(ours, woke.Seconds()), append(polled, found.Seconds())
	}
	if err != nil {
		return err
	}
	b.table.compare("Three nodes: last gate opens to Job exists", "s", ours, "a poll every 15 s", polled, 0.1)
	b.table.add("The same: boot-watch's peak memory", watch.peak.in("MiB"), "", "", true)
	return nil
}

// openLastGate times boot-watch, and beside it a poll of the same gate that began at a random moment.
func (c *cluster) openLastGate(ctx context.Context, tick program, watch *usage) (woke, found time.Duration, err error) {
	const pollEvery = 15 * time.Second
	home := nodeName(0)
	pressure := func(status corev1.ConditionStatus) error {
		return c.EditNode(ctx, home, func(node *corev1.Node) {
			node.Status.Conditions = append(node.Status.Conditions[:1], corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: status})
		})
	}
	if err := errors.Join(c.rewind(ctx), pressure(corev1.ConditionTrue)); err != nil {
		return 0, 0, err
	}
	watched := make(chan error, 1)
	go func() {
		_, err := watch.measure(ctx, c.Lab, tick)
		watched <- err
	}()
	// By then boot-watch has long been waiting.
	opensAt := time.Now().Add(3 * time.Second)
	firstPoll := time.After(time.Until(opensAt) + rand.N(pollEvery))
	err = lab.Until(ctx, "it is time", func() (bool, error) { return time.Now().After(opensAt), nil })
	opened := time.Now()
	err = errors.Join(err, pressure(corev1.ConditionFalse), wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		job, err := trigger.Current(ctx, c.Failback)
		return job != nil, err
	}))
	woke = time.Since(opened)
	<-firstPoll
	s, pollErr := snapshot.Gather(ctx, c.Failback, snapshot.ForStatus)
	if pollErr == nil && !gates.New(s, time.Now()).Check(s.Nodes[home]).Open {
		pollErr = errors.New("the gate did not open")
	}
	found = time.Since(opened)
	return woke, found, errors.Join(err, pollErr, <-watched)
}
