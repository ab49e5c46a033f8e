// Package undo keeps the old content of every block that a shrink overwrites, in free space beyond the cut.
package undo

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
)

// Log finds a chain of segments. Each is a header block, and then the old content of the blocks that the header lists.
type Log struct {
	// Run is random, so that no segment of an earlier attempt passes for one of this.
	Run       [16]byte
	BlockSize int64
	First     int64
}

// header is followed, within its block, by the offset of each saved block.
type header struct {
	// Checksum is the CRC-32 of the rest of the segment.
	Checksum uint32
	Count    uint32
	Run      [16]byte
	// Next is where the next segment goes, or 0 if there is no room for one.
	Next int64
}

const headerBytes, offsetBytes = 32, 8

// ErrFull says that the log has no more room.
var ErrFull = errors.New("the part to be cut off has too little free space for the undo log; delete some files, and try again")

func (l Log) mostPerSegment() int64 { return (l.BlockSize - headerBytes) / offsetBytes }

// appender writes a log into free extents.
type appender struct {
	Log
	partition device.ReadWriter
	// room holds what is left. Each extent fits a header and a block.
	room []layout.Extent
}

// save appends the present content of blocks, and leaves the sync to the caller.
func (a *appender) save(blocks []int64) error {
	for len(blocks) > 0 {
		if len(a.room) == 0 {
			return ErrFull
		}
		count := min(int64(len(blocks)), a.mostPerSegment(), a.room[0].Size/a.BlockSize-1)
		segment := make([]byte, (count+1)*a.BlockSize)
		for i, block := range blocks[:count] {
			binary.LittleEndian.PutUint64(segment[headerBytes+i*offsetBytes:], uint64(block))
			if _, err := a.partition.ReadAt(a.content(segment, i), block); err != nil {
				return err
			}
		}
		at, next := a.take(int64(len(segment)))
		if _, err := binary.Encode(segment, binary.LittleEndian, header{Count: uint32(count), Run: a.Run, Next: next}); err != nil {
			return err
		}
		binary.LittleEndian.PutUint32(segment, crc32.ChecksumIEEE(segment[4:]))
		if _, err := a.partition.WriteAt(segment, at); err != nil {
			return err
		}
		blocks = blocks[count:]
	}
	return nil
}

func (a *appender) take(length int64) (at, next int64) {
	at = a.room[0].Start
	a.room[0] = layout.Extent{Start: at + length, Size: a.room[0].Size - length}
	if a.room[0].Size < 2*a.BlockSize {
		a.room = a.room[1:]
	}
	if len(a.room) > 0 {
		next = a.room[0].Start
	}
	return at, next
}

func (l Log) content(segment []byte, i int) []byte {
	return segment[int64(i+1)*l.BlockSize:][:l.BlockSize]
}

// RollBack puts every saved block back, and leaves the sync to the caller. It can be repeated.
func (l Log) RollBack(partition device.ReadWriter) error {
	return l.eachBlock(partition, func(block, _ int64, content []byte) error {
		_, err := partition.WriteAt(content, block)
		return err
	})
}

// eachBlock stops at the first segment that is not whole: that one was never synced, so its blocks were never overwritten.
func (l Log) eachBlock(partition io.ReaderAt, visit func(block, savedAt int64, content []byte) error) error {
	for at := l.First; at != 0; {
		head, segment, err := l.readSegment(partition, at)
		if err != nil || segment == nil {
			return err
		}
		for i := range int(head.Count) {
			block := int64(binary.LittleEndian.Uint64(segment[headerBytes+i*offsetBytes:]))
			err := visit(block, at+int64(i+1)*l.BlockSize, l.content(segment, i))
			if err != nil {
				return err
			}
		}
		at = head.Next
	}
	return nil
}

// readSegment returns no bytes for a segment that is not whole.
func (l Log) readSegment(partition io.ReaderAt, at int64) (head header, segment []byte, err error) {
	err = binary.Read(io.NewSectionReader(partition, at, headerBytes), binary.LittleEndian, &head)
	if err != nil || head.Run != l.Run || int64(head.Count) > l.mostPerSegment() {
		return head, nil, err
	}
	segment, err = device.Read(partition, layout.Extent{Start: at, Size: int64(head.Count+1) * l.BlockSize})
	if err != nil || crc32.ChecksumIEEE(segment[4:]) != head.Checksum {
		return head, nil, err
	}
	return head, segment, nil
}
