package main

import "context"

func (b *bench) wake(ctx context.Context) error {
	b.keepOnly()
	c, err := b.cluster(ctx, edge)
	if err != nil {
		return err
	}
	var delays series
	var bootWatch usage
	for range 2 * b.rounds {
		o, err := c.openLastGate(ctx, &bootWatch)
		if err != nil {
			return err
		}
		if err := <-o.bootWatchEnded; err != nil {
			return err
		}
		delays = append(delays, o.jobAt.Sub(o.at).Seconds())
	}
	b.table.add("Three nodes: last gate opens to Job exists", delays.in("s"), "a poll every 15 s: 7.5 s on average, by arithmetic")
	b.table.add("The same: boot-watch's peak memory", bootWatch.peak.in("MiB"), "")
	return nil
}
