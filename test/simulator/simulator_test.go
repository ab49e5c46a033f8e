package simulator

import (
	"flag"
	"os"
	goruntime "runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"vmfailback.io/failback/jobs/model/homes"
)

var (
	seeds = flag.Uint64("seeds", 300, "How many seeds to simulate")
	seed  = flag.Int64("seed", -1, "Simulate only this seed, and print every step")
)

func TestThePromisesHold(t *testing.T) {
	if *seed >= 0 {
		_, err := Run(uint64(*seed), os.Stdout)
		require.NoError(t, err)
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(2000)) // The live heap is tiny, so the collector would never rest.
	var mu sync.Mutex
	total := Tally{}
	var group errgroup.Group
	group.SetLimit(goruntime.GOMAXPROCS(0))
	for n := uint64(0); n < *seeds && !t.Failed(); n++ {
		group.Go(func() error {
			tally, err := Run(n, nil)
			assert.NoError(t, err, "replay it with: go test ./test/simulator -run Promises -v -seed %d", n)
			mu.Lock()
			defer mu.Unlock()
			for name, count := range tally {
				total[name] += count
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.False(t, t.Failed())
	t.Log(total)

	// Promises are easy to keep in a simulation where nothing happens.
	for _, f := range faults {
		assert.Positive(t, total[f.name], f.name)
	}
	for _, name := range []string{
		"migrate", "restart", "room", "evacuation", "cancel", "crash", "lost reply", "stale reply", "conflict", "429", "restart by request", "long migration",
		"steered restart", "left drained", "left down", "left rebooted", "left tainted", "left moved", "left restarted", "home changed by hand",
		"reason BetterHomeExpected", "reason MigrationStuck",
		"MovedHome", "MoveFailed", "ReturnServed", "reason RestartsHalted", "reason JobFailing", "reason Busy", "reason NoRoomAtHome",
	} {
		assert.Positive(t, total[name], name)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for n := range uint64(5) {
		var first, second strings.Builder
		_, err := Run(n, &first)
		require.NoError(t, err)
		_, err = Run(n, &second)
		require.NoError(t, err)
		assert.Equal(t, first.String(), second.String())
	}
}

func TestHomesLastForMonths(t *testing.T) {
	total := Tally{}
	for n := range *seeds {
		tally, err := RunMonths(n)
		require.NoError(t, err, "seed %d", n)
		for name, count := range tally {
			total[name] += count
		}
	}
	for _, rule := range []homes.Rule{homes.FirstStart, homes.Migrated, homes.ByCommand, homes.Replaced, homes.LongGone, homes.OutOfScope, homes.TurnedOn, homes.ByAffinity} {
		assert.Positive(t, total[string(rule)], rule)
	}
}
