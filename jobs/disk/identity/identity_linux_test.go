package identity_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"vmfailback.io/failback/jobs/disk/identity"
)

const key, config, ports = "certs/ek.cert.pem", "checkpoint/lastconfig", "status/nim/DevicePortConfigList/global.json"

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o750))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(content)
}

// mountEmpty puts a new filesystem at Persist, as far as the table of mounts can tell.
func mountEmpty(t *testing.T, p *identity.Paths) {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(dir, &stat))
	p.Persist = dir
	p.MountTable = filepath.Join(t.TempDir(), "mountinfo")
	write(t, p.MountTable, "", fmt.Sprintf("30 1 %d:%d / %s rw - ext4 /dev/sda9 rw\n", unix.Major(stat.Dev), unix.Minor(stat.Dev), dir))
}

func armed(t *testing.T) identity.Paths {
	t.Helper()
	dir := t.TempDir()
	p := identity.Paths{Backup: filepath.Join(dir, "backup"), Flag: filepath.Join(dir, "flag")}
	mountEmpty(t, &p)
	for _, name := range []string{key, config, ports, ".fscrypt/policies/1a", "vault/large"} {
		write(t, p.Persist, name, `"old"`)
	}
	write(t, p.Backup, "partial", "from an attempt that never set the flag")
	copied, err := p.Arm("78G")
	require.NoError(t, err)
	require.Equal(t, 4, copied)
	require.NoFileExists(t, filepath.Join(p.Backup, "partial"))
	return p
}

func TestWhatIsRestored(t *testing.T) {
	for _, c := range []struct{ name, live, want string }{
		{key, `"odd"`, `"old"`},
		{config, "newer", "newer"},
		{config, `"ol`, `"old"`},
		{config, "", `"old"`},
		{config, "\x00\x00\x00", `"old"`},
		{ports, `"newer"`, `"newer"`},
		{ports, `"cut sh`, `"old"`},
	} {
		p := armed(t)
		write(t, p.Persist, c.name, c.live)
		_, err := p.Restore()
		require.NoError(t, err)
		assert.Equal(t, c.want, read(t, p.Persist, c.name), c)
	}
}

func TestASecondBackupKeepsTheOnlySoundCopy(t *testing.T) {
	p := armed(t)
	mountEmpty(t, &p)
	_, err := p.Arm("70G")
	require.NoError(t, err)
	assert.Equal(t, "70G\n", read(t, p.Flag, ""))
	restored, err := p.Restore()
	require.NoError(t, err)
	assert.Equal(t, []string{".fscrypt/policies/1a", key, config, ports}, restored)
}

func TestADamagedBackupIsNotRestored(t *testing.T) {
	p := armed(t)
	write(t, p.Backup, key, "rot")
	write(t, p.Persist, key, "live")
	write(t, p.Backup, ".sha256sums", read(t, p.Backup, ".sha256sums")+"00  ../outside\n")
	_, err := p.Restore()
	assert.ErrorContains(t, err, "its backup is damaged")
	assert.ErrorContains(t, err, "list of digests is damaged")
	assert.Equal(t, "live", read(t, p.Persist, key))
}

func TestAPartialBackupIsOnlyRemoved(t *testing.T) {
	p := armed(t)
	require.NoError(t, os.Remove(filepath.Join(p.Backup, ".sha256sums")))
	require.NoError(t, os.Remove(p.Flag))
	write(t, p.Persist, key, "live")
	_, err := p.Restore()
	require.NoError(t, err)
	assert.Equal(t, "live", read(t, p.Persist, key))
	assert.NoDirExists(t, p.Backup)
}

func TestABackupThatFailsSetsNoFlag(t *testing.T) {
	p := armed(t)
	require.NoError(t, p.Disarm())
	p.Persist = filepath.Join(p.Persist, "typo")
	_, err := p.Arm("78G")
	assert.ErrorContains(t, err, "--persist")
	assert.NoFileExists(t, p.Flag)
}

func TestNoteRecreated(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "marker", `{"eve_release":"16.0.0","rc":"1"}`)
	require.NoError(t, identity.NoteRecreated(filepath.Join(dir, "marker")))
	assert.Equal(t, `{"eve_release":"16.0.0","persist_recreated":true,"rc":"1"}`+"\n", read(t, dir, "marker")) //nolint:testifylint // The boot script reads these very bytes.
}

func TestALostListOfDigestsIsNoSuccess(t *testing.T) {
	p := armed(t)
	write(t, p.Backup, ".sha256sums", "")
	_, err := p.Restore()
	assert.ErrorContains(t, err, "has no digest for")
}

func TestOnlyABackupMayBeTheBackupFolder(t *testing.T) {
	p, other := armed(t), t.TempDir()
	require.NoError(t, p.Validate())
	write(t, other, "notes.txt", "mine")
	for _, p.Backup = range []string{other, filepath.Dir(p.Flag), filepath.Join(p.Persist, "certs")} {
		assert.ErrorContains(t, p.Validate(), "a folder of its own")
	}
}

func TestTheKernelsTableOfMountsIsRead(t *testing.T) {
	p := armed(t)
	p.MountTable = ""
	_, err := p.Restore()
	assert.ErrorContains(t, err, "nothing is mounted at")

	p.Persist = "/proc"
	p.Backup = t.TempDir()
	_, err = p.Arm("78G")
	assert.ErrorContains(t, err, "/proc is proc")
}
