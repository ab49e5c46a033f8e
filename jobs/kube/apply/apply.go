// Package apply performs the actions that boot-watch and the Job have in common.
package apply

import (
	"context"

	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// All performs a step's actions until one fails, and returns the Exit if it gets to one.
// own performs those that only the caller knows.
func All(ctx context.Context, c *kube.Client, actions []action.Action, seen *action.Observed, own func(context.Context, action.Action) error) *action.Exit {
	seen.Err, seen.StartErr = nil, nil
	for _, next := range actions {
		switch a := next.(type) {
		case action.Exit:
			return &a
		case action.Log:
			klog.FromContext(ctx).V(a.Verbosity).Info(a.Message, a.Values...)
		case action.Emit:
			c.Emit(ctx, a.Events...)
		case action.ReadState:
			seen.Err = keepState(seen)(store.Load(ctx, c))
		case action.Save:
			seen.Err = keepState(seen)(store.Save(ctx, c, a.State))
		case action.ReadBasics:
			seen.Err = readCluster(ctx, c, seen, gather.Basics)
		case action.ReadCluster:
			seen.Err = readCluster(ctx, c, seen, gather.ForRun(a.Request))
		default:
			seen.Err = own(ctx, next)
		}
		if seen.Err != nil {
			break
		}
	}
	return nil
}

func keepState(seen *action.Observed) func(*state.State, error) error {
	return func(st *state.State, err error) error {
		if err == nil {
			seen.State = st
		}
		return err
	}
}

func readCluster(ctx context.Context, c *kube.Client, seen *action.Observed, read func(context.Context, *kube.Client) (*snapshot.Snapshot, error)) error {
	seen.Cluster = nil // Two snapshots at once would double the peak.
	s, err := read(ctx, c)
	if err == nil {
		seen.Cluster, seen.State = s, s.Stored
	}
	return err
}
