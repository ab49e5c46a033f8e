package disk

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/journal"
)

// interrupted returns a disk whose shrink was cut off among its overwrites.
func interrupted(t *testing.T) *image {
	t.Helper()
	im := fragileDisk(t)
	run := im.conversion()
	im.replay(run[:(run.positionsOf(device.UndoLog)[0]+run.positionsOf(device.Shrunk)[0])/2])
	require.Error(t, im.checkData())
	return im
}

func (im *image) assertStep(want string, more ...string) {
	im.tb.Helper()
	var status struct {
		Converting bool
		Step       string
	}
	im.unchangedBy(func() {
		require.NoError(im.tb, json.Unmarshal([]byte(succeeds(im.tb, im.run("status", append(more, "--json")...))), &status))
	})
	assert.Equal(im.tb, want, status.Step)
	assert.Equal(im.tb, want != "none", status.Converting)
}

func TestRecover(t *testing.T) {
	t.Parallel()
	base := interrupted(t)
	place := journal.InFilesystem(base.part("P3"))

	im := base.copyFor(t)
	im.assertStep("shrink")
	assert.Contains(t, im.check().DecisionReason, "a shrink was interrupted")
	succeeds(t, im.run("recover"))
	im.assertStep("none")
	require.NoError(t, im.checkData())
	assert.Equal(t, im.was.partitions, im.tables()[0].Partitions)
	im.unchangedBy(func() { succeeds(t, im.run("recover")) })

	mounted := base.copyFor(t)
	mounted.write(base.part("P3").Start+1024+0x34, []byte{1}) // The count of mounts.
	mounted.fails("has been mounted or repaired since", "recover")
	succeeds(t, mounted.run("recover", "--discard"))
	mounted.assertStep("none")

	newer := base.copyFor(t)
	newer.setJournalFormat(3)
	newer.fails("a newer storage-resizer", "convert")
	newer.fails("a newer storage-resizer", "recover", "--discard")

	for _, at := range []int64{16, 40} {
		im := base.copyFor(t)
		im.write(int64(place)+at, []byte{im.read(place.Extent())[at] + 1})
		im.fails("is damaged", "convert")
		im.discardsOnlyTheJournal()
	}

	base.unchangedBy(func() {
		cmd := exec.Command(resizer, base.command("recover", "--discard")...)
		cmd.Env = []string{"PATH=" + t.TempDir()}
		assert.Contains(t, runCommand(t, cmd).errOut, "install e2fsprogs", "a rollback that cannot be tried may yet work")
	})

	rotten := base.copyFor(t)
	file := rotten.open()
	record, err := place.Read(file)
	require.NoError(t, errors.Join(err, file.Close()))
	rotten.write(base.part("P3").Start+record.Log.First, []byte("rot!"))
	rotten.fails("would still have errors", "recover")
	assert.Contains(t, rotten.run("recover", "--force").errOut, "has errors after its rollback")
	rotten.assertStep("shrink")
	rotten.discardsOnlyTheJournal()
}

// A stand-in for resize2fs damages the filesystem, and then fails or claims success.
func TestAShrinkThatGoesWrongIsRolledBack(t *testing.T) {
	t.Parallel()
	base := fragileDisk(t)
	resize2fs, err := exec.LookPath("resize2fs")
	require.NoError(t, err)
	for why, script := range map[string]string{
		"resize2fs: exit status 3": `printf '%02000d' 0 1<>"$2"; exit 3`,
		"e2fsck: exit status":      `exec dd if=/dev/zero of="$2" bs=1 count=4 seek=1028 conv=notrunc`,
		"too large":                `exit 0`,
		"would damage the undo":    `exec dd if=/dev/zero of="$2" bs=1M count=1 seek=63 conv=notrunc`,
	} {
		im, dir := base.copyFor(t), t.TempDir()
		text := fmt.Sprintf("#!/bin/sh\n[ \"$2\" = -P ] && exec %s \"$@\"\n%s\n", resize2fs, script)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "script"), []byte(text), 0o600))
		im.tool("install", filepath.Join(dir, "script"), filepath.Join(dir, "resize2fs")) // A file that this process has written can be busy.
		cmd := exec.Command(resizer, im.command("convert")...)
		cmd.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
		r := runCommand(t, cmd)
		assert.Equal(t, 1, r.code)
		assert.Contains(t, r.errOut, why)
		assert.NoError(t, im.checkData(), why)
		im.assertStep("none")
	}
}

func TestAKilledProcessIsRunAgain(t *testing.T) {
	t.Parallel()
	im := fragileDisk(t)
	for _, line := range []string{"Shrinking", "Building ESP-B"} {
		cmd := exec.Command(resizer, im.command("convert")...)
		stderr, err := cmd.StderrPipe()
		require.NoError(t, errors.Join(err, cmd.Start()))
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), line) {
				_ = cmd.Process.Kill() // It may have finished already.
			}
		}
		_ = cmd.Wait()
	}
	succeeds(t, im.run("convert"))
	require.NoError(t, im.checkConverted())
}

// EVE checks and backs up while it runs, and shrinks, grows and restores during the next boot.
func TestEVEsSequence(t *testing.T) {
	t.Parallel()
	im, persist, config := fragileDisk(t), mountPoint(t, "/", "ext4"), t.TempDir()
	tree{"certs/ecdh.key.pem": []byte("key"), "checkpoint/lastconfig": []byte("config")}.writeTo(t, persist)
	tree{"server": []byte("controller.example")}.writeTo(t, config)
	persistBefore, persistErr := digestsIn(persist)
	configBefore, err := digestsIn(config)
	require.NoError(t, errors.Join(persistErr, err))
	flagFile := filepath.Join(config, "repartition-inprogress")
	paths := []string{"--backup-dir", filepath.Join(config, "backup-persist"), "--flag-file", flagFile}
	target := fmt.Sprint((im.part("P3").Size-im.check().SpaceToShrinkExt.NeededBytes)/1024, "K")

	im.assertStep("none", "--flag-file", flagFile)
	succeeds(t, run(t, append([]string{"backup", "--persist", persist, "--target", target}, paths...)...))
	im.assertStep("armed", "--flag-file", flagFile)
	assert.Equal(t, 1, run(t, append([]string{"cleanup"}, paths...)...).code)
	im.fails("shrink the data partition first", "grow")
	for range 2 { // Each boot runs both.
		succeeds(t, im.run("shrink", "--flag-file", flagFile, "--fix-errors"))
		im.assertStep("grow")
	}
	for range 2 {
		succeeds(t, im.run("grow", "--fix-errors"))
		succeeds(t, im.run("shrink", "--flag-file", flagFile, "--fix-errors"))
	}
	require.NoError(t, im.checkConverted())

	tree{"certs/ecdh.key.pem": []byte("kez")}.writeTo(t, persist)
	succeeds(t, run(t, append([]string{"restore", "--persist", persist, "--failure-marker", filepath.Join(config, "resize-failed.json"), "--persist-recreated", "--cleanup"}, paths...)...))
	succeeds(t, run(t, append([]string{"cleanup"}, paths...)...))
	im.assertStep("none", "--flag-file", flagFile)
	for dir, want := range map[string]digests{persist: persistBefore, config: configBefore} {
		got, err := digestsIn(dir)
		assert.NoError(t, want.compare(dir, got, err))
	}

	im.addToFAT(im.part("CONFIG").Extent, tree{"repartition-inprogress": []byte("grow-only\n")})
	im.assertStep("armed")
}

func TestBadFlagsExitWith2(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	paths := " --persist " + dir + "/persist --backup-dir " + dir + "/backup --flag-file " + dir + "/flag"
	for args, why := range map[string]string{
		"":                               "Usage",
		"resize":                         "Usage",
		"check":                          "--disk is required",
		"check disk.img":                 "is no flag",
		"check --disk d --sector 100":    "512 or 4096",
		"grow --disk d --imga 1.5G":      "is not a size",
		"grow --disk d --imga 99999999T": "out of range",
		"recover --discard --force":      "not both",
		"shrink --disk d":                "give --shrink-to",
		"backup" + paths:                 "either --target or --grow-only",
		"backup --target -5G" + paths:    "is not a size",
		"cleanup" + paths + " --backup-dir " + dir: "a folder of its own",
	} {
		r := run(t, strings.Fields(args)...)
		assert.Equal(t, 2, r.code, args)
		assert.Contains(t, r.errOut, why, args)
	}
	assert.Contains(t, succeeds(t, run(t, "convert", "--help")), "-fix-errors")
	assert.Contains(t, run(t, "check", "--disk", dir).errOut, "neither a block device nor an image file")
}
