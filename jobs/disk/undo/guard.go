package undo

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sort"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// mostHeld bounds the writes that wait in memory, so that many share one sync.
const mostHeld = 8 * size.MiB

// Guard is a partition on which no block in use is overwritten until its old content is durable in the log.
type Guard struct {
	log  appender
	disk device.Device
	// free holds the extents that the filesystem will keep and did not use at the start, in order. reserved holds the log's.
	free, reserved []layout.Extent
	// held has the new content of the blocks that are waiting for the log, and saved names those that are in it.
	held  map[int64][]byte
	saved map[int64]bool
}

// NewGuard writes nothing. The filesystem's free extents are in order, and those from newSize on take the log.
func NewGuard(disk device.Device, partition layout.Extent, blockSize int64, free []layout.Extent, newSize int64) (*Guard, error) {
	g := &Guard{disk: disk, held: map[int64][]byte{}, saved: map[int64]bool{}}
	for _, extent := range free {
		cut := min(max(extent.Start, newSize), extent.End())
		if cut > extent.Start {
			g.free = append(g.free, layout.Extent{Start: extent.Start, Size: cut - extent.Start})
		}
		if extent.End()-cut >= 2*blockSize {
			g.reserved = append(g.reserved, layout.Extent{Start: cut, Size: extent.End() - cut})
		}
	}
	if len(g.reserved) == 0 {
		return nil, ErrFull
	}
	g.log = appender{Log{BlockSize: blockSize, First: g.reserved[0].Start}, device.NewSection(disk, partition), slices.Clone(g.reserved)}
	_, err := rand.Read(g.log.Run[:])
	return g, err
}

// Log is what a rollback needs. It must be written before the first write here; the log's sync then covers it.
func (g *Guard) Log() Log { return g.log.Log }

// ReadAt also shows the writes that are held.
func (g *Guard) ReadAt(data []byte, offset int64) (int, error) {
	n, err := g.log.partition.ReadAt(data, offset)
	for block := offset - offset%g.log.BlockSize; block < offset+int64(n); block += g.log.BlockSize {
		if content, held := g.held[block]; held {
			copy(data[max(block-offset, 0):n], content[max(offset-block, 0):])
		}
	}
	return n, err
}

// WriteAt writes to free blocks at once, and holds the first write to any other until Flush.
func (g *Guard) WriteAt(data []byte, offset int64) (int, error) {
	if next, found := firstAfter(g.reserved, offset); found && next.Start < offset+int64(len(data)) {
		return 0, fmt.Errorf("a write at byte %d would damage the undo log", offset)
	}
	for done := 0; done < len(data); {
		n, err := g.writeSome(data[done:], offset+int64(done))
		if err != nil {
			return done, err
		}
		done += n
	}
	return len(data), nil
}

func (g *Guard) writeSome(data []byte, offset int64) (int, error) {
	upTo := func(end int64) []byte { return data[:min(int64(len(data)), end-offset)] }
	if extent, found := firstAfter(g.free, offset); found && extent.Start <= offset {
		return g.log.partition.WriteAt(upTo(extent.End()), offset)
	}
	block := offset - offset%g.log.BlockSize
	if g.saved[block] {
		return g.log.partition.WriteAt(upTo(block+g.log.BlockSize), offset)
	}
	if g.held[block] == nil {
		content, err := device.Read(g.log.partition, layout.Extent{Start: block, Size: g.log.BlockSize})
		if err != nil {
			return 0, err
		}
		g.held[block] = content
	}
	n := copy(g.held[block][offset-block:], data)
	if int64(len(g.held))*g.log.BlockSize >= mostHeld {
		return n, g.Flush()
	}
	return n, nil
}

// Flush logs the blocks that are held, syncs, and only then overwrites them.
func (g *Guard) Flush() error {
	blocks := slices.Sorted(maps.Keys(g.held))
	if len(blocks) == 0 {
		return nil
	}
	if err := g.log.save(blocks); err != nil {
		return err
	}
	if err := g.disk.Sync(device.UndoLog); err != nil {
		return err
	}
	for _, block := range blocks {
		if _, err := g.log.partition.WriteAt(g.held[block], block); err != nil {
			return err
		}
		g.saved[block] = true
	}
	clear(g.held)
	return nil
}

// firstAfter returns the first extent that ends after an offset.
func firstAfter(extents []layout.Extent, offset int64) (layout.Extent, bool) {
	i := sort.Search(len(extents), func(i int) bool { return extents[i].End() > offset })
	if i == len(extents) {
		return layout.Extent{}, false
	}
	return extents[i], true
}
