// Package ext reads an ext2, ext3 or ext4 filesystem, and runs e2fsprogs on it.
package ext

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// Visits changes when a filesystem is mounted or repaired. resize2fs leaves it alone.
type Visits struct {
	MountedAt, CheckedAt uint32
	Mounts               uint16
}

// ID tells a filesystem from any other. Neither a mount nor resize2fs changes it.
type ID struct {
	UUID      [16]byte
	CreatedAt uint32
}

// SuperblockAt is the superblock's offset in its partition.
const SuperblockAt = 1024

// Superblock holds what a plan needs of a filesystem. Its figures may be stale while it is mounted.
type Superblock struct {
	Size, Used, BlockSize int64
	// Unclean says that it is mounted, or that it was when the power went.
	Unclean bool
	// FixedBy names a feature that rules out a shrink.
	FixedBy string
	Visits  Visits
	ID      ID

	firstBlock, blocksPerGroup, inodesPerGroup int64
	// orphanInode is 0 if there is no orphan file.
	orphanInode  int64
	hasChecksums bool
}

// Probe says what a partition holds. It ignores the superblock's checksum, which a power cut can tear.
func Probe(partition io.ReaderAt) (layout.Format, Superblock, error) {
	head, err := device.Read(partition, layout.Extent{Size: 256 * size.KiB})
	if err != nil && !errors.Is(err, io.EOF) {
		return layout.Unknown, Superblock{}, err
	}
	if hasUberblock(head[128*size.KiB:]) { // ZFS leaves an old ext superblock in place, so it goes first.
		return layout.ZFS, Superblock{}, nil
	}
	raw := head[SuperblockAt:][:1024]
	word := func(at int) uint32 { return binary.LittleEndian.Uint32(raw[at:]) }
	const magic, needsRecovery, has64Bits, largestLogBlockSize = 0xef53, 0x4, 0x80, 6
	if uint16(word(0x38)) != magic || word(0x18) > largestLogBlockSize {
		return layout.Unknown, Superblock{}, nil
	}
	blocks, free, features := int64(word(0x04)), int64(word(0x0c)), word(0x60)
	if features&has64Bits != 0 {
		blocks, free = blocks|int64(uint8(word(0x150)))<<32, free|int64(uint8(word(0x158)))<<32
	}
	blockSize := size.KiB << word(0x18)
	s := Superblock{
		Size: blocks * blockSize, Used: (blocks - free) * blockSize, BlockSize: blockSize, Unclean: features&needsRecovery != 0,
		Visits: Visits{MountedAt: word(0x2c), CheckedAt: word(0x40), Mounts: uint16(word(0x34))},
		ID:     ID{UUID: [16]byte(raw[0x68:]), CreatedAt: word(0x108)},

		firstBlock: int64(word(0x14)), blocksPerGroup: max(int64(word(0x20)), 1), inodesPerGroup: int64(word(0x28)),
	}
	const stableInodes, orphanFile, bigalloc, metadataChecksums = 0x800, 0x1000, 0x200, 0x400
	compatible, readOnlyCompatible := word(0x5c), word(0x64)
	s.hasChecksums = readOnlyCompatible&metadataChecksums != 0
	if compatible&orphanFile != 0 {
		s.orphanInode = int64(word(0x280))
	}
	switch {
	case compatible&stableInodes != 0: // A shrink renumbers them.
		s.FixedBy = "stable_inodes"
	case readOnlyCompatible&bigalloc != 0: // resize2fs refuses it unless it is forced, as it is here.
		s.FixedBy = "bigalloc"
	}
	return layout.Ext, s, nil
}

func hasUberblock(ring []byte) bool {
	const magic = 0x00bab10c
	for slot := range slices.Chunk(ring, 1024) {
		if binary.LittleEndian.Uint64(slot) == magic || binary.BigEndian.Uint64(slot) == magic {
			return true
		}
	}
	return false
}
