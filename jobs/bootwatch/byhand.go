package bootwatch

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// StartByHand does a tick's part for an operator: it starts the Job, unless one is running.
// It returns what it has read, also with an error.
func StartByHand(ctx context.Context, c *kube.Client, request state.Request) (result trigger.Result, s *snapshot.Snapshot, err error) {
	err = retry.OnError(store.Patience, objects.Raced, func() (err error) {
		s, err = gather.Basics(ctx, c)
		switch {
		case err != nil:
			return err
		case s.Problem() != nil:
			return s.Problem()
		case s.Settings.Mode == config.Paused && s.Settings.PauseIsOver(s.TakenAt):
			s.Settings.Mode = s.Settings.Pause.Before
			if err := endPauseIfOver(ctx, c); err != nil {
				return err
			}
		case s.Settings.Mode == config.Paused:
			return errors.New("failback is paused; run `failback resume` first")
		}
		// The Job may not create the state. And a return starts to settle only once it is on record.
		_, err = store.Save(ctx, c, returns.CaughtUp(s).State)
		return err
	})
	if err == nil && jobhealth.Of(s.Job, s.State, s.TakenAt).Phase == jobhealth.Stuck {
		err = trigger.Delete(ctx, c, s.Job.UID)
	}
	if err == nil {
		result, err = trigger.Start(ctx, c, trigger.Request{Trigger: state.TriggerManual, Settings: s.Settings, Asked: request})
	}
	return result, s, err
}

func endPauseIfOver(ctx context.Context, c *kube.Client) error {
	return store.EditSettings(ctx, c, func(cm *corev1.ConfigMap) { config.EndPauseIfOver(cm, time.Now()) })
}
