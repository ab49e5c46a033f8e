package dump

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// ReadHomes reads what `failback status --homes -o json` printed. The path "-" is standard input.
func ReadHomes(path string, stdin io.Reader) ([]snapshot.Placement, error) {
	const mostBytes, remedy = 32 << 20, "; give it the whole output of `failback status --homes -o json`"
	const mostHomes = 200_000
	in := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), mostBytes+1))
	if len(text) > mostBytes {
		err = errors.New("it has over 32 MiB")
	}
	var status struct {
		Homes []snapshot.Placement `json:"homes"`
	}
	if err == nil {
		err = limits.CheckLists(text, mostHomes)
	}
	if err == nil {
		err = limits.Unmarshal(text, &status)
	}
	if err == nil && len(status.Homes) == 0 {
		err = errors.New("it lists no homes")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w%s", describeFile(path), err, remedy)
	}
	return status.Homes, nil
}
