package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

func (a *app) pause() *cobra.Command {
	return &cobra.Command{
		Use: "pause", Short: "Start no more moves; nodes that come back are noted for later", Example: "  failback pause", Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			if err := setMode(cmd.Context(), c, config.Paused); err != nil {
				return err
			}
			return a.say("Paused. Moves in flight will finish, and no other starts.")
		}),
	}
}

func (a *app) resume() *cobra.Command {
	return &cobra.Command{
		Use: "resume", Short: "Set mode to active, and allow restarts again if they are halted", Example: "  failback resume", Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			if err := setMode(cmd.Context(), c, config.Active); err != nil {
				return err
			}
			down, err := store.ForgetDown(cmd.Context(), c)
			if err != nil {
				a.note("warning: if restarts are halted, they stay so: " + text.OneLine(err))
			}
			for _, move := range down {
				a.note("Restarts no longer wait for " + move.VM() + " to come back.")
			}
			return a.say("Resumed. VMs whose nodes have come back meanwhile move at the next scheduled run.")
		}),
	}
}

func setMode(ctx context.Context, c *kube.Client, mode config.Mode) error {
	patch := fmt.Appendf(nil, `{"data":{%q:%q}}`, config.KeyMode, mode)
	err := c.Patch(ctx, &corev1.ConfigMap{ObjectMeta: c.OwnMeta(names.Config)}, client.RawPatch(types.MergePatchType, patch))
	if apierrors.IsNotFound(err) {
		return exitError{exitProblems, gather.NotInstalled(c.Namespace)}
	}
	if err != nil {
		return fmt.Errorf("setting mode: %w", err)
	}
	return nil
}
