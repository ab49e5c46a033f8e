package layout

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/size"
)

const mib, gib = size.MiB, size.GiB

var eve = Policy{Sizes: DefaultSizes, MaxFullPercent: 90}

// oldDisk has a hybrid MBR, and P3 after the small partitions.
func oldDisk(data, tail int64) Table {
	t, start := Table{SectorSize: 512, Slots: 128}, mib
	for _, next := range []struct {
		Partition
		size int64
	}{{standard[ESP], 36 * mib}, {standard[IMGA], 300 * mib}, {standard[IMGB], 300 * mib}, {Partition{Number: 9, Label: PersistLabel}, data}} {
		next.Extent = Extent{start, next.size}
		t, start = t.With(next.Partition), next.End()
	}
	t.Usable, t.MBR[0] = Extent{34 * 512, start + tail - 34*512}, MBREntry{mbrFAT32, t.Find(ESP).Extent}
	return t
}

func holding(used, total int64) Persist {
	return Persist{Label: PersistLabel, Format: Ext, Size: total, Used: used}
}

func TestTheClassesChangeExactlyAtEVEsLimits(t *testing.T) {
	const small, large = 50_000 * mib, 100 * gib
	marginOfSmall := 2177*mib + small*1639/100_000
	for name, c := range map[string]struct {
		table   Table
		persist Persist
		want    Class
	}{
		"just enough is free":    {oldDisk(gib, 24*gib), holding(0, gib), Grow},
		"a sector too little":    {oldDisk(gib, 24*gib-512), holding(0, gib), Insufficient},
		"P3 gives the sector":    {oldDisk(3*gib, 24*gib-512), holding(0, 3*gib), Shrink},
		"the free space counts":  {oldDisk(large, 23*gib), holding(99*gib*9/10, large), Shrink},
		"but only once":          {oldDisk(large, 23*gib), holding(99*gib*9/10+1, large), Insufficient},
		"the margin just holds":  {oldDisk(small, 0), holding(small-24*gib-marginOfSmall, small), Shrink},
		"the margin is missed":   {oldDisk(small, 0), holding(small-24*gib-marginOfSmall+1, small), Insufficient},
		"it ends 90% full":       {oldDisk(large, 0), holding(76*gib*9/10, large), Shrink},
		"it ends a little above": {oldDisk(large, 0), holding(76*gib*9/10+1, large), Insufficient},
		"ZFS beside free space":  {oldDisk(gib, 24*gib), Persist{Label: PersistLabel, Format: ZFS}, Grow},
		"beyond the MBR's reach": {oldDisk(3*size.TiB, 0), holding(0, 3*size.TiB), Insufficient},
	} {
		plan := Decide(c.table, c.persist, eve)
		assert.Equal(t, c.want, plan.Class, "%s: %s", name, plan.Reason)
	}
}

func TestOnlyAnImageOnTrialStopsIt(t *testing.T) {
	for bits, want := range map[uint64]Class{0x102: Grow, 0: Grow, 0x13: Insufficient, 0x3: Insufficient} {
		table := oldDisk(gib, 24*gib)
		table.Partitions[2].Attributes = bits << 48
		assert.Equal(t, want, Decide(table, Persist{}, eve).Class, "%#x", bits)
	}
}

func TestEveryPlanIsSoundAndFinal(t *testing.T) {
	random, classes := rand.New(rand.NewPCG(1, 2)), map[Class]int{}
	for range 2000 {
		data, tail := gib+random.Int64N(100*gib/512)*512, []int64{0, 24 * gib, random.Int64N(40*gib/512) * 512}[random.IntN(3)]
		before, persist := oldDisk(data, tail), holding(random.Int64N(data/2), data)
		plan := Decide(before, persist, eve)
		classes[plan.Class]++
		if plan.Class == Insufficient {
			require.Equal(t, before, plan.After)
			continue
		}
		require.NoError(t, plan.After.Validate())
		require.Equal(t, plan.After.Find(ESP).Extent, plan.After.MBR[0].Extent)
		require.Equal(t, Proceed, Decide(plan.After, persist, eve).Class)
		if plan.Class == Shrink {
			require.Less(t, plan.After.Tail().Size, mib, "P3 gives up no more than it must")
			require.Equal(t, data-plan.Figures.Needed, plan.Figures.Target)
		}
		for _, build := range plan.Builds {
			require.GreaterOrEqual(t, build.To.Start, plan.After.Labelled(PersistLabel).End(), "nothing that is in use is built on")
			if plan.Class == Shrink || tail >= 24*gib+mib {
				require.Zero(t, build.To.Start%mib)
			}
		}
	}
	assert.Len(t, classes, 3)
}
