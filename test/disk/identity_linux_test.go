package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// mountPoint returns an empty folder at which, for the program, the given root of a kind of filesystem is mounted.
func mountPoint(t *testing.T, root, kind string) string {
	t.Helper()
	parent, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	dir := filepath.Join(parent, "mount point")
	var stat unix.Stat_t
	require.NoError(t, errors.Join(os.Mkdir(dir, 0o750), unix.Stat(dir, &stat)))
	table, err := os.OpenFile(mountTable, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	_, err = fmt.Fprintf(table, "30 1 %d:%d %s %s rw shared:1 - %s none rw\n", unix.Major(stat.Dev), unix.Minor(stat.Dev), root, strings.ReplaceAll(dir, " ", `\040`), kind)
	require.NoError(t, errors.Join(err, table.Close()))
	return dir
}

func identityFiles() tree {
	return tree{"certs/ecdh.key.pem": []byte("key"), "checkpoint/lastconfig": []byte("config")}
}

// host has a data filesystem and a CONFIG.
type host struct {
	t               *testing.T
	persist, config string
}

func newHost(t *testing.T) host {
	t.Helper()
	h := host{t, mountPoint(t, "/", "ext4"), t.TempDir()}
	identityFiles().writeTo(t, h.persist)
	return h
}

func backedUpHost(t *testing.T) host {
	t.Helper()
	h := newHost(t)
	succeeds(t, h.run("backup", "--target", "78G"))
	return h
}

func (h host) flag() string   { return filepath.Join(h.config, "repartition-inprogress") }
func (h host) backup() string { return filepath.Join(h.config, "backup-persist") }

func (h host) run(command string, more ...string) result {
	return run(h.t, slices.Concat([]string{command, "--persist", h.persist, "--backup-dir", h.backup(), "--flag-file", h.flag()}, more)...)
}

func (h host) files() []digests {
	persist, persistErr := digestsIn(h.persist)
	config, configErr := digestsIn(h.config)
	require.NoError(h.t, errors.Join(persistErr, configErr))
	return []digests{persist, config}
}

// refuses expects exit code 1, and no change to any file.
func (h host) refuses(why, command string, more ...string) {
	h.t.Helper()
	before := h.files()
	r := h.run(command, more...)
	assert.Equal(h.t, 1, r.code, "%s %v", command, more)
	assert.Contains(h.t, r.errOut, why)
	assert.True(h.t, assert.ObjectsAreEqual(before, h.files()), "%s %v changed files", command, more)
}

func (h host) assertConfigIsEmpty() {
	h.t.Helper()
	left, err := os.ReadDir(h.config)
	require.NoError(h.t, err)
	assert.Empty(h.t, left)
}

func TestOnlyTheDataFilesystemIsBackedUpOrRestored(t *testing.T) {
	t.Parallel()
	for why, elsewhere := range map[string]string{
		"nothing is mounted at": t.TempDir(),
		"is tmpfs":              mountPoint(t, "/", "tmpfs"),
		"only the folder":       mountPoint(t, "/persist", "ext4"),
	} {
		h := backedUpHost(t)
		h.persist = elsewhere
		h.refuses(why, "restore")
		h.refuses(why, "restore", "--cleanup", "--persist-recreated")

		identityFiles().writeTo(t, elsewhere) // Stray copies prove nothing.
		h.refuses(why, "restore", "--cleanup")
		require.NoError(t, os.RemoveAll(h.flag()))
		h.refuses(why, "cleanup")
		h.config = t.TempDir()
		h.refuses(why, "backup", "--target", "78G")
	}
}

func TestARecreatedDataFilesystemIsRestored(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ext3", "zfs"} {
		h := backedUpHost(t)
		want := h.files()[0]
		h.persist = mountPoint(t, "/", kind)
		succeeds(t, h.run("restore", "--cleanup"))
		assert.Equal(t, want, h.files()[0])
		h.assertConfigIsEmpty()
	}
}

func TestAMistypedPathRemovesNothing(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"restore"}, {"restore", "--cleanup"}, {"cleanup"}, {"backup", "--grow-only"}} {
		h := backedUpHost(t)
		h.refuses("--flag-file", command[0], append(command[1:], "--flag-file", h.flag()+"-typo")...)
	}
	h := backedUpHost(t)
	h.refuses("--backup-dir", "restore", "--cleanup", "--backup-dir", h.backup()+"-typo")
}

// A power cut leaves that just before the flag is set, and just after it is removed.
func TestACompleteBackupWithoutItsFlag(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"restore", "--cleanup"}, {"cleanup"}, {"backup", "--grow-only"}, {"backup", "--target", "70G"}} {
		h := backedUpHost(t)
		require.NoError(t, os.Remove(h.flag()))
		h.refuses("--flag-file", "restore")

		tree{"certs/ecdh.key.pem": []byte("rot")}.writeTo(t, h.persist)
		h.refuses("may be the only sound copy of certs/ecdh.key.pem", command[0], command[1:]...)

		identityFiles().writeTo(t, h.persist)
		succeeds(t, h.run(command[0], command[1:]...))
		if command[0] != "backup" {
			h.assertConfigIsEmpty()
		}
	}
}

func TestABackupThatHasLostItsDigestsIsKept(t *testing.T) {
	t.Parallel()
	h := backedUpHost(t)
	require.NoError(t, os.Remove(filepath.Join(h.backup(), ".sha256sums")))
	h.refuses("has no digests", "backup", "--target", "78G")
}

func TestAShrinkIsNotAskedForWithoutIdentityFiles(t *testing.T) {
	t.Parallel()
	h := host{t, mountPoint(t, "/", "ext4"), t.TempDir()}
	h.refuses("has no identity files", "backup", "--target", "78G")

	h.persist = t.TempDir() // Growing leaves the data alone, so that need not be mounted.
	succeeds(t, h.run("backup", "--grow-only"))
	succeeds(t, h.run("restore", "--cleanup"))
	h.assertConfigIsEmpty()
}
