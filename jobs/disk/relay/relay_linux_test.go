package relay_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"vmfailback.io/failback/jobs/disk/relay"
)

// With this variable set, the test binary is the program that is relayed.
const actVariable = "RELAY_TEST_ACT"

var acts = map[string]func(*os.File) error{
	"everything": func(file *os.File) error {
		word := make([]byte, 3)
		_, readErr := file.ReadAt(word, 1)
		_, writeErr := file.WriteAt(word, 5)
		_, seekErr := file.Seek(8, io.SeekStart)
		_, nextErr := file.WriteString("XY")
		punchErr := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 2)
		return errors.Join(readErr, writeErr, seekErr, nextErr, punchErr, file.Sync(), file.Truncate(4))
	},
	"pwritev": func(file *os.File) error {
		_, err := unix.Pwritev(int(file.Fd()), [][]byte{[]byte("X")}, 0)
		return err
	},
	"mmap": func(file *os.File) error {
		memory, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_WRITE, unix.MAP_SHARED)
		copy(memory, "X")
		return err
	},
	"fail": func(*os.File) error { return errors.New("as asked") },
}

func TestMain(m *testing.M) {
	act := acts[os.Getenv(actVariable)]
	if act == nil {
		os.Exit(m.Run())
	}
	file, err := os.OpenFile(relay.Path, os.O_RDWR, 0)
	if err := cmp.Or(err, act(file)); err != nil {
		fmt.Println(err)
		os.Exit(3)
	}
}

func TestRun(t *testing.T) {
	const before = "abcdefghijkl"
	for act, want := range map[string]struct {
		content, err, output string
		syncs                int
	}{
		"everything": {"\x00\x00cdebcdXYkl", "<nil>", "", 1},
		"pwritev":    {before, "which is not relayed", "", 0},
		"mmap":       {before, "a call that is not relayed", "", 0},
		"fail":       {before, "exit status 3", "as asked", 0},
	} {
		target, err := os.Create(filepath.Join(t.TempDir(), "target"))
		require.NoError(t, err)
		_, err = target.WriteString(before)
		require.NoError(t, err)
		cmd, syncs := exec.Command(os.Args[0]), 0
		cmd.Env = append(os.Environ(), actVariable+"="+act, "GORACE=atexit_sleep_ms=0")
		output, err := relay.Run(cmd, relay.Target{ReadWriter: target, Sync: func() error { syncs++; return nil }}, int64(len(before)))
		assert.Contains(t, fmt.Sprint(err), want.err, act)
		assert.Contains(t, string(output), want.output, act)
		assert.Equal(t, want.syncs, syncs, act)
		content, err := os.ReadFile(target.Name())
		require.NoError(t, errors.Join(err, target.Close()))
		assert.Equal(t, want.content, string(content), act)
	}
}
