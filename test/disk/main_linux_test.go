package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// resizer is the program under test.
var resizer string

// mountTable is the file that the program reads in place of /proc/self/mountinfo.
var mountTable string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "storage-resizer-")
	if err == nil {
		resizer = filepath.Join(dir, "storage-resizer")
		mountTable = filepath.Join(dir, "mountinfo")
		_, buildErr := output("go", "build", "-ldflags", "-X 'main.mountTable="+mountTable+"'", "-o", resizer, "../../cmd/storage-resizer")
		err = errors.Join(buildErr, os.WriteFile(mountTable, nil, 0o600), provideTools())
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// packages are Debian's names for each program's package, and for the libraries that a small system may lack.
var packages = map[string][]string{
	"sgdisk": {"gdisk", "libpopt0"}, "mkfs.fat": {"dosfstools"}, "mcopy": {"mtools"}, "debugfs": {"e2fsprogs", "libss2"},
}

// inCache returns a folder's path in the lab's cache.
func inCache(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Abs(filepath.Join(cmp.Or(os.Getenv("FAILBACK_LAB_CACHE"), filepath.Join(cache, "failback-lab")), name))
}

// provideTools unpacks what is missing into the cache. That needs no privileges, and installs nothing.
func provideTools() error {
	root, err := inCache("disk-tools")
	if err != nil {
		return err
	}
	err = errors.Join(os.Setenv("MTOOLS_SKIP_CHECK", "1"), os.Setenv("LC_ALL", "C.UTF-8"),
		os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin:"+root+"/usr/sbin:"+root+"/sbin:"+root+"/usr/bin"))
	var missing []string
	for program, names := range packages {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, names...)
		}
	}
	if err == nil && len(missing) > 0 {
		err = unpack(root, missing)
	}
	if err != nil {
		return fmt.Errorf("install gdisk, dosfstools, mtools and e2fsprogs: %w", err)
	}
	libraries, err := filepath.Glob(root + "/usr/lib/*-linux-*")
	more, moreErr := filepath.Glob(root + "/lib/*-linux-*")
	return errors.Join(err, moreErr, os.Setenv("LD_LIBRARY_PATH", strings.Trim(strings.Join(slices.Concat(libraries, more, []string{os.Getenv("LD_LIBRARY_PATH")}), ":"), ":")))
}

func unpack(root string, names []string) error {
	work, err := os.MkdirTemp("", "packages-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	const script = `set -e; cd "$1"; root=$2; shift 2
mkdir -p lists/partial "$root"
apt="apt-get -q -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD"
$apt update || true # One source that is down need not matter.
$apt download "$@"
for package in *.deb; do dpkg-deb --extract "$package" "$root"; done`
	_, err = output("sh", append([]string{"-c", script, "sh", work, root}, names...)...)
	return err
}

func output(program string, args ...string) (string, error) {
	text, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %.1000s", program, strings.Join(args, " "), err, text)
	}
	return string(text), err
}

type result struct {
	code        int
	out, errOut string
}

func run(tb testing.TB, args ...string) result {
	tb.Helper()
	return runCommand(tb, exec.Command(resizer, args...))
}

func runCommand(tb testing.TB, cmd *exec.Cmd) result {
	tb.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err := cmd.Run()
	require.NotNil(tb, cmd.ProcessState, err)
	return result{cmd.ProcessState.ExitCode(), out.String(), errOut.String()}
}

func succeeds(tb testing.TB, r result) string {
	tb.Helper()
	require.Zero(tb, r.code, r.out+r.errOut)
	return r.out
}
