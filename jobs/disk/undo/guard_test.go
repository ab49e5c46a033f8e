package undo_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/undo"
)

const block = 512

// memory is a disk that notes what was on it at each sync.
type memory struct {
	device.Device
	bytes  []byte
	synced [][]byte
}

func (m *memory) ReadAt(data []byte, offset int64) (int, error) {
	return copy(data, m.bytes[offset:]), nil
}
func (m *memory) WriteAt(data []byte, offset int64) (int, error) {
	return copy(m.bytes[offset:], data), nil
}

func (m *memory) Sync(device.Barrier) error {
	m.synced = append(m.synced, slices.Clone(m.bytes))
	return nil
}

func blocks(first, count int64) layout.Extent {
	return layout.Extent{Start: first * block, Size: count * block}
}

func TestAnyWritesCanBeReadBackAndUndone(t *testing.T) {
	const inUse = 200 * block
	for seed := range byte(20) {
		source := rand.NewChaCha8([32]byte{seed})
		disk, random := &memory{bytes: make([]byte, 800*block)}, rand.New(source)
		_, _ = source.Read(disk.bytes)
		before, want := slices.Clone(disk.bytes), slices.Clone(disk.bytes[:220*block])
		guard, err := undo.NewGuard(disk, blocks(0, 800), block, []layout.Extent{blocks(200, 30), blocks(240, 1), blocks(250, 3), blocks(300, 500)}, 220*block)
		require.NoError(t, err)
		for i := range 100 {
			data := make([]byte, 1+random.IntN(5*block))
			offset := random.IntN(len(want) - len(data))
			_, _ = source.Read(data)
			_, err := guard.WriteAt(data, int64(offset))
			copy(want[offset:], data)
			got, readErr := device.Read(guard, layout.Extent{Start: 7, Size: int64(len(want) - 9)})
			require.NoError(t, errors.Join(err, readErr))
			require.True(t, bytes.Equal(want[7:len(want)-2], got))
			if i%50 == 49 {
				require.NoError(t, guard.Flush())
			}
		}
		assert.True(t, bytes.Equal(want, disk.bytes[:len(want)]))
		assert.True(t, bytes.Equal(before[:inUse], disk.synced[0][:inUse]), "nothing is overwritten before the log is durable")
		preview, err := guard.Log().Preview(disk)
		require.NoError(t, err)
		previewed, err := device.Read(preview, layout.Extent{Start: 7, Size: inUse - 9})
		require.NoError(t, err)
		assert.True(t, bytes.Equal(before[7:inUse-2], previewed))
		require.NoError(t, guard.Log().RollBack(disk))
		assert.True(t, bytes.Equal(before[:inUse], disk.bytes[:inUse]))
	}
}

func TestAFullLogOverwritesNothing(t *testing.T) {
	disk := &memory{bytes: make([]byte, 20*block)}
	_, err := undo.NewGuard(disk, blocks(0, 20), block, []layout.Extent{blocks(5, 6)}, 10*block)
	assert.ErrorIs(t, err, undo.ErrFull)

	guard, err := undo.NewGuard(disk, blocks(0, 20), block, []layout.Extent{blocks(17, 3)}, 10*block)
	require.NoError(t, err)
	_, err = guard.WriteAt(bytes.Repeat([]byte{1}, 3*block), 0)
	require.NoError(t, err)
	assert.ErrorIs(t, guard.Flush(), undo.ErrFull)
	assert.Equal(t, make([]byte, 17*block), disk.bytes[:17*block])
}

func TestAnotherRunsLogIsNotRolledBack(t *testing.T) {
	disk := &memory{bytes: make([]byte, 20*block)}
	first, err := undo.NewGuard(disk, blocks(0, 20), block, []layout.Extent{blocks(10, 10)}, 10*block)
	require.NoError(t, err)
	_, err = first.WriteAt([]byte{1}, 0)
	require.NoError(t, errors.Join(err, first.Flush()))
	second, err := undo.NewGuard(disk, blocks(0, 20), block, []layout.Extent{blocks(10, 10)}, 10*block)
	require.NoError(t, err)
	require.NoError(t, second.Log().RollBack(disk))
	assert.EqualValues(t, 1, disk.bytes[0])
}

func TestATornSegmentIsNotRolledBack(t *testing.T) {
	disk := &memory{bytes: bytes.Repeat([]byte{1}, 20*block)}
	guard, err := undo.NewGuard(disk, blocks(0, 20), block, []layout.Extent{blocks(10, 10)}, 10*block)
	require.NoError(t, err)
	_, err = guard.WriteAt([]byte{2}, 0)
	require.NoError(t, errors.Join(err, guard.Flush()))
	torn := &memory{bytes: disk.synced[0]}
	clear(torn.bytes[11*block : 12*block]) // The header reached the disk, and the saved block did not.
	require.NoError(t, guard.Log().RollBack(torn))
	assert.Equal(t, bytes.Repeat([]byte{1}, block), torn.bytes[:block])
}
