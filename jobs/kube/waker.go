package kube

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/model/text"
)

// Waker ends a wait early when something that it watches has changed. It is only a hint: a watch that
// fails costs time, and nothing else.
type Waker struct{ changed chan struct{} }

// NewWaker returns one that watches nothing yet.
func NewWaker() *Waker { return &Waker{changed: make(chan struct{}, 1)} }

// Watch keeps a watch open until ctx ends, and wakes for the events that matter. A new watch starts by
// listing what exists, so no change since the last read is missed.
func (w *Waker) Watch(ctx context.Context, open func(context.Context) (watch.Interface, error), matters func(watch.Event) bool) {
	const reconnectAfter = 15 * time.Second
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		watcher, err := open(ctx)
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Polling instead of watching", "cause", text.OneLine(err))
			return
		}
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			if !matters(event) {
				continue
			}
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	}, reconnectAfter)
}

// Wait returns at the first change after the least time, or else after the longest.
func (w *Waker) Wait(ctx context.Context, least, longest time.Duration) error {
	timeout, rested := time.After(longest), time.After(least)
	var changed <-chan struct{}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout:
			return nil
		case <-rested:
			changed = w.changed
		case <-changed:
			return nil
		}
	}
}
