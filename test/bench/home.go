package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const migrationTime = 5 * time.Second

// home times the whole path that an operator waits for.
func (b *bench) home(ctx context.Context) error {
	b.keepOnly(medium)
	c, err := b.cluster(ctx, medium)
	if err != nil {
		return err
	}
	c.virt.migrateIn(migrationTime)
	defer c.virt.migrateIn(0)
	times := map[build]series{}
	for range b.rounds {
		for _, build := range b.builds() {
			if err := c.use(ctx, build); err != nil {
				return err
			}
			took, err := c.comeHome(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", build.name, err)
			}
			times[build] = append(times[build], took.Seconds())
		}
	}
	// All the VMs have one home, which gets one VM first and the others only once that has arrived.
	others := c.away - 1
	waves := 1 + (others+maxParallel-1)/maxParallel
	floor := series{(time.Duration(waves) * migrationTime).Seconds()}
	arithmetic := fmt.Sprintf("the floor, (1 + ⌈%d / %d⌉) × %s", others, maxParallel, migrationTime)
	for _, build := range b.builds() {
		b.table.compare(fmt.Sprintf("%s: last gate opens to last VM home, %s", medium, build.name), "s", times[build], arithmetic, floor)
	}
	return nil
}

// comeHome returns the time from the opening of the last gate to the arrival of the last VM.
func (c *cluster) comeHome(ctx context.Context) (time.Duration, error) {
	runner, err := c.newJobRunner(ctx)
	if err != nil {
		return 0, err
	}
	o, err := c.openLastGate(ctx, new(usage))
	if err != nil {
		return 0, err
	}
	if err := errors.Join(runner.run(ctx, o.job, new(usage)), <-o.bootWatchEnded); err != nil {
		return 0, err
	}
	arrivals := c.virt.takeRecord().arrivals
	if err := c.checkAllHome(ctx); err != nil {
		return 0, err
	}
	return slices.MaxFunc(arrivals, time.Time.Compare).Sub(o.at), nil
}
