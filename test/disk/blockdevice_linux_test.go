//go:build diskvm

package disk

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/ext"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/size"
)

const (
	mountP3     = "mount -t ext4 " + guestDisk + "p9 /persist"
	mountESP    = "mount -t vfat -o ro " + guestDisk + "p1 /mnt"
	mountConfig = "mount -t vfat " + guestDisk + "p4 /config"
)

func TestOnABlockDevice(t *testing.T) {
	s := buildSystem(t)
	t.Run("a mounted partition is refused, and the kernel is told of the new table", s.convertsOnceUnmounted)
	t.Run("a busy disk exits 64", s.convertsABusyDisk)
	t.Run("QEMU is killed in mid-shrink", s.recoversFromAKill)
	t.Run("EVE's sequence, with 4K sectors and free space after P3", s.followsEVEsSequence)
	t.Run("the halves run on a busy disk, after the remedy for an orphan file", s.runsTheHalvesOnABusyDisk)
}

func (s system) convertsOnceUnmounted(t *testing.T) {
	im := fragileDisk(t)
	g := s.boot(t, im)
	im.fails("in use by another run or by a virtual machine", "convert")

	g.exits(0, mountP3)
	assert.Contains(t, g.exits(0, g.command("check")), "shrink: ")
	assert.Contains(t, g.exits(1, g.command("convert", "--fix-errors")), guestDisk+"p9 is mounted")
	g.exits(0, "mount -o remount,ro /persist") // The superblock now looks clean, so only the kernel knows.
	im.unchangedBy(func() {
		assert.Contains(t, g.exits(1, g.command("convert")), guestDisk+"p9 is mounted")
		assert.Contains(t, g.exits(1, g.command("shrink", "--shrink-to", "32M")), guestDisk+"p9 is mounted")
	})
	g.exits(0, "umount /persist && "+mountESP)
	im.unchangedBy(func() {
		assert.Contains(t, g.exits(1, g.command("convert")), guestDisk+"p1 is mounted")
	})

	g.exits(0, "umount /mnt")
	g.exits(0, g.command("convert"))
	g.assertStep("none")
	g.assertKernelMaps(im.tables()[0].Partitions)
	g.assertReadsItsFiles()
	g.kill()
	require.NoError(t, im.checkConverted())
}

func (s system) convertsABusyDisk(t *testing.T) {
	im := fragileDisk(t)
	g := s.boot(t, im)
	g.exits(0, mountConfig+" -o ro")
	assert.Contains(t, g.exits(64, g.command("convert")), "reboot before")
	g.assertStep("reboot")
	g.assertKernelMaps(im.was.partitions)
	im.unchangedBy(func() { g.exits(64, g.command("convert")) })
	g.kill()
	require.NoError(t, im.checkConverted())

	g = s.boot(t, im)
	g.assertStep("none")
	g.assertKernelMaps(im.tables()[0].Partitions)
	g.assertReadsItsFiles()
}

func (s system) recoversFromAKill(t *testing.T) {
	im := fragileDisk(t)
	superblock := layout.Extent{Start: im.part("P3").Start + ext.SuperblockAt, Size: 1024}
	before := im.read(superblock)
	g := s.boot(t, im, "throttling.iops-write=10") // So that overwriting the filesystem takes seconds.
	g.start(g.command("convert"))
	overwriting := func() bool { return !bytes.Equal(before, im.read(superblock)) }
	require.Eventually(t, overwriting, 3*time.Minute, time.Millisecond)
	g.kill()
	require.Error(t, im.checkData(), "the kill left nothing to recover from")
	require.NoError(t, im.checkBoots())

	g = s.boot(t, im)
	g.assertStep("shrink")
	assert.Contains(t, g.exits(0, g.command("recover")), "Rolling back")
	require.NoError(t, im.checkData())
	g.exits(0, g.command("convert"))
	g.assertReadsItsFiles()
	g.kill()
	require.NoError(t, im.checkConverted())
}

func (s system) followsEVEsSequence(t *testing.T) {
	r := fragile()
	r.sector, r.data, r.tail = 4096, 64*mib, 500*mib
	r.want.Sizes.ESP, r.want.Sizes.ESPB = 264*mib, 264*mib
	im := r.make(t)
	target := im.part("P3").Size - im.check().SpaceToShrinkExt.NeededBytes
	g := s.boot(t, im)
	assert.Contains(t, g.exits(1, "storage-resizer backup --target 32M"), "nothing is mounted at /persist")
	g.exits(0, mountP3+" && "+mountConfig)
	g.exits(0, fmt.Sprint("storage-resizer backup --target ", target))
	g.assertStep("armed")
	g.kill() // P3 is left unclean, and the backup must be on the disk by now.

	g = s.boot(t, im)
	g.exits(0, mountConfig+" -o ro")
	require.Equal(t, fmt.Sprint(target), g.exits(0, "tee /flag </config/repartition-inprogress"))
	g.exits(0, "cd /config/backup-persist && sha256sum -c .sha256sums")
	g.exits(0, "umount /config")
	g.exits(0, g.command("recover"))
	g.exits(0, g.command("shrink", "--flag-file", "/flag", "--fix-errors"))
	g.exits(0, g.command("grow"))
	g.assertKernelMaps(im.tables()[0].Partitions)
	g.exits(0, mountP3+" && "+mountConfig+" && rm /persist/certs/ecdh.key.pem")
	assert.Contains(t, g.exits(0, "storage-resizer restore --cleanup"), "Restored certs/ecdh.key.pem")
	g.kill()

	g = s.boot(t, im)
	g.exits(0, mountP3+" && "+mountConfig)
	assert.Equal(t, []string{"device.cert.pem", "server"}, strings.Fields(g.exits(0, "ls -A /config | cat")))
	g.exits(0, "umount /persist /config")
	g.assertStep("none")
	g.kill()
	im.was.config = im.read(im.part("CONFIG").Extent) // Its free clusters have changed.
	require.NoError(t, im.checkConverted())
}

func (s system) runsTheHalvesOnABusyDisk(t *testing.T) {
	im := withOrphanFile(t, "128", 70, 50*size.KiB)
	g := s.boot(t, im)
	g.exits(0, mountP3)
	remedy := tune2fsRemedy.FindStringSubmatch(g.exits(0, g.command("check")))
	require.NotNil(t, remedy)
	g.exits(0, "umount /persist && "+remedy[1])

	g.exits(0, mountConfig+" -o ro")
	g.exits(64, g.command("shrink", "--shrink-to", "32M"))
	g.exits(0, mountP3+" -o ro") // By the kernel's old table, P3 still covers where the new partitions go.
	im.unchangedBy(func() {
		assert.Contains(t, g.exits(1, g.command("grow")), guestDisk+"p9 is mounted")
	})
	g.exits(0, "umount /persist")
	g.exits(64, g.command("grow"))
	g.exits(0, "umount /config")
	g.exits(0, g.command("recover"))
	g.assertStep("none")
	g.assertKernelMaps(im.tables()[0].Partitions)
	g.assertReadsItsFiles()
	g.kill()
	require.NoError(t, im.checkConverted())
}

func (g *guest) assertStep(step string) {
	g.t.Helper()
	assert.Regexp(g.t, "^"+step+": ", g.exits(0, g.command("status")))
}

func (g *guest) assertKernelMaps(partitions []layout.Partition) {
	g.t.Helper()
	var want []string
	for _, p := range partitions {
		want = append(want, fmt.Sprint(p.Number, p.Start/512, p.Size/512))
	}
	mapped := g.exits(0, "for p in /sys/block/*/*/partition; do echo $(cat $p ${p%/*}/start ${p%/*}/size); done")
	assert.ElementsMatch(g.t, want, strings.Split(mapped, "\n"))
}

// assertReadsItsFiles has Linux's own drivers read the ESP and P3.
func (g *guest) assertReadsItsFiles() {
	g.t.Helper()
	g.exits(0, mountESP+" && "+mountP3+" -o ro")
	for dir, want := range map[string]digests{"/mnt": g.im.was.esp, "/persist": g.im.was.data} {
		listing := g.exits(0, "cd "+dir+" && find . -type f -exec sha256sum {} +") + "\n"
		for name, digest := range want {
			if digest != folderDigest {
				require.Contains(g.t, listing, fmt.Sprintf("%x  ./%s\n", digest, name))
			}
		}
	}
	g.exits(0, "umount /mnt /persist")
}
