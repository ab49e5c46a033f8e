//go:build diskvm

package disk

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// guestDisk is the guest's only disk. Debian's cloud kernel needs no module for NVMe.
const guestDisk = "/dev/nvme0n1"

// guestModules are for FAT and the virtio port. A kernel may have some built in.
const guestModules = "fat vfat nls_cp437 nls_ascii virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_console"

// guestInit runs each line from a virtio port, and answers with its output and exit code.
const guestInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/sbin:/bin
mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs devtmpfs /dev
mkdir -p /lib/modules && mv /modules /lib/modules/$(uname -r) && depmod
for module in ` + guestModules + `; do modprobe $module; done
until [ -b ` + guestDisk + `p9 ] && [ -c /dev/vport0p1 ]; do sleep 0.1; done
exec <>/dev/vport0p1 >&0 2>&0
printf '\n@exit 0\n'
while read -r line; do
	(eval "$line") </dev/null
	printf '\n@exit %d\n' $?
done
`

// packInitramfs takes e2fsprogs, with their libraries, from the host.
const packInitramfs = `set -e; cd "$1"; modules=$2
mkdir -p bin modules proc sys dev persist config mnt
cp "$(command -v busybox)" bin/
for name in e2fsck resize2fs dumpe2fs debugfs tune2fs; do cp "$(command -v $name)" sbin/; done
for library in $(ldd bin/busybox sbin/* 2>/dev/null | grep -o '[[:space:]]/[^ ]*'); do cp -L --parents "$library" .; done
for name in ` + guestModules + `; do find "$modules" -name "$name.ko*" -exec cp {} modules/ ';'; done
find . | cpio --quiet -o -H newc -R 0:0 >../initramfs`

// system is what a guest boots.
type system struct{ kernel, initramfs string }

func buildSystem(t *testing.T) system {
	t.Helper()
	require.Equal(t, "amd64", runtime.GOARCH, "the guest runs this machine's programs, and its kernel is for amd64")
	for program, name := range map[string]string{"qemu-system-x86_64": "qemu-system-x86", "busybox": "busybox-static", "cpio": "cpio"} {
		_, err := exec.LookPath(program)
		require.NoError(t, err, "install %s", name)
	}
	kernel, modules := debianKernel(t)
	dir := t.TempDir()
	root := filepath.Join(dir, "root")
	_, err := output("go", "build", "-o", filepath.Join(root, "sbin", "storage-resizer"), "../../cmd/storage-resizer")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(root, "init"), []byte(guestInit), 0o700))
	_, err = output("sh", "-c", packInitramfs, "sh", root, modules)
	require.NoError(t, err)
	return system{kernel, filepath.Join(dir, "initramfs")}
}

// debianKernel unpacks one into the cache, once. It installs nothing.
func debianKernel(t *testing.T) (kernel, modules string) {
	t.Helper()
	root, err := inCache("disk-vm")
	require.NoError(t, err)
	if _, err := os.Stat(root); err != nil {
		partial := root + ".partial"
		err = unpack(partial, []string{"?reverse-depends(?exact-name(linux-image-cloud-amd64)) ?name(^linux-)"})
		require.NoError(t, err, "the kernel comes from apt, so run this on Debian")
		require.NoError(t, os.Rename(partial, root))
	}
	kernels, _ := filepath.Glob(root + "/boot/vmlinuz-*")
	require.NotEmpty(t, kernels, "remove %s", root)
	kernel = kernels[len(kernels)-1]
	release := strings.TrimPrefix(filepath.Base(kernel), "vmlinuz-")
	t.Log("Linux", release)
	modules = filepath.Join(root, "lib/modules", release)
	if _, err := os.Stat(modules); err != nil {
		modules = filepath.Join(root, "usr/lib/modules", release)
	}
	return kernel, modules
}

// guest is an emulated machine with one CPU, no network, and an image file for its disk.
type guest struct {
	t       *testing.T
	im      *image
	qemu    *exec.Cmd
	input   io.Writer
	answers *bufio.Scanner
	// console is the file with what the kernel and QEMU have said.
	console string
}

// boot passes further options to QEMU's -drive.
func (s system) boot(t *testing.T, im *image, driveOptions ...string) *guest {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	g := &guest{t: t, im: im, console: filepath.Join(t.TempDir(), "console")}
	drive := append([]string{"if=none,id=disk,format=raw,file=" + strings.ReplaceAll(im.path, ",", ",,")}, driveOptions...)
	g.qemu = exec.CommandContext(ctx, "nice", "qemu-system-x86_64",
		"-accel", "tcg", "-smp", "1", "-m", "512", "-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", s.kernel, "-initrd", s.initramfs, "-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off",
		"-serial", "file:/dev/stderr", "-chardev", "stdio,id=shell", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell,nr=1",
		"-drive", strings.Join(drive, ","),
		"-device", fmt.Sprintf("nvme,drive=disk,serial=test,logical_block_size=%d,physical_block_size=%[1]d", im.sector))
	g.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, consoleErr := os.Create(g.console)
	input, inputErr := g.qemu.StdinPipe()
	answers, answersErr := g.qemu.StdoutPipe()
	require.NoError(t, errors.Join(consoleErr, inputErr, answersErr))
	g.qemu.Stderr = console
	g.input = input
	g.answers = bufio.NewScanner(answers)
	require.NoError(t, errors.Join(g.qemu.Start(), console.Close()))
	t.Cleanup(g.kill)
	g.answer()
	return g
}

// kill loses all that the guest has not handed to its disk.
func (g *guest) kill() {
	_ = g.qemu.Process.Kill() // It may have been killed before.
	_ = g.qemu.Wait()
}

func (g *guest) start(line string) {
	g.t.Helper()
	g.t.Log("$", line)
	_, err := fmt.Fprintln(g.input, line)
	require.NoError(g.t, err)
}

// answer has both streams of a command in out.
func (g *guest) answer() result {
	g.t.Helper()
	var lines []string
	for g.answers.Scan() {
		digits, isLast := strings.CutPrefix(g.answers.Text(), "@exit ")
		if !isLast {
			lines = append(lines, g.answers.Text())
			continue
		}
		code, err := strconv.Atoi(digits)
		require.NoError(g.t, err)
		return result{code: code, out: strings.TrimSpace(strings.Join(lines, "\n"))}
	}
	console, _ := os.ReadFile(g.console)
	require.FailNow(g.t, "the guest has stopped", "%s\n%s", strings.Join(lines, "\n"), console)
	return result{}
}

// exits runs a line of shell, and returns its output.
func (g *guest) exits(code int, line string) string {
	g.t.Helper()
	g.start(line)
	r := g.answer()
	require.Equal(g.t, code, r.code, r.out)
	return r.out
}

// command is the line that runs the tool on the guest's disk, with the sizes of its recipe.
func (g *guest) command(name string, more ...string) string {
	inside := *g.im
	inside.path = guestDisk
	return "storage-resizer " + strings.Join(inside.command(name, more...), " ")
}
