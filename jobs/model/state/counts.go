package state

import (
	"maps"
	"time"
)

// Counts are the figures behind the metrics.
type Counts struct {
	// Away counts VMs by reason, as of the last plan.
	Away map[string]int `json:"away,omitempty"`
	// AwayIn counts them by namespace.
	AwayIn map[string]int            `json:"awayIn,omitempty"`
	Moves  map[Method]map[Result]int `json:"moves,omitempty"`
	Due    Due                       `json:"due,omitzero"`
	// ToHome is a histogram of the time from a node's return to a VM's arrival.
	ToHome Histogram `json:"toHome,omitzero"`
}

// Due counts the VMs that will be home soon with nobody acting.
type Due struct {
	Count int `json:"count"`
	// Until is when the count expires, so that a dead boot-watch holds no patching.
	Until time.Time `json:"until"`
}

// At returns the count at a time.
func (d Due) At(now time.Time) int {
	if now.After(d.Until) {
		return 0
	}
	return d.Count
}

// Histogram is a Prometheus histogram of seconds. Buckets are cumulative, by upper bound.
type Histogram struct {
	Buckets map[int]uint64 `json:"buckets,omitempty"`
	Count   uint64         `json:"count"`
	Sum     float64        `json:"sum"`
}

// toHomeBounds are the histogram's upper bounds, in seconds.
var toHomeBounds = []int{30, 60, 120, 300, 600, 1800, 3600, 6 * 3600, 24 * 3600}

func (c *Counts) countMove(method Method, result Result) {
	if c.Moves == nil {
		c.Moves = map[Method]map[Result]int{}
	}
	if c.Moves[method] == nil {
		c.Moves[method] = map[Result]int{}
	}
	c.Moves[method][result]++
}

func (h *Histogram) observe(d time.Duration) {
	if h.Buckets == nil {
		h.Buckets = map[int]uint64{}
	}
	seconds := max(0, d.Seconds())
	h.Count++
	h.Sum += seconds
	for _, bound := range toHomeBounds {
		count := h.Buckets[bound]
		if seconds <= float64(bound) {
			count++
		}
		h.Buckets[bound] = count
	}
}

func (c Counts) clone() Counts {
	c.Moves, c.ToHome.Buckets = maps.Clone(c.Moves), maps.Clone(c.ToHome.Buckets)
	for method, results := range c.Moves {
		c.Moves[method] = maps.Clone(results)
	}
	return c
}
