package state

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	json "github.com/go-json-experiment/json/v1"

	"vmfailback.io/failback/jobs/model/limits"
)

// MaxBytes leaves a margin under the 1 MiB that a ConfigMap may hold.
const MaxBytes = 950 << 10

// Pack returns a value as compressed JSON.
func Pack[T any](value T) ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(writer).Encode(value), writer.Close())
	return packed.Bytes(), err
}

// Unpack is the reverse of Pack.
func Unpack[T any](packed []byte, into *T) error {
	const maxUnpacked = 32 << 20
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxUnpacked))
	if err != nil {
		return err
	}
	if err := limits.CheckLists(text, limits.MostStoredEntries); err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
