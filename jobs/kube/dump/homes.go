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
	if err == nil {
		err = checkSources(status.Homes)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w%s", describeFile(path), err, remedy)
	}
	return status.Homes, nil
}

// checkSources keeps a misspelt "affinity" from being restored as a remembered home.
func checkSources(homes []snapshot.Placement) error {
	for i, row := range homes {
		if row.Source != "" && row.Source != snapshot.FromAffinity && row.Source != snapshot.FromMemory {
			return fmt.Errorf("home %d has the source %.40q, which must be %s or %s", i+1, row.Source, snapshot.FromAffinity, snapshot.FromMemory)
		}
	}
	return nil
}
