package disk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/size"
)

// BenchmarkShrink moves 2 GiB of files out of the part that is cut off. Each side starts with a cold cache and ends synced.
func BenchmarkShrink(b *testing.B) {
	for name, files := range map[string]int{"large files": 64, "small files": 16384} {
		b.Run(name, func(b *testing.B) {
			base := withFilesAtTheEnd(b, files)
			data := base.part("P3")
			var plain, checkedPlain, ours []float64
			var peak int64
			for b.Loop() {
				alone := filepath.Join(b.TempDir(), "data.img")
				base.tool("cp", "--sparse=always", base.path, alone)
				base.tool("fallocate", "--collapse-range", "--offset", "0", "--length", fmt.Sprint(data.Start), alone) // At an offset, resize2fs would truncate the disk.
				require.NoError(b, os.Truncate(alone, data.Size))
				checking := timeCold(b, alone, func() { base.tool("e2fsck", "-f", "-y", alone) })
				resizing := timeCold(b, alone, func() { base.tool("resize2fs", alone, "5G") })
				plain, checkedPlain = append(plain, resizing), append(checkedPlain, checking+resizing)
				require.NoError(b, os.Remove(alone))

				im := base.copyFor(b)
				ours = append(ours, timeCold(b, im.path, func() { peak = max(peak, peakMemory(b, im.command("shrink", "--shrink-to", "5G"))) }))
				peak = max(peak, peakMemory(b, im.command("grow", "--imga", "400M", "--imgb", "400M", "--esp-b", "40M")))
				require.NoError(b, os.Remove(im.path))
			}
			median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ours), "s/shrink")
			b.ReportMetric(median(plain), "s/resize2fs")
			b.ReportMetric(median(checkedPlain), "s/e2fsck+resize2fs")
			b.ReportMetric(median(ours)/median(plain), "ratio")
			b.ReportMetric(float64(peak)/float64(mib), "peak-MiB")
			b.Logf("shrink %.2f, resize2fs %.2f", ours, plain)
		})
	}
}

// withFilesAtTheEnd has 8 GiB in P3. A filler takes the first 5 while the files are written.
func withFilesAtTheEnd(b *testing.B, files int) *image {
	b.Helper()
	r := oldEVE(8*gib, 0)
	r.written = 0
	im, dir := r.unrecorded(b), b.TempDir()
	tree{"file": noise(1, 2*gib/int64(files))}.writeTo(b, dir)
	script := fmt.Appendf(nil, "write /dev/null filler\nfallocate filler 0 %d\n", 5*gib/4096)
	for i := range files {
		if i%50 == 0 {
			script = fmt.Appendf(script, "mkdir /%d\ncd /%[1]d\n", i)
		}
		script = fmt.Appendf(script, "write %s/file %d\n", dir, i)
	}
	im.debugfs(string(script) + "cd /\nrm filler\n")
	return im
}

func timeCold(b *testing.B, path string, do func()) float64 {
	b.Helper()
	flush := func() {
		dev, err := device.Open(path, false)
		require.NoError(b, err)
		require.NoError(b, errors.Join(dev.File().Sync(), dev.DropCache(), dev.File().Close()))
	}
	flush()
	start := time.Now()
	do()
	seconds := time.Since(start).Seconds()
	flush()
	return seconds
}

// peakMemory runs the tool, and returns its own peak. The kernel's sum at its exit would include e2fsprogs.
func peakMemory(b *testing.B, args []string) (peak int64) {
	b.Helper()
	cmd, ended := exec.Command(resizer, args...), make(chan error)
	cmd.Stderr = &strings.Builder{}
	require.NoError(b, cmd.Start())
	go func() { ended <- cmd.Wait() }()
	for poll := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-ended:
			require.NoError(b, err, cmd.Stderr)
			return peak
		case <-poll:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			_, line, _ := strings.Cut(string(status), "VmHWM:")
			var kib int64
			_, _ = fmt.Sscan(line, &kib)
			peak = max(peak, kib*size.KiB)
		}
	}
}
