package disk

import (
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"vmfailback.io/failback/jobs/disk"
	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/kernel"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// op is a write, with what it replaced, or else a sync.
type op struct {
	offset    int64
	data, old []byte
	barrier   device.Barrier
}

type trace []op

// recorder notes every write and sync. It makes no real sync: the replay decides what is durable.
type recorder struct {
	device.Device
	trace trace
	// meddle, if set, is called at each sync.
	meddle func(device.Barrier) error
}

func (r *recorder) WriteAt(data []byte, offset int64) (int, error) {
	old, err := device.Read(r.Device, layout.Extent{Start: offset, Size: int64(len(data))})
	if err != nil {
		return 0, err
	}
	r.trace = append(r.trace, op{offset: offset, data: slices.Clone(data), old: old})
	return r.Device.WriteAt(data, offset)
}

func (r *recorder) Sync(barrier device.Barrier) error {
	r.trace = append(r.trace, op{barrier: barrier})
	if r.meddle != nil {
		return r.meddle(barrier)
	}
	return nil
}

func (*recorder) DropCache() error { return nil }

// recorded runs the tool in this process, and returns what it did to the disk.
func (im *image) recorded(do func(*disk.Disk) error) (trace, error) {
	return im.through(&recorder{}, nil, do)
}

// through lets a test supply the recorder, and the kernel's view.
func (im *image) through(r *recorder, view *kernel.Disk, do func(*disk.Disk) error) (trace, error) {
	dev, err := device.Open(im.path, true)
	require.NoError(im.tb, err)
	defer release(im.tb, dev)
	actual, err := kernel.Of(dev.File())
	require.NoError(im.tb, err)
	r.Device = dev
	d, err := disk.Open(r, *cmp.Or(view, &actual), disk.Options{Policy: im.want, PersistLabel: layout.PersistLabel, FixErrors: im.fixErrors, Progress: io.Discard})
	if err == nil {
		err = do(d)
	}
	return r.trace, err
}

// release unlocks before it closes, because a child that a parallel test has just forked shares the lock until its exec.
func release(tb testing.TB, dev device.Device) {
	tb.Helper()
	require.NoError(tb, unix.FcntlFlock(dev.File().Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}))
	require.NoError(tb, dev.File().Close())
}

func (im *image) status() (step disk.Step, err error) {
	_, err = im.recorded(func(d *disk.Disk) (err error) {
		step, err = d.Status(false)
		return err
	})
	return step, err
}

// rewind undoes a trace.
func (im *image) rewind(t trace) {
	file := im.open()
	for _, o := range slices.Backward(t) {
		_, err := file.WriteAt(o.old, o.offset)
		require.NoError(im.tb, err)
	}
	require.NoError(im.tb, file.Close())
}

// replay makes a trace's writes, and returns them with what they replaced this time.
func (im *image) replay(t trace) trace {
	file, done := im.open(), trace{}
	for _, o := range t {
		old, err := device.Read(file, layout.Extent{Start: o.offset, Size: int64(len(o.data))})
		_, writeErr := file.WriteAt(o.data, o.offset)
		require.NoError(im.tb, errors.Join(err, writeErr))
		done = append(done, op{offset: o.offset, old: old})
	}
	require.NoError(im.tb, file.Close())
	return done
}

// fate is what becomes of a write that was not synced when the power went.
type fate int

const (
	kept fate = iota
	lost
	torn
)

// cut returns the writes that reach the medium if the power goes after the first n operations.
func (t trace) cut(n int, random *rand.Rand, fateOf func(i int) fate) (durable trace) {
	synced := t[:n].lastSync()
	for i, o := range t[:n] {
		if o.barrier != "" {
			continue
		}
		outcome := kept
		if i > synced {
			outcome = fateOf(i)
		}
		if outcome == kept {
			durable = append(durable, o)
		}
		for from := int64(0); outcome == torn && from < int64(len(o.data)); {
			to := min(size.RoundUp(o.offset+from+1, 512)-o.offset, int64(len(o.data)))
			if random.IntN(2) == 0 {
				durable = append(durable, op{offset: o.offset + from, data: o.data[from:to]})
			}
			from = to
		}
	}
	return durable
}

func (t trace) syncs() (positions []int) {
	for i, o := range t {
		if o.barrier != "" {
			positions = append(positions, i)
		}
	}
	return positions
}

func (t trace) lastSync() int { return slices.Max(append(t.syncs(), -1)) }

func (t trace) positionsOf(barrier device.Barrier) []int {
	return slices.DeleteFunc(t.syncs(), func(i int) bool { return t[i].barrier != barrier })
}

func (t trace) writes() int { return len(t) - len(t.syncs()) }

// randomCut picks a stretch between syncs first, so that the short ones get their share.
func (t trace) randomCut(random *rand.Rand) trace {
	bounds := append(t.syncs(), len(t))
	i := random.IntN(len(bounds) - 1)
	n := bounds[i+1]
	if random.IntN(2) == 0 {
		n -= random.IntN(bounds[i+1] - bounds[i])
	}
	fates := [][]fate{{kept, lost}, {kept, lost, torn}, {torn}, {kept, kept, kept, kept, kept, kept, torn}}[random.IntN(4)]
	return t.cut(n, random, func(int) fate { return fates[random.IntN(len(fates))] })
}
