package report

import (
	"time"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// tickMargin is how long before a tick a success still counts for that tick. A boot-watch that is at
// work shuts the tick out and may end without storing its time again, and its node's clock may be behind.
const tickMargin = time.Minute

// tickGrace lets a pod start, perhaps after a dead holder's Lease has expired.
const tickGrace = 2 * time.Minute

// BootWatchDue returns the first tick that a healthy boot-watch is sure to answer with a success later than the given time.
func BootWatchDue(settings config.Settings, since time.Time, mayWait bool) time.Time {
	if mayWait {
		// One that waits on gates shuts out the ticks, and stores its time only when it wakes.
		since = since.Add(min(settings.PollInterval, settings.ReadyTimeout))
	}
	return settings.NextTick(since.Add(tickMargin))
}

// BootWatchOverdue reports whether that tick has been missed.
func BootWatchOverdue(s *snapshot.Snapshot, since, now time.Time) bool {
	return !since.IsZero() && now.Sub(BootWatchDue(s.Settings, since, s.State.MayWait())) > tickGrace
}
