package undo

import (
	"errors"
	"io"
)

// Preview is a partition as a rollback would leave it.
type Preview struct {
	partition io.ReaderAt
	blockSize int64
	// savedAt says where in the log each block's old content is.
	savedAt map[int64]int64
}

// Preview writes nothing. A log that reaches beyond the partition ends there.
func (l Log) Preview(partition io.ReaderAt) (Preview, error) {
	p := Preview{partition, l.BlockSize, map[int64]int64{}}
	err := l.eachBlock(partition, func(block, savedAt int64, _ []byte) error {
		p.savedAt[block] = savedAt
		return nil
	})
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return p, nil
	}
	return p, err
}

// Restores says whether the log has the old content of a byte.
func (p Preview) Restores(offset int64) bool {
	if len(p.savedAt) == 0 {
		return false
	}
	_, saved := p.savedAt[offset-offset%p.blockSize]
	return saved
}

// ReadAt implements io.ReaderAt.
func (p Preview) ReadAt(data []byte, offset int64) (int, error) {
	n, err := p.partition.ReadAt(data, offset)
	if len(p.savedAt) == 0 {
		return n, err
	}
	end := offset + int64(n)
	for block := offset - offset%p.blockSize; block < end; block += p.blockSize {
		savedAt, saved := p.savedAt[block]
		if !saved {
			continue
		}
		from, to := max(block, offset), min(block+p.blockSize, end)
		_, logErr := p.partition.ReadAt(data[from-offset:to-offset], savedAt+from-block)
		if logErr != nil {
			return 0, logErr
		}
	}
	return n, err
}
