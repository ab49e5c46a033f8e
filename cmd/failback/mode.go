package main

import (
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/config"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
	"vmfailback.io/failback/jobs/snapshot"
)

func (a *app) pause() *cobra.Command {
	return a.setMode("pause", config.Paused, "Start no more moves; returns are noted and stay owed", "Paused. Moves in flight will finish, and no other starts.")
}

func (a *app) resume() *cobra.Command {
	return a.setMode("resume", config.Active, "Set mode to active, so that owed returns are served", "Resumed. The next tick serves the returns that are owed.")
}

func (a *app) setMode(use string, mode config.Mode, short, done string) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Example: "  failback " + use, Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			patch := fmt.Appendf(nil, `{"data":{%q:%q}}`, config.KeyMode, mode)
			err := c.Patch(cmd.Context(), &corev1.ConfigMap{ObjectMeta: c.OwnMeta(names.Config)}, client.RawPatch(types.MergePatchType, patch))
			if apierrors.IsNotFound(err) {
				return exitError{exitProblems, snapshot.NotInstalled(c.Namespace)}
			}
			if err != nil {
				return fmt.Errorf("setting mode: %w", err)
			}
			return a.say(done)
		}),
	}
}
