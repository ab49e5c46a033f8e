package state

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

// Fetch reads the ConfigMap. If there is none, it returns an empty one.
func Fetch(ctx context.Context, c *kube.Client) (*corev1.ConfigMap, error) {
	cm := &corev1.ConfigMap{ObjectMeta: c.OwnMeta(names.State)}
	if err := c.Get(ctx, c.Own(names.State), cm); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading ConfigMap %s: %w", names.State, err)
	}
	return cm, nil
}

// Load reads the state.
func Load(ctx context.Context, c *kube.Client) (*State, error) {
	cm, err := Fetch(ctx, c)
	if err != nil {
		return nil, err
	}
	return Decode(cm)
}

// Update changes the state by compare-and-swap, and returns it as stored. Boot-watch and the Job
// both write it, so change may be called several times, each on a fresh copy.
func Update(ctx context.Context, c *kube.Client, change func(*State)) (*State, error) {
	var s *State
	err := retry.OnError(wait.Backoff{Steps: 12, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 1}, kube.Raced, func() error {
		stored, err := Fetch(ctx, c)
		if err != nil {
			return err
		}
		if s, err = Decode(stored); err != nil {
			return err
		}
		change(s)
		cm := stored.DeepCopy()
		switch err = s.Encode(cm); {
		case err != nil || equality.Semantic.DeepEqual(cm, stored):
			return err
		case cm.ResourceVersion == "":
			err = c.Create(ctx, cm)
		default:
			err = c.Update(ctx, cm)
		}
		if err != nil {
			return fmt.Errorf("writing ConfigMap %s: %w", names.State, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}
