package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// patching is a whole lab with the shipped settings, where the CronJob ticks by itself.
type patching struct {
	*lab.Lab
	homes lab.Places
}

var patchedNodes = []string{"a", "b", "c"}

const vmsOnANode = 4

// round times a patch round, from the first cordon until the last VM is home.
func (b *bench) round(ctx context.Context) error {
	b.keepOnly()
	l, err := lab.Start(ctx, b.tools, lab.Options{NodeGrace: time.Minute})
	if err != nil {
		return err
	}
	defer l.Stop()
	p := &patching{Lab: l}
	if err := p.fill(ctx); err != nil {
		return err
	}
	began, draining := time.Now(), time.Duration(0)
	for _, node := range patchedNodes {
		err := p.cli(ctx, "wait", "--before-drain", node, "--strict")
		cordoned := time.Now()
		err = errors.Join(err, l.Drain(ctx, node))
		draining += time.Since(cordoned)
		if err := errors.Join(err, l.Reboot(ctx, node), l.Cordon(ctx, node, false)); err != nil {
			return err
		}
	}
	if err := p.cli(ctx, "wait", "--before-drain", patchedNodes[0], "--strict"); err != nil {
		return err
	}
	took, migrations := time.Since(began), len(l.Sim.Journal().Migrations)
	if places, err := l.Places(ctx); err != nil || !maps.Equal(places, p.homes) {
		return errors.Join(err, errors.New("some VM is not home"))
	}
	// KubeVirt takes two VMs off a node at a time. failback sends one first, and then maxParallel at a time.
	shipped := config.Defaults()
	wavesOut, wavesHome := vmsOnANode/2, 1+(vmsOnANode-1+shipped.MaxParallel-1)/shipped.MaxParallel
	floor := time.Duration(len(patchedNodes)) * (shipped.SettleTime + time.Duration(wavesOut+wavesHome)*migrationTime)
	b.table.compare(fmt.Sprintf("A patch round of 3 nodes and 12 VMs, in %d migrations", migrations), "s", series{took.Seconds()}, "the floor", series{floor.Seconds()})
	b.table.compare("Of that, `kubectl drain`", "s", series{draining.Seconds()}, "its floor", series{float64(len(patchedNodes)*wavesOut) * migrationTime.Seconds()})
	delay, err := p.uncordonASettledNode(ctx, patchedNodes[0], shipped.SettleTime)
	if err == nil {
		b.table.add("The uncordon of a node that has settled under its cordon, to the first move", series{delay.Seconds()}.in("s"), "")
	}
	return err
}

func (p *patching) fill(ctx context.Context) (err error) {
	if err := errors.Join(p.AddNodes(ctx, lab.Workers(patchedNodes...)...), p.Install(ctx, lab.DefaultOverlay)); err != nil {
		return err
	}
	guests := fixture.Several(vmsOnANode*len(patchedNodes), "vm", func(name string) *fixture.Guest {
		return fixture.VM(name).Eviction(virtv1.EvictionStrategyLiveMigrate).Annotate(sim.MigrationTime, migrationTime.String())
	})
	for i, guest := range guests {
		guest.Home(patchedNodes[i%len(patchedNodes)])
	}
	if err := p.Create(ctx, guests...); err != nil {
		return err
	}
	_, tickErr := p.Tick(ctx)
	p.homes, err = p.Places(ctx)
	return errors.Join(tickErr, err)
}

func (p *patching) cli(ctx context.Context, args ...string) error {
	if out, err := p.Command(ctx, filepath.Join(p.Bin, "failback"), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("failback %v: %w: %s", args, err, out)
	}
	return nil
}

func (p *patching) uncordonASettledNode(ctx context.Context, node string, settleTime time.Duration) (time.Duration, error) {
	// Its VMs came home so lately that they would still be resting.
	if err := errors.Join(p.Set(ctx, lab.Settings{"migrationCooldown": "1s"}), p.Drain(ctx, node), p.Reboot(ctx, node)); err != nil {
		return 0, err
	}
	booted, before := time.Now(), len(p.Sim.Journal().Migrations)
	err := lab.Until(ctx, "the node has settled", func() (bool, error) { return time.Since(booted) > settleTime+5*time.Second, nil })
	uncordoned := time.Now()
	err = errors.Join(err, p.Cordon(ctx, node, false), lab.Until(ctx, "the first move", func() (bool, error) { return len(p.Sim.Journal().Migrations) > before, nil }))
	return time.Since(uncordoned), err
}
