package disk

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/size"
)

func TestBigallocIsDeclined(t *testing.T) {
	t.Parallel()
	r := fragile()
	r.mke2fs, r.written, r.deleted = []string{"-t", "ext4", "-b", "4096", "-O", "bigalloc", "-C", "16384"}, 10, 0
	im := r.unrecorded(t)
	im.declines("P3 has the feature bigalloc, with which it cannot be shrunk; use a larger disk, or reinstall")
	im.fails("bigalloc", "shrink", "--shrink-to", "32M", "--fix-errors")
	im.want.Margin = 31 * mib
	im.declines("bigalloc") // To delete files would not help.

	r.tail = 70 * mib
	assert.Equal(t, "grow", r.unrecorded(t).check().Decision)
}

// runWithResize2fs runs a command beside a resize2fs that claims a version.
func (im *image) runWithResize2fs(version, name string, more ...string) result {
	installed, err := exec.LookPath("resize2fs")
	require.NoError(im.tb, err)
	dir := im.tb.TempDir()
	script := fmt.Sprintf("#!/bin/sh\n[ $# = 0 ] || exec %s \"$@\"\necho 'resize2fs %s (1-Jan-2025)' >&2; exit 1\n", installed, version)
	tree{"script": []byte(script)}.writeTo(im.tb, dir)
	im.tool("install", filepath.Join(dir, "script"), filepath.Join(dir, "resize2fs")) // A file that this process has written can be busy.
	cmd := exec.Command(resizer, im.command(name, more...)...)
	cmd.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	return runCommand(im.tb, cmd)
}

// withOrphanFile gives P3 one after its files, and then deletes all but two of those.
func withOrphanFile(t *testing.T, inodes string, files int, fileSize int64) *image {
	t.Helper()
	r := fragile()
	r.mke2fs = []string{"-t", "ext4", "-g", "2048", "-N", inodes, "-b", "4096", "-O", "^resize_inode,^orphan_file,metadata_csum"}
	r.written, r.deleted, r.fileSize = files, 0, fileSize
	im := r.unrecorded(t)
	im.tool("tune2fs", "-O", "orphan_file", im.ext(im.part("P3").Extent))
	var script strings.Builder
	for i := range files - 2 {
		fmt.Fprintf(&script, "rm volumes/%03d/%05d\n", i/50, i)
	}
	im.debugfs(script.String())
	im.record()
	return im
}

var tune2fsRemedy = regexp.MustCompile("`(tune2fs .*)`")

func TestAnOrphanFileThatWouldBeSpoiledIsFound(t *testing.T) {
	t.Parallel()
	followRemedy := func(im *image, message string) {
		remedy := tune2fsRemedy.FindStringSubmatch(message)
		require.NotNil(im.tb, remedy, message)
		im.tool("sh", "-c", remedy[1])
		im.converts("shrink")
	}

	t.Run("its blocks move", func(t *testing.T) {
		t.Parallel()
		im := withOrphanFile(t, "512", 10, 4*mib)
		const why = "insufficient: P3 has an orphan file, which resize2fs 1.47.0 would spoil by moving it; install e2fsprogs 1.47.2 or later, or unmount P3"
		var message string
		im.unchangedBy(func() {
			message = succeeds(t, im.runWithResize2fs("1.47.0", "check"))
			assert.Contains(t, message, why)
			assert.Contains(t, im.runWithResize2fs("1.47.1", "convert", "--fix-errors").errOut, "would spoil")
			assert.Contains(t, im.runWithResize2fs("1.47.1", "shrink", "--shrink-to", "32M").errOut, "would spoil")
			assert.Contains(t, im.runWithResize2fs("1.46", "check").out, "resize2fs 1.46.0 does not know; install")
			assert.Contains(t, im.runWithResize2fs("1.47.2", "check").out, "\nshrink: ")
		})
		mounted := im.copyFor(t)
		mounted.debugfs("feature needs_recovery orphan_present")
		assert.Contains(t, mounted.runWithResize2fs("1.47.0", "check").out, why, "EVE checks while it is mounted")
		followRemedy(im, message)
	})
	t.Run("its inode is renumbered", func(t *testing.T) {
		t.Parallel()
		im := withOrphanFile(t, "128", 70, 50*size.KiB)
		im.declines("would spoil by renumbering it")
		assert.Contains(t, im.runWithResize2fs("1.47.2", "check").out, "would spoil by renumbering it")
		followRemedy(im, im.check().DecisionReason)
	})
	t.Run("it stays in place", func(t *testing.T) {
		t.Parallel()
		withOrphanFile(t, "512", 10, 50*size.KiB).converts("shrink")
	})
}
