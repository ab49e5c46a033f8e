package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// series holds the repeats of one measurement.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s series) in(unit string) string {
	digits := 2
	switch {
	case s.median() >= 100:
		digits = 0
	case s.median() >= 10:
		digits = 1
	}
	if len(s) == 1 {
		return fmt.Sprintf("%.*f %s", digits, s[0], unit)
	}
	return fmt.Sprintf("%.[1]*[2]f %[3]s (%.[1]*[4]f–%.[1]*[5]f)", digits, s.median(), unit, slices.Min(s), slices.Max(s))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// table prints as Markdown.
type table [][]string

// add also prints the line at once, since the next row may take long.
func (t *table) add(what, ours, peer string) {
	fmt.Fprintln(os.Stderr, "bench:", what+":", ours, peer)
	*t = append(*t, []string{what, ours, peer})
}

// compare adds a line with the ratio of the medians.
func (t *table) compare(what, unit string, ours series, peerName string, peer series) {
	t.add(what, fmt.Sprintf("%s, %.2f×", ours.in(unit), ours.median()/peer.median()), peerName+": "+peer.in(unit))
}

func (t table) String() string {
	text := "| Measurement | failback | Peer |\n|---|---|---|\n"
	for _, cells := range t {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text
}
