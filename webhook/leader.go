package webhook

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	ctrlelection "sigs.k8s.io/controller-runtime/pkg/leaderelection"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
)

// rememberHomes follows the VMs, and stands for leader, for as long as the setting is on.
func rememberHomes(ctx context.Context, cl *cluster) error {
	lock, err := ctrlelection.NewResourceLock(cl.client.Config(), noEvents{}, ctrlelection.Options{
		LeaderElection: true, LeaderElectionID: names.Webhook, LeaderElectionNamespace: cl.client.Namespace, RenewDeadline: renewDeadline,
	})
	if err != nil {
		return fmt.Errorf("preparing leader election: %w", err)
	}
	for cl.awaitSettings(ctx, func(config.Settings) bool { return true }) {
		if !cl.settings.Load().RememberHomes {
			markOff(ctx, cl.client)
			cl.awaitSettings(ctx, func(s config.Settings) bool { return s.RememberHomes })
			continue
		}
		on, turnOff := context.WithCancel(ctx)
		p := followPlacements(on, cl.client)
		cl.placements.Store(p)
		var leading sync.WaitGroup
		leading.Go(func() {
			wait.UntilWithContext(on, func(ctx context.Context) { lead(ctx, lock, func(ctx context.Context) { keepHomes(ctx, cl, p) }) }, retryPeriod)
		})
		cl.awaitSettings(ctx, func(s config.Settings) bool { return !s.RememberHomes })
		cl.placements.Store(nil)
		turnOff()
		leading.Wait()
	}
	return nil
}

const (
	leaseDuration = objects.LeaseTerm
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// lead runs work for one term. A manager would end the process when the term does, and admission with it.
// Two leaders at once do no harm, since the record is written by compare-and-swap.
func lead(ctx context.Context, lock resourcelock.Interface, work func(context.Context)) {
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: boundedLock{lock}, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: work, OnStoppedLeading: func() {}},
	})
}

// boundedLock reads no Lease as lasting longer than one term. The elector would wait out any duration, be it decades.
// A renewal in the future does no harm: the elector counts from when it saw the Lease change.
type boundedLock struct{ resourcelock.Interface }

func (l boundedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	held, raw, err := l.Interface.Get(ctx)
	if err == nil {
		held.LeaseDurationSeconds = min(held.LeaseDurationSeconds, int(leaseDuration.Seconds()))
	}
	return held, raw, err
}

// awaitSettings waits for good settings that are as wanted. It returns false if ctx ends first.
func (cl *cluster) awaitSettings(ctx context.Context, wanted func(config.Settings) bool) bool {
	for ctx.Err() == nil {
		if settings := cl.settings.Load(); settings != nil && wanted(*settings) {
			return true
		}
		select {
		case <-ctx.Done():
		case <-cl.settingsChanged:
		}
	}
	return false
}

// noEvents spares the cluster an event for each change of leader.
type noEvents struct{}

func (noEvents) GetEventRecorderFor(string) record.EventRecorder { return nil }
func (noEvents) GetEventRecorder(string) events.EventRecorder    { return nil }
