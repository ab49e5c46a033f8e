package disk

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk"
	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/kernel"
	"vmfailback.io/failback/jobs/disk/size"
)

// checked is what EVE reads of `check --json`, and the layout that is promised.
type checked struct {
	Decision, DecisionReason    string
	Partitions, PartitionsAfter []struct {
		Name                string
		SizeBytes, FirstLBA int64
	}
	SpaceToShrinkExt struct{ NeededBytes int64 }
	Warnings         []string
}

func (im *image) check(more ...string) (c checked) {
	im.tb.Helper()
	im.unchangedBy(func() {
		require.NoError(im.tb, json.Unmarshal([]byte(succeeds(im.tb, im.run("check", append(more, "--json")...))), &c))
	})
	return c
}

// converts checks that a conversion gives what `check` has promised, and that a second changes nothing.
func (im *image) converts(class string) {
	im.tb.Helper()
	before := im.check()
	require.Equal(im.tb, class, before.Decision, before.DecisionReason)
	im.unchangedBy(func() { succeeds(im.tb, im.run("convert", "--dry-run")) })
	succeeds(im.tb, im.run("convert"))
	require.NoError(im.tb, im.checkConverted())
	after := im.check()
	assert.Equal(im.tb, "proceed", after.Decision)
	assert.Equal(im.tb, before.PartitionsAfter, after.Partitions)
	im.unchangedBy(func() { succeeds(im.tb, im.run("convert")) })
}

// declines checks that `check` finds an obstacle, and that `convert` stops at it before its first write.
func (im *image) declines(why string) {
	im.tb.Helper()
	found := im.check()
	assert.Equal(im.tb, "insufficient", found.Decision)
	assert.Contains(im.tb, found.DecisionReason, why)
	im.fails(why, "convert")
}

func (im *image) fails(why, command string, more ...string) {
	im.tb.Helper()
	im.unchangedBy(func() {
		r := im.run(command, more...)
		assert.Equal(im.tb, 1, r.code)
		assert.Contains(im.tb, r.errOut, why)
	})
}

func TestTheFourClassesAtEVEsRealSizes(t *testing.T) {
	t.Parallel()
	t.Run("shrink", func(t *testing.T) {
		t.Parallel()
		im := oldEVE(60*gib, 0).make(t)
		assert.Equal(t, 24*gib, im.check().SpaceToShrinkExt.NeededBytes)
		manual, err := os.ReadFile("../../docs/boot-disk.md")
		require.NoError(t, err)
		figure := regexp.MustCompile(`holds \S+ GiB`) // It depends on the version of mke2fs.
		assert.Contains(t, string(manual), figure.ReplaceAllString(succeeds(t, im.run("check")), "holds 1.25 GiB")+"```")
		assert.Equal(t, "insufficient", im.check("--max-full", "1").Decision)
		assert.Equal(t, "insufficient", im.check("--need", "58G").Decision)
		assert.Equal(t, "insufficient", im.check("--persist-type", "zfs").Decision)
		assert.Equal(t, "insufficient", im.check("--persist-disk", "elsewhere.img").Decision)
		assert.Equal(t, "shrink", im.check("--persist-disk", im.path).Decision)
		im.converts("shrink")
	})
	t.Run("grow, with 4K sectors", func(t *testing.T) {
		t.Parallel()
		r := oldEVE(gib, 24*gib)
		r.sector, r.image = 4096, 8*mib
		r.make(t).converts("grow")
	})
	t.Run("grow", func(t *testing.T) {
		t.Parallel()
		assert.Equal(t, "grow", oldEVE(gib, 24*gib).unrecorded(t).check().Decision)
	})
	t.Run("proceed", func(t *testing.T) {
		t.Parallel()
		r := oldEVE(gib, 0)
		r.esp, r.spare, r.image, r.randomGUIDs = 2*gib, 2*gib, 10*gib, true
		assert.Equal(t, "proceed", r.unrecorded(t).check().Decision)
	})
	t.Run("insufficient", func(t *testing.T) {
		t.Parallel()
		oldEVE(26*gib, 0).unrecorded(t).declines("P3 is too small to give up 24 GiB")
	})
}

func TestOtherDisksConvert(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit  func(*recipe)
		class string
	}{
		"ext3 with blocks of 1K": {func(r *recipe) { r.mke2fs = []string{"-t", "ext3", "-b", "1024"} }, "shrink"},
		"numbers from 11":        {func(r *recipe) { r.numberOffset, r.randomGUIDs = 10, true }, "shrink"},
		"4K sectors": {func(r *recipe) {
			r.sector, r.data, r.want.Sizes.ESP, r.want.Sizes.ESPB = 4096, 564*mib, 264*mib, 264*mib
		}, "shrink"},
		"no P3":                 {func(r *recipe) { r.data, r.filesystem, r.tail = 0, 0, 70*mib }, "grow"},
		"only ESP-B is missing": {func(r *recipe) { r.esp, r.image, r.tail = 34*mib, 2*mib, 33*mib }, "grow"},
		"a FAT16 ESP":           {func(r *recipe) { r.esp, r.tail = 8*mib, 70*mib }, "grow"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := fragile()
			r.written, r.deleted = 40, 20
			c.edit(&r)
			r.make(t).converts(c.class)
		})
	}
}

func TestObstaclesAreFoundBeforeTheFirstWrite(t *testing.T) {
	t.Parallel()
	base := fragileDisk(t)
	data, esp := base.part("P3"), base.part("EFI System")
	for why, spoil := range map[string]func(*image){
		"P3 is ZFS":               func(im *image) { im.write(data.Start+130*size.KiB, []byte{0x0c, 0xb1, 0xba, 0, 0, 0, 0, 0}) },
		"holds no ext filesystem": func(im *image) { im.write(data.Start+1024, make([]byte, 1024)) },
		"A/B update is under way": func(im *image) { im.tool("sgdisk", "-A", "3:=:0013000000000000", im.path) },
		"CONFIG has no room":      func(im *image) { im.addToFAT(im.part("CONFIG").Extent, tree{"big": noise(1, 980*size.KiB)}) },
		"P3 has errors":           func(im *image) { im.debugfs("clri certs/ecdh.key.pem") },
		"P3 is too full":          func(im *image) { im.want.Margin = 25 * mib },
		"resize2fs needs": func(im *image) {
			im.want.Sizes.IMGA, im.want.Margin = 18*mib, 1
			im.debugfs("ssv free_blocks_count 16000")
		},
		"stable_inodes":           func(im *image) { im.debugfs("feature stable_inodes") },
		"may hold 12 MiB":         func(im *image) { im.want.Margin = 20 * mib; im.debugfs("ssv free_blocks_count 16000") },
		"the journal goes there":  func(im *image) { im.write(data.Start+600, []byte("boot")) },
		"ESP cannot be copied":    func(im *image) { im.write(esp.Start+512+3, []byte{2, 0}) },
		"has the number":          func(im *image) { im.tool("sgdisk", "-r", "4:7", im.path) },
		"hybrid MBR has an entry": func(im *image) { im.tool("sgdisk", "-h", "1:2:EE", im.path) },
	} {
		t.Run(why, func(t *testing.T) {
			im := base.copyFor(t)
			spoil(im)
			im.declines(why)
			if strings.HasPrefix(why, "A/B") {
				im.fails(why, "shrink", "--shrink-to", "32M")
			}
		})
	}
	t.Run("a missing tool", func(t *testing.T) {
		base.unchangedBy(func() {
			for _, command := range []string{"check", "convert"} {
				cmd := exec.Command(resizer, base.command(command)...)
				cmd.Env = []string{"PATH=" + t.TempDir()}
				r := runCommand(t, cmd)
				assert.Regexp(t, "insufficient: e2fsck, resize2fs, dumpe2fs, debugfs cannot be found", r.out+r.errOut)
			}
		})
	})
}

func TestDamagedTables(t *testing.T) {
	t.Parallel()
	r := fragile()
	r.written, r.deleted = 10, 0
	base := r.make(t)
	primary, backup := int64(512), base.was.length-512
	for why, spoil := range map[string]func(*image){
		"it has no GPT":          func(im *image) { im.write(primary+30, []byte{9}); im.write(backup+30, []byte{9}) },
		"both copies of the GPT": func(im *image) { im.write(primary+600, []byte{9}); im.write(backup-600, []byte{9}) },
		"outside the usable":     func(im *image) { require.NoError(t, os.Truncate(im.path, im.was.length-mib)) },
		"unusual place":          func(im *image) { im.tool("sgdisk", "-j", "1024", im.path) },
		"overlaps": func(im *image) {
			parts := im.partitions()
			parts[1].Size += mib
			im.partitionByLibrary(parts, im.was.length)
		},
	} {
		im := base.copyFor(t)
		spoil(im)
		im.fails(why, "check")
		im.fails(why, "convert")
	}
	for warning, at := range map[string]int64{"the primary GPT is damaged": primary + 30, "the backup GPT is damaged": backup + 30, "the hybrid MBR": 455} {
		im := base.copyFor(t)
		im.write(at, []byte{9})
		assert.Contains(t, strings.Join(im.check().Warnings, ""), warning)
		im.converts("shrink")
	}

	enlarged := base.copyFor(t)
	enlarged.was.length += 70 * mib
	require.NoError(t, os.Truncate(enlarged.path, enlarged.was.length))
	enlarged.converts("grow")
}

func TestRepairsAreMadeOnlyOnRequest(t *testing.T) {
	t.Parallel()
	base := fragileDisk(t)

	damaged := base.copyFor(t)
	damaged.debugfs("sif certs/ecdh.key.pem links_count 2")
	damaged.fails("give --fix-errors", "shrink", "--shrink-to", "32M")
	succeeds(t, damaged.run("convert", "--fix-errors"))
	require.NoError(t, damaged.checkConverted())

	// A transaction waits in the filesystem's own journal, as after a crash.
	unclean := base.copyFor(t)
	unclean.debugfs("jo\njw -b 16000 /dev/zero\njc\n")
	assert.Equal(t, "shrink", unclean.check().Decision, "EVE checks while it is mounted")
	unclean.fails("P3 is mounted, or was not cleanly unmounted", "convert")
	unclean.fixErrors = true
	run := unclean.conversion()
	assert.NotEmpty(t, run.positionsOf(device.Repair), "e2fsck's syncs reach the disk")
}

func TestAMountedPartitionIsDeclined(t *testing.T) {
	t.Parallel()
	im := fragileDisk(t)
	sys := fstest.MapFS{}
	for _, p := range im.partitions() {
		sys[fmt.Sprintf("dev/block/8:0/sda%d/start", p.Number)] = &fstest.MapFile{Data: fmt.Appendln(nil, p.Start/512)}
		sys[fmt.Sprintf("dev/block/8:0/sda%d/size", p.Number)] = &fstest.MapFile{Data: fmt.Appendln(nil, p.Size/512)}
	}
	mounting := func(mounted string) *kernel.Disk {
		return &kernel.Disk{Sys: sys, Number: "8:0", Reread: func() error { return syscall.EBUSY }, OpenExclusive: func(name string) (io.Closer, error) {
			if name == mounted {
				return nil, syscall.EBUSY
			}
			return io.NopCloser(nil), nil
		}}
	}
	for _, name := range []string{"sda1", "sda9"} {
		run, err := im.through(&recorder{}, mounting(name), (*disk.Disk).Convert)
		assert.ErrorContains(t, err, "/dev/"+name+" is mounted")
		assert.Zero(t, run.writes())
	}

	_, err := im.through(&recorder{}, mounting("sda2"), func(d *disk.Disk) error {
		require.NoError(t, d.Convert(), "the running image is always mounted")
		step, err := d.Status(false)
		assert.Equal(t, disk.StepReboot, step, err)
		return d.Adopt()
	})
	assert.ErrorIs(t, err, kernel.ErrRebootNeeded)
}

func TestAnImageThatIsInUseIsDeclined(t *testing.T) {
	t.Parallel()
	im := fragileDisk(t)
	other, err := device.Open(im.path, true)
	require.NoError(t, err)
	im.fails("in use by another run", "convert")
	release(t, other)

	info, err := os.Stat(im.path)
	require.NoError(t, err)
	attached := &kernel.Disk{Image: info, Sys: fstest.MapFS{"block/loop3/loop/backing_file": {Data: []byte(im.path + "\n")}}}
	run, err := im.through(&recorder{}, attached, (*disk.Disk).Convert)
	assert.ErrorContains(t, err, "attached to /dev/loop3")
	assert.Zero(t, run.writes())
}

func TestNothingIsSwitchedThatDoesNotVerify(t *testing.T) {
	t.Parallel()
	r := fragile()
	r.data, r.filesystem, r.tail = 0, 0, 70*mib
	base := r.make(t)
	tail := base.part("CONFIG").End()
	for why, meddle := range map[string]func(*image){
		"the new IMGA differs": func(im *image) { im.write(tail+66*mib+1000, []byte("rot")) },
		"the new ESP differs":  func(im *image) { im.write(tail+700*size.KiB, []byte("rot")) },
		"changed the partition table": func(im *image) {
			parts := im.partitions()
			parts[2].Attributes = 0x13 << 48
			im.partitionByLibrary(parts, im.was.length)
		},
	} {
		im := base.copyFor(t)
		run, err := im.through(&recorder{meddle: func(barrier device.Barrier) error {
			if barrier == device.NewPartitions {
				meddle(im)
			}
			return nil
		}}, nil, (*disk.Disk).Convert)
		assert.ErrorContains(t, err, why)
		assert.Empty(t, run.positionsOf(device.FirstGPT))
	}
}
