package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/test/fixture"
)

func (b *bench) job(ctx context.Context) error {
	b.keepOnly(medium)
	few, err := b.cluster(ctx, medium)
	if err != nil {
		return err
	}
	many, err := b.cluster(ctx, mediumTenfold)
	if err != nil {
		return err
	}
	_, stockProgram, err := b.deschedulers(ctx, few.Lab)
	if err != nil {
		return err
	}
	var ours, stock, tenfold usage
	for round := range b.rounds {
		err := errors.Join(few.serve(ctx, new(usage), &ours), few.runStock(ctx, stockProgram, &stock))
		if round%2 == 0 { // It takes minutes, at the Job's rate limit.
			err = errors.Join(err, many.serve(ctx, new(usage), &tenfold))
		}
		if err != nil {
			return err
		}
	}
	b.table.compare(medium.String()+": the Job's peak memory", "MiB", ours.peak, "stock", stock.peak)
	b.table.compare("Ten times the VMs away: the Job's CPU", "s", tenfold.cpu, "30 away", ours.cpu)
	return nil
}

func (c *cluster) cli(args ...string) program {
	return program{filepath.Join(c.build.bin, "failback"), args, []string{"KUBECONFIG=" + c.Kubeconfig}}
}

// plansEveryMove rules out a plan that is cheap because it gives up early.
func (c *cluster) plansEveryMove(ctx context.Context) error {
	var p plan.Plan
	out, err := c.Command(ctx, filepath.Join(c.build.bin, "failback"), "plan", "-o", "json").Output()
	if err = errors.Join(err, json.Unmarshal(out, &p)); err != nil || len(p.Moves) != c.away {
		return errors.Join(err, fmt.Errorf("the plan for %s has %d moves", c.size, len(p.Moves)))
	}
	return nil
}

// allPods gives the last VM to move a rule about other pods, so that every plan must hold them all.
func (b *bench) allPods(ctx context.Context) error {
	b.keepOnly(large)
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	last := fixture.VM(vmName(c.vms - c.nodes + c.returned() - 1)).Object()
	setRule := func(rule string) error {
		return c.Merge(ctx, last, `{"spec":{"template":{"spec":{"affinity":{"podAntiAffinity":`+rule+`}}}}}`)
	}
	var bootWatch, job usage
	if err := errors.Join(setRule("{}"), c.serve(ctx, &bootWatch, &job), setRule("null")); err != nil {
		return err
	}
	b.table.add(large.String()+", all pods held: peak memory (one run)", "boot-watch "+bootWatch.peak.in("MiB")+", the Job "+job.peak.in("MiB"), "")
	return nil
}

// memory measures each build's two programs while they serve the largest return.
func (b *bench) memory(ctx context.Context) error {
	b.keepOnly(large)
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	bootWatchPeaks, jobPeaks := map[build]series{}, map[build]series{}
	for range (b.rounds + 1) / 2 { // The Job takes minutes, at its rate limit.
		for _, build := range b.builds() {
			var bootWatch, job usage
			if err := errors.Join(c.use(ctx, build), c.serve(ctx, &bootWatch, &job)); err != nil {
				return fmt.Errorf("%s: %w", build.name, err)
			}
			bootWatchPeaks[build] = append(bootWatchPeaks[build], bootWatch.peak...)
			jobPeaks[build] = append(jobPeaks[build], job.peak...)
		}
	}
	b.addByBuild(large.String()+": boot-watch's peak memory", "MiB", bootWatchPeaks)
	b.addByBuild("The same: the Job's peak memory", "MiB", jobPeaks)
	return nil
}

func (b *bench) large(ctx context.Context) error {
	b.keepOnly(large)
	tenth, err := b.cluster(ctx, small)
	if err != nil {
		return err
	}
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	_, stockProgram, err := b.deschedulers(ctx, c.Lab)
	if err != nil {
		return err
	}
	var stock, bootWatch, status, planAll, planTenth usage
	for range b.rounds {
		stockErr := c.runStock(ctx, stockProgram, &stock)
		_, triggerErr := c.trigger(ctx, &bootWatch)
		err := errors.Join(stockErr, triggerErr, status.measure(ctx, c.Lab, c.cli("status")),
			planAll.measure(ctx, c.Lab, c.cli("plan")), planTenth.measure(ctx, tenth.Lab, tenth.cli("plan")))
		if err != nil {
			return err
		}
	}
	if err := errors.Join(c.plansEveryMove(ctx), tenth.plansEveryMove(ctx)); err != nil {
		return err
	}
	b.table.compare(large.String()+": boot-watch's peak memory", "MiB", bootWatch.peak, "stock", stock.peak)
	b.table.compare("The same: peak memory of `status`", "MiB", status.peak, "stock", stock.peak)
	b.table.compare("The same: CPU of `plan`", "s", planAll.cpu, small.String(), planTenth.cpu)
	return nil
}
