package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

func (a *app) pause() *cobra.Command {
	var length time.Duration
	var reason string
	cmd := &cobra.Command{
		Use: "pause", Short: "Start no more moves; nodes that come back are noted for later", Args: cobra.NoArgs,
		Example: "  failback pause\n  failback pause --for 4h --reason 'storage upgrade'",
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			if cmd.Flags().Changed("for") && length <= 0 {
				return badInput(errors.New("--for takes a time above zero, such as 4h; leave it out to pause until `failback resume`"))
			}
			pause := config.Pause{By: a.user(cmd.Context(), c), At: state.Stamp(time.Now()), Reason: text.Plain(reason)}
			if length > 0 {
				pause.Until = pause.At.Add(length)
			}
			return a.runPause(cmd.Context(), c, pause)
		}),
	}
	cmd.Flags().Var(timeSpan{&length}, "for", "End the pause after this long, such as 4h")
	cmd.Flags().StringVar(&reason, "reason", "", "Why, for failback status to show")
	return cmd
}

func (a *app) runPause(ctx context.Context, c *kube.Client, asked config.Pause) error {
	var holds config.Pause
	err := editSettings(ctx, c, func(cm *corev1.ConfigMap) { holds = config.StartPause(cm, asked) })
	if err != nil {
		return err
	}
	if !holds.Until.Equal(asked.Until) {
		a.note("warning: a longer pause stands" + byWhom(holds.By) + text.Because(holds.Reason) + "; `failback resume` ends it")
	}
	return a.say("Paused" + endOf(holds) + ". Moves in flight will finish, and no other starts.")
}

func endOf(pause config.Pause) string {
	if pause.Until.IsZero() {
		return ""
	}
	return " until " + text.Time(pause.Until)
}

func (a *app) resume() *cobra.Command {
	return &cobra.Command{
		Use: "resume", Short: "End a pause, and allow restarts again if they are halted", Example: "  failback resume", Args: cobra.NoArgs,
		RunE: a.acting(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			var mode config.Mode
			if err := editSettings(cmd.Context(), c, func(cm *corev1.ConfigMap) { mode = config.EndPause(cm) }); err != nil {
				return err
			}
			down, err := store.ForgetDown(cmd.Context(), c)
			if err != nil {
				a.note("warning: if restarts are halted, they stay so: " + text.OneLine(err))
			}
			for _, move := range down {
				a.note("Restarts no longer wait for " + move.VM() + " to come back.")
			}
			if mode == config.Report {
				return a.say("Mode is report, so no VM moves until you set it to active.")
			}
			return a.say("Resumed. VMs whose nodes have come back meanwhile move at the next scheduled run.")
		}),
	}
}

func editSettings(ctx context.Context, c *kube.Client, edit func(*corev1.ConfigMap)) error {
	err := store.EditSettings(ctx, c, edit)
	if apierrors.IsNotFound(err) {
		return exitError{exitProblems, gather.NotInstalled(c.Namespace)}
	}
	return err
}
