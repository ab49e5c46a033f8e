// Package size reads and writes numbers of bytes.
package size

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// The binary units.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const prefixes = "KMGT"

var syntax = regexp.MustCompile(`^(\d+) ?(?:([KMGT])(?:I|IB)?|B)?$`)

// Parse reads a positive size such as 78G, 81788928K or 4096. Every unit is binary.
func Parse(text string) (int64, error) {
	match := syntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%.40q is not a size; write a whole number with K, M, G or T, such as 78G", text)
	}
	unit := int64(1)
	if match[2] != "" {
		unit = KiB << (10 * strings.Index(prefixes, match[2]))
	}
	const most = 1024 * TiB // Sums of sizes then cannot overflow.
	count, err := strconv.ParseInt(match[1], 10, 64)
	if err != nil || count == 0 || count > most/unit {
		return 0, fmt.Errorf("%.40q is out of range; give a size from 1 byte to 1024T", text)
	}
	return count * unit, nil
}

// Format writes a size for people, to two decimals at most.
func Format(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, prefix := range prefixes {
		if math.Abs(value) < 1024 {
			break
		}
		value, unit = value/1024, string(prefix)+"iB"
	}
	return strconv.FormatFloat(math.Round(value*100)/100, 'f', -1, 64) + " " + unit
}

// RoundUp returns the least multiple of unit that is not below n.
func RoundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
