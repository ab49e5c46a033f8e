package disk

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/journal"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

// killedInEachStep returns disks whose conversion was cut off, by the step that `status` gives.
func killedInEachStep(t *testing.T) map[string]*image {
	t.Helper()
	r := fragile()
	r.written, r.deleted = 40, 20
	shrink := r.make(t)
	run, cut := shrink.conversion(), shrink.copyFor(t)
	shrink.replay(run[:(run.positionsOf(device.UndoLog)[0]+run.positionsOf(device.Shrunk)[0])/2])
	require.Error(t, shrink.checkData())
	cut.replay(run[:run.positionsOf(device.Commit)[0]])
	return map[string]*image{"shrink": shrink, "cut": cut}
}

// setJournalFormat rewrites the journal. Format 1 is what release 2 wrote: the same first 74 bytes, and then zeros.
func (im *image) setJournalFormat(format uint32) {
	place := journal.InFilesystem(im.part("P3")).Extent()
	sector := im.read(place)
	binary.LittleEndian.PutUint32(sector[16:], format)
	if format == 1 {
		clear(sector[74:])
	}
	binary.LittleEndian.PutUint32(sector[508:], crc32.ChecksumIEEE(sector[:508]))
	im.write(place.Start, sector)
}

// makeAnotherExt keeps the journal, and gives the new filesystem the old one's times, as a device with no clock may.
func (im *image) makeAnotherExt() {
	data := im.part("P3")
	place := journal.InFilesystem(data).Extent()
	sector := im.read(place)
	checkedAt := binary.LittleEndian.Uint32(im.read(layout.Extent{Start: data.Start + 1024 + 0x40, Size: 4}))
	cmd := exec.Command("mke2fs", "-q", "-F", "-t", "ext4", "-E", fmt.Sprint("nodiscard,offset=", data.Start), im.path, "16M")
	cmd.Env = append(cmd.Environ(), fmt.Sprint("E2FSPROGS_FAKE_TIME=", checkedAt))
	succeeds(im.tb, runCommand(im.tb, cmd))
	im.write(place.Start, sector)
}

func TestJournals(t *testing.T) {
	t.Parallel()
	for step, base := range killedInEachStep(t) {
		for _, format := range []uint32{1, 2} {
			for name, test := range map[string]func(*testing.T, *image, string){
				"is finished": journalIsFinished, "is for one filesystem": journalIsForOneFilesystem,
			} {
				t.Run(fmt.Sprintf("%s in format %d %s", step, format, name), func(t *testing.T) {
					t.Parallel()
					im := base.copyFor(t)
					if format == 1 {
						im.setJournalFormat(format)
					}
					test(t, im, step)
				})
			}
		}
	}
}

func journalIsFinished(t *testing.T, im *image, step string) {
	t.Helper()
	im.assertStep(step)
	want := im.part("P3")
	if step == "shrink" {
		im.fails("run plain `recover`", "recover", "--discard")
	} else {
		im.debugfs("ssv mnt_count 1") // A shrunk filesystem is sound, so that does no harm.
		want.Size = 32 * mib
	}
	succeeds(t, im.run("recover"))
	assert.Equal(t, want, *im.tables()[0].Labelled("P3"))
	require.NoError(t, im.checkData())
}

func journalIsForOneFilesystem(t *testing.T, base *image, _ string) {
	t.Helper()
	start := base.part("P3").Start
	for name, replace := range map[string]func(*image){
		"ZFS":           func(im *image) { im.write(start+130*size.KiB, []byte{0x0c, 0xb1, 0xba, 0, 0, 0, 0, 0}) },
		"unknown bytes": func(im *image) { im.write(start+1024, noise(1, mib)) },
		"another ext":   (*image).makeAnotherExt,
	} {
		t.Run(name, func(t *testing.T) {
			im := base.copyFor(t)
			replace(im)
			for _, command := range [][]string{{"recover"}, {"recover", "--force"}, {"convert"}, {"shrink", "--shrink-to", "32M"}, {"grow"}, {"status"}, {"check"}} {
				im.fails("the journal was written for", command[0], command[1:]...)
			}
			im.discardsOnlyTheJournal()
		})
	}
	t.Run("unknown bytes behind the old superblock", func(t *testing.T) {
		im := base.copyFor(t)
		im.write(start+4096, noise(1, 8*mib))
		im.fails("holds something else", "recover")
		im.discardsOnlyTheJournal()
	})
}

func (im *image) discardsOnlyTheJournal() {
	im.tb.Helper()
	head := im.part("P3").Extent
	head.Size = mib
	want := im.read(head)
	clear(want[512:1024])
	succeeds(im.tb, im.run("recover", "--discard"))
	assert.True(im.tb, assert.ObjectsAreEqual(want, im.read(head)), "P3 has changed")
	assert.Equal(im.tb, im.was.partitions, im.tables()[0].Partitions)
	im.assertStep("none")
}
