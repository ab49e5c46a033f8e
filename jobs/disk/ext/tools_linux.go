package ext

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"vmfailback.io/failback/jobs/disk/device"
	"vmfailback.io/failback/jobs/disk/layout"
	"vmfailback.io/failback/jobs/disk/relay"
	"vmfailback.io/failback/jobs/disk/size"
)

// Filesystem is one on a partition of a disk.
type Filesystem struct {
	Disk      device.Device
	Partition layout.Partition
}

// CheckTools names every program that a shrink needs and cannot find.
func CheckTools() error {
	missing := slices.DeleteFunc([]string{"e2fsck", "resize2fs", "dumpe2fs", "debugfs"}, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if len(missing) > 0 {
		return fmt.Errorf("%s cannot be found; install e2fsprogs, and put it on the PATH", strings.Join(missing, ", "))
	}
	return nil
}

// Section is the filesystem's partition.
func (f Filesystem) Section() *device.Section { return device.NewSection(f.Disk, f.Partition.Extent) }

func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "EXT2FS_NO_MTAB_OK=1")
	return cmd
}

// inspector returns a program that reads the disk by itself. No program that may write is ever given the disk.
func (f Filesystem) inspector(name string, args ...string) *exec.Cmd {
	// It opens the disk anew: an inherited descriptor would keep our lock alive if we were killed.
	return command(name, append(args, fmt.Sprintf("/proc/%d/fd/%d?offset=%d", os.Getpid(), f.Disk.File().Fd(), f.Partition.Start))...)
}

// complaint quotes the first lines in which a program says what is wrong.
func complaint(name string, output []byte, err error) error {
	var lines []string
	for line := range strings.Lines(string(output)) {
		routine := strings.HasPrefix(line, "Pass ") || strings.HasPrefix(line, name+" 1.") || strings.HasPrefix(line, "Resizing ")
		if line = strings.TrimSpace(line); line != "" && !routine {
			lines = append(lines, line)
		}
	}
	return fmt.Errorf("%s: %w: %.200q", name, err, strings.Join(lines, " "))
}

// Verify passes only a filesystem in which e2fsck finds no error. A stale total of free blocks is none.
func (f Filesystem) Verify() error {
	output, err := f.inspector("e2fsck", "-f", "-n").CombinedOutput()
	if err != nil {
		return complaint("e2fsck", output, err)
	}
	return nil
}

// ErrFlawed says that e2fsck has run, and has found errors or no filesystem.
var ErrFlawed = errors.New("it does not pass")

// VerifyView is Verify for what a partition would hold. Any error but ErrFlawed leaves the answer open.
func VerifyView(view io.ReaderAt, length int64) error {
	output, err := relay.Run(command("e2fsck", "-f", "-n", relay.Path), relay.Target{ReadWriter: readOnly{view}}, length)
	const uncorrected, unreadable = 4, 8
	var code relay.ExitError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &code) && code&^(uncorrected|unreadable) == 0:
		return fmt.Errorf("%w %w", ErrFlawed, complaint("e2fsck", output, err))
	}
	return complaint("e2fsck", output, err)
}

// Repair replays the journal, and with all, mends whatever else e2fsck finds. Only Verify says whether that worked.
func (f Filesystem) Repair(all bool) error {
	args := []string{"-y", "-E", "journal_only"}
	if all {
		args = []string{"-y", "-f"}
	}
	target := relay.Target{ReadWriter: f.Section(), Sync: func() error { return f.Disk.Sync(device.Repair) }}
	output, err := relay.Run(command("e2fsck", append(args, relay.Path)...), target, f.Partition.Size)
	const corrected = 1
	if err != nil && !errors.Is(err, relay.ExitError(corrected)) {
		return complaint("e2fsck", output, err)
	}
	return nil
}

var minimumLine = regexp.MustCompile(`minimum size of the filesystem: (\d+)`)

// MinimumBlocks is resize2fs's estimate of how far the filesystem can shrink.
func (f Filesystem) MinimumBlocks() (int64, error) {
	output, err := relay.Run(command("resize2fs", "-f", "-P", relay.Path), relay.Target{ReadWriter: readOnly{f.Section()}}, f.Partition.Size)
	match := minimumLine.FindSubmatch(output)
	if err != nil || match == nil {
		return 0, complaint("resize2fs", output, cmp.Or(err, errors.New("no estimate")))
	}
	return strconv.ParseInt(string(match[1]), 10, 64)
}

type readOnly struct{ io.ReaderAt }

func (readOnly) WriteAt([]byte, int64) (int, error) { return 0, errors.New("it tried to write") }

// Resize runs resize2fs with all its reads and writes going through the guard, which makes its syncs needless.
// It is forced, because Verify leaves no record of itself in the superblock.
func (f Filesystem) Resize(guard device.ReadWriter, blocks int64) error {
	output, err := relay.Run(command("resize2fs", "-f", relay.Path, strconv.FormatInt(blocks, 10)), relay.Target{ReadWriter: guard}, f.Partition.Size)
	if err != nil {
		return complaint("resize2fs", output, err)
	}
	return nil
}

// FreeExtents lists the free space in order, counted from the partition's start.
func (f Filesystem) FreeExtents(blockSize int64) ([]layout.Extent, error) {
	cmd := f.inspector("dumpe2fs")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	free, parseErr := parseFreeBlocks(stdout, blockSize)
	if err := errors.Join(parseErr, stdout.Close(), cmd.Wait()); err != nil {
		return nil, complaint("dumpe2fs", stderr.Bytes(), err)
	}
	return free, nil
}

func parseFreeBlocks(dump io.Reader, blockSize int64) (free []layout.Extent, err error) {
	lines := bufio.NewScanner(dump)
	lines.Buffer(nil, int(8*size.MiB)) // One line lists a whole block group.
	for lines.Scan() {
		list, found := strings.CutPrefix(lines.Text(), "  Free blocks: ")
		if !found || list == "" {
			continue
		}
		for run := range strings.SplitSeq(list, ", ") {
			from, to, _ := strings.Cut(run, "-")
			first, firstErr := strconv.ParseInt(from, 10, 64)
			last, lastErr := strconv.ParseInt(cmp.Or(to, from), 10, 64)
			if err := errors.Join(firstErr, lastErr); err != nil {
				return nil, err
			}
			free = append(free, layout.Extent{Start: first * blockSize, Size: (last - first + 1) * blockSize})
		}
	}
	return free, lines.Err()
}

// FileSizes returns the sizes of the files in some folders, by path. A folder that does not exist has none.
func (f Filesystem) FileSizes(folders []string) (map[string]int64, error) {
	const request = "ls -p /"
	cmd := f.inspector("debugfs", "-c", "-f", "-")
	cmd.Stdin = strings.NewReader(request + strings.Join(folders, "\n"+request) + "\n")
	output, err := cmd.Output()
	if err != nil {
		return nil, complaint("debugfs", output, err)
	}
	sizes, folder := map[string]int64{}, ""
	for line := range strings.SplitSeq(string(output), "\n") {
		if echoed, found := strings.CutPrefix(line, "debugfs: "+request); found {
			folder = echoed
		}
		// A file's line is /inode/mode/uid/gid/name/size/, and a folder's has no size.
		if fields := strings.Split(line, "/"); len(fields) == 8 && fields[6] != "" {
			if sizes[path.Join(folder, fields[5])], err = strconv.ParseInt(fields[6], 10, 64); err != nil {
				return nil, err
			}
		}
	}
	return sizes, nil
}
