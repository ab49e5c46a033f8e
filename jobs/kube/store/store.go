// Package store reads and writes failback's ConfigMaps. Every write is a compare-and-swap.
package store

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

// Patience paces the retries of a write that has lost to another.
var Patience = wait.Backoff{Steps: 12, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 1}

// Fetch reads the ConfigMap. If there is none, it returns an empty one.
func Fetch(ctx context.Context, c *kube.Client) (*corev1.ConfigMap, error) {
	return fetch(ctx, c, names.State)
}

func fetch(ctx context.Context, c *kube.Client, name string) (*corev1.ConfigMap, error) {
	cm := &corev1.ConfigMap{ObjectMeta: c.OwnMeta(name)}
	if err := c.Get(ctx, c.Own(name), cm); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading ConfigMap %s: %w", name, err)
	}
	return cm, nil
}

func write(ctx context.Context, c *kube.Client, cm *corev1.ConfigMap) (err error) {
	if cm.ResourceVersion == "" {
		err = c.Create(ctx, cm)
	} else {
		err = c.Update(ctx, cm)
	}
	if err != nil {
		return fmt.Errorf("writing ConfigMap %s: %w", cm.Name, err)
	}
	return nil
}

// Load reads the state.
func Load(ctx context.Context, c *kube.Client) (*state.State, error) {
	cm, err := Fetch(ctx, c)
	if err != nil {
		return nil, err
	}
	return state.Decode(cm)
}

// Save writes a state that was read before, and returns it as stored. It loses to any write in between.
func Save(ctx context.Context, c *kube.Client, changed *state.State) (*state.State, error) {
	saved, cm := changed.Clone(), changed.Origin.DeepCopy()
	if err := saved.Encode(cm); err != nil {
		return nil, err
	}
	if err := write(ctx, c, cm); err != nil {
		return nil, err
	}
	saved.Origin = state.OriginOf(cm)
	return saved, nil
}

// Update changes the state, whatever else has been written. change may be called several times, each on a fresh copy.
func Update(ctx context.Context, c *kube.Client, change func(*state.State)) (saved *state.State, err error) {
	err = retry.OnError(Patience, objects.Raced, func() error {
		stored, err := Load(ctx, c)
		if err != nil {
			return err
		}
		change(stored)
		saved, err = Save(ctx, c, stored)
		return err
	})
	return saved, err
}

// ForgetDown lifts the halt on restarts, and returns the restarts that had caused it.
func ForgetDown(ctx context.Context, c *kube.Client) ([]state.Move, error) {
	stored, err := Load(ctx, c)
	if err != nil || len(stored.Watched()) == 0 {
		return nil, err
	}
	if _, err := Update(ctx, c, func(st *state.State) { st.Down, st.Probation = nil, nil }); err != nil {
		return nil, err
	}
	return stored.Down, nil
}

// EditSettings changes failback-config, whatever else has been written.
func EditSettings(ctx context.Context, c *kube.Client, edit func(*corev1.ConfigMap)) error {
	return retry.OnError(Patience, objects.Raced, func() error {
		cm := &corev1.ConfigMap{}
		if err := c.Get(ctx, c.Own(names.Config), cm); err != nil {
			return fmt.Errorf("reading ConfigMap %s: %w", names.Config, err)
		}
		edit(cm)
		return write(ctx, c, cm)
	})
}
