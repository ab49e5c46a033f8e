package disk

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk"
	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/table"
)

var cuts = flag.Int("cuts", 24, "how many seeded power cuts to make; from 1,000 on, the fragile disk is also cut after every write but those of bulk data")

// checkCut judges a disk just after the power has come back.
func (im *image) checkCut() error {
	if err := im.checkBoots(); err != nil {
		return err
	}
	step, err := im.status()
	switch {
	case err != nil:
		return err
	case step == disk.StepShrink:
		for _, t := range im.tables() {
			if *t.Labelled("P3") != im.part("P3") {
				return errors.New("a copy of the GPT has cut P3, although its filesystem will be rolled back")
			}
		}
		return nil
	case step == disk.StepNone:
		err = im.checkTablesAgree()
	}
	return errors.Join(err, im.checkData())
}

// survives makes a cut, and as many more during the recovery as depth allows. It leaves the disk as it found it.
func (im *image) survives(durable trace, random *rand.Rand, depth int) error {
	defer im.rewind(im.replay(durable))
	if err := im.checkCut(); err != nil {
		return fmt.Errorf("at the cut: %w", err)
	}
	rerun, err := im.recorded((*disk.Disk).Convert)
	if err == nil {
		err = errors.Join(im.checkConverted(), im.checkFinished(rerun))
	}
	im.rewind(rerun)
	if err != nil {
		return fmt.Errorf("after the rerun: %w", err)
	}
	if depth == 0 || rerun.writes() == 0 {
		return nil
	}
	if recovery := rerun.positionsOf(device.RolledBack); len(recovery) > 0 && random.IntN(2) == 0 {
		rerun = rerun[:recovery[0]+2]
	}
	return im.survives(rerun.randomCut(random), random, depth-1)
}

func (im *image) checkFinished(run trace) error {
	if run.lastSync() != len(run)-1 {
		return errors.New("it reported success with writes that a power cut could still lose")
	}
	step, err := im.status()
	if step != disk.StepNone {
		return fmt.Errorf("its status is %s: %w", step, err)
	}
	return err
}

// conversion records one, and leaves the disk unconverted.
func (im *image) conversion() trace {
	run, err := im.recorded((*disk.Disk).Convert)
	require.NoError(im.tb, err)
	require.NoError(im.tb, errors.Join(im.checkConverted(), im.checkFinished(run)))
	im.rewind(run)
	return run
}

func TestPowerCuts(t *testing.T) {
	t.Parallel()
	usual, growOnly := fragile(), fragile()
	usual.mke2fs, usual.randomGUIDs = []string{"-t", "ext4"}, true
	growOnly.data, growOnly.filesystem, growOnly.written, growOnly.deleted, growOnly.tail = 8*mib, 8*mib, 10, 0, 70*mib
	for name, c := range map[string]struct {
		recipe
		eighths int
	}{"fragile": {fragile(), 4}, "default geometry": {usual, 2}, "the log after P3": {nearlyEnough(), 1}, "grow only": {growOnly, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			im := c.make(t)
			run, count := im.conversion(), *cuts*c.eighths/8
			for seed := range uint64(count) {
				random := rand.New(rand.NewPCG(seed, 0))
				require.NoError(t, im.survives(run.randomCut(random), random, []int{0, 0, 1, 2}[seed%4]), "seed %d", seed)
			}
			t.Logf("%d seeded cuts in %d writes and %d syncs", count, run.writes(), len(run.syncs()))
		})
	}
	if *cuts >= 1000 {
		t.Run("every prefix", func(t *testing.T) {
			t.Parallel()
			im := fragileDisk(t)
			run, tried := im.conversion(), 0
			for n := range len(run) {
				if bulkData := n < run.positionsOf(device.UndoLog)[0]-8; bulkData && n%16 != 0 {
					continue
				}
				tried++
				require.NoError(t, im.survives(run.cut(n, nil, func(int) fate { return kept }), nil, 0), "after %d operations", n)
			}
			t.Logf("%d prefixes", tried)
		})
	}
}

// breaksWithout looks for a cut that does harm once a kind of sync is gone from a trace.
func (im *image) breaksWithout(barrier device.Barrier, run trace) error {
	random := rand.New(rand.NewPCG(1, 0))
	for _, at := range slices.Backward(run.positionsOf(barrier)) {
		without := slices.Delete(slices.Clone(run), at, at+1)
		next := len(without)
		if later := without[at:].syncs(); len(later) > 0 {
			next = at + later[0]
		}
		for _, fateOf := range []func(int) fate{
			func(i int) fate { return map[bool]fate{true: lost, false: kept}[i < at] },
			// Every other write is lost, counted so that the first one after the missing sync is kept.
			func(i int) fate { return []fate{kept, lost}[(i+at)%2] },
		} {
			if err := im.survives(without.cut(next, random, fateOf), random, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestEverySyncIsNeeded(t *testing.T) {
	t.Parallel()
	im := fragileDisk(t)
	run := im.conversion()
	// resumed is a conversion that was killed at some point, with the power still on, and then run again.
	resumed := func(at int) trace {
		undo := im.replay(run[:at])
		rerun, err := im.recorded((*disk.Disk).Convert)
		require.NoError(t, err)
		im.rewind(slices.Concat(undo, rerun))
		return slices.Concat(run[:at], rerun)
	}
	halfOverwritten := (run.positionsOf(device.UndoLog)[0] + run.positionsOf(device.Shrunk)[0]) / 2
	rolledBack, afterTheSwitch := resumed(halfOverwritten), resumed(run.positionsOf(device.SecondGPT)[1])
	controls := map[device.Barrier]struct {
		run  trace
		harm string
	}{
		device.EarlierRun:    {afterTheSwitch, "the GPT has not switched"},
		device.UndoLog:       {run, "e2fsck"},
		device.Shrunk:        {run, "e2fsck"},
		device.Commit:        {run, "a copy of the GPT has cut P3"},
		device.RolledBack:    {rolledBack, "at the cut"},
		device.NewPartitions: {run, "the boot image is damaged"},
		device.FirstGPT:      {run, "there is no valid GPT"},
		device.SecondGPT:     {run, "the GPT has not switched"},
		device.MBR:           {run, "the MBR is stale"},
	}
	for barrier, control := range controls {
		assert.ErrorContains(t, im.breaksWithout(barrier, control.run), control.harm, barrier)
	}
	require.Equal(t, device.JournalEnd, run[len(run)-1].barrier)
	assert.ErrorContains(t, im.checkFinished(run[:len(run)-1]), "could still lose")
	for _, at := range rolledBack.syncs() {
		if barrier := rolledBack[at].barrier; barrier != device.JournalEnd {
			assert.Contains(t, controls, barrier)
		}
	}
}

func TestTheOnlySoundGPTIsWrittenLast(t *testing.T) {
	t.Parallel()
	r := fragile()
	r.written, r.deleted = 10, 0
	base := r.make(t)
	for damaged, header := range map[string]int64{"primary": 512, "backup": base.was.length - 512} {
		im, writes := base.copyFor(t), &recorder{}
		im.write(header+30, []byte{9})
		smaller := im.part("P3")
		smaller.Size -= mib
		run, err := im.through(writes, nil, func(*disk.Disk) error {
			gpt, err := table.Read(writes, 0)
			require.NoError(t, err)
			return gpt.Write(gpt.With(smaller))
		})
		require.NoError(t, err)
		for n := len(run); n > 0; n-- {
			im.rewind(run[n-1 : n])
			assert.NotEmpty(t, im.tables(), "with the %s damaged, after %d operations", damaged, n-1)
		}
	}
}

func TestPlainResize2fsLosesFilesOnTheFragileDisk(t *testing.T) {
	t.Parallel()
	im := fragileDisk(t)
	data := im.part("P3")
	r := &recorder{}
	run, err := im.through(r, nil, func(*disk.Disk) error {
		return ext.Filesystem{Disk: r, Partition: data}.Resize(device.NewSection(r, data.Extent), 32*mib/4096)
	})
	require.NoError(t, errors.Join(err, im.checkData()), "it loses nothing if it is left to finish")
	im.rewind(run)

	for n := len(run) - 1; n > len(run)-60; n -= 5 {
		killed := im.copyFor(t)
		killed.replay(run[:n])
		_, _ = output("e2fsck", "-f", "-y", killed.ext(data.Extent))
		_, unclean := output("e2fsck", "-f", "-n", killed.ext(data.Extent))
		files, err := killed.dataFiles()
		if lost := im.was.data.lostIn(files); unclean == nil && err == nil && lost > 0 {
			t.Logf("Killed after %d of %d writes, and then repaired, it had lost %d of %d files and folders", n, len(run), lost, len(im.was.data))
			return
		}
	}
	t.Error("no kill lost a file, so the fixture proves nothing")
}
