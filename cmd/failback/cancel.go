package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/decide/jobhealth"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
)

func (a *app) cancel() *cobra.Command {
	return &cobra.Command{
		Use:     "cancel",
		Short:   "End the present run, and cancel its migrations",
		Long:    "End the present run, and cancel its migrations. That counts as no failure. A restart that has begun is seen to its end.",
		Example: "  failback pause && failback cancel",
		Args:    cobra.NoArgs,
		RunE:    a.acting(func(cmd *cobra.Command, c *kube.Client, _ []string) error { return a.runCancel(cmd.Context(), c) }),
	}
}

func (a *app) runCancel(ctx context.Context, c *kube.Client) error {
	s, err := gather.Basics(ctx, c)
	if err != nil {
		return err
	}
	if s.StateErr != nil {
		return exitError{exitProblems, s.StateErr}
	}
	if !s.Job.Active() && len(s.State.InFlight) == 0 {
		return a.say("No run is active.")
	}
	var job types.UID
	if s.Job.Active() {
		job = s.Job.UID
	}
	var withdrawn []state.Move
	st, err := store.Update(ctx, c, func(st *state.State) { withdrawn = st.Cancel(job, time.Now()) })
	if err != nil {
		return err
	}
	if phase := jobhealth.Of(s.Job, st, s.TakenAt).Phase; phase == jobhealth.Starting || phase == jobhealth.Stuck {
		if err := trigger.Delete(ctx, c, job); err != nil {
			return err
		}
	}
	return render(a.out, outputTable, withdrawn, func(t *table) {
		t.line("The run starts no more moves.")
		for _, move := range withdrawn {
			t.line(describeTrip(move.Trip) + ": cancelling, unless it is in post-copy")
		}
		if st.PendingReturns() > 0 && s.Settings.Mode == config.Active {
			t.line("A node that has come back still lacks some of its VMs, so another run will start. `failback pause` prevents that.")
		}
	})
}
