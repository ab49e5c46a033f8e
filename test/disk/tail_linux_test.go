package disk

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/size"
)

// nearlyEnough lacks a MiB after P3, and a file fills the last MiB of P3, so the undo log must go after it.
func nearlyEnough() recipe {
	r := fragile()
	r.data, r.filesystem, r.tail = 15*mib, 15*mib, 69*mib
	r.mke2fs = []string{"-t", "ext4", "-b", "4096", "-O", "^has_journal,^resize_inode", "-N", "64"}
	r.written, r.deleted, r.fileSize = 26, 12, 512*size.KiB
	r.filler = 3 * mib
	return r
}

func TestTheFreeSpaceAfterP3Counts(t *testing.T) {
	t.Parallel()
	t.Run("at EVE's sizes, by EVE's sums", func(t *testing.T) {
		t.Parallel()
		r := oldEVE(8*gib, 23*gib)
		r.image = 8 * mib
		im := r.make(t)
		found := im.check()
		require.Equal(t, "shrink", found.Decision, found.DecisionReason)
		require.Equal(t, gib, found.SpaceToShrinkExt.NeededBytes)
		h := newHost(t)
		succeeds(t, h.run("backup", "--target", fmt.Sprint((r.data-found.SpaceToShrinkExt.NeededBytes)/1024, "K")))
		succeeds(t, im.run("shrink", "--flag-file", h.flag()))
		succeeds(t, im.run("grow"))
		require.NoError(t, im.checkConverted())
		assert.Equal(t, found.PartitionsAfter, im.check().Partitions)
	})
	t.Run("and takes the undo log", func(t *testing.T) {
		t.Parallel()
		im := nearlyEnough().make(t)
		noTail := im.copyFor(t)
		noTail.tool("sgdisk", "-n", "10:0:0", noTail.path)
		noTail.fails("too little free space for the undo log", "shrink", "--shrink-to", "14M")

		run := im.conversion()
		im.replay(run[:run.positionsOf(device.Shrunk)[0]-3])
		require.Error(t, im.checkData())
		succeeds(t, im.run("recover"))
		require.NoError(t, im.checkData())
		im.converts("shrink")
	})
}
