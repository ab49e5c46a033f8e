// Package relay runs a program on a stand-in file, and carries out its reads and writes somewhere else.
//
// The stand-in is an empty, sparse file in memory. Under ptrace, each read's buffer is filled in afterwards, and each
// write is copied out. The program never has the real disk open, so a call that is not relayed cannot harm it.
package relay

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"vmfailback.io/failback/jobs/disk/device"
)

// Path is the stand-in's name in the program's arguments.
const Path = "/proc/self/fd/3"

// ExitError is a program's exit code, if that is not 0.
type ExitError int

func (e ExitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Target is where a program's reads, writes and syncs go.
type Target struct {
	device.ReadWriter
	// Sync is nil if the program's syncs do not matter.
	Sync func() error
}

// Run runs a program whose Path has the length and the content of target, and returns the end of what it printed.
func Run(cmd *exec.Cmd, target Target, length int64) ([]byte, error) {
	standIn, err := newStandIn(target, length)
	if err != nil {
		return nil, err
	}
	defer standIn.close()
	output, err := memoryFile("output")
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()

	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = []*os.File{standIn.file}, output, output
	err = trace(cmd, standIn)
	if err == nil {
		err = standIn.checkNothingMissed()
	}
	const mostQuoted = 4 << 10
	printed, _ := output.Seek(0, io.SeekEnd) // What it printed only explains an error.
	text, _ := io.ReadAll(io.NewSectionReader(output, max(printed-mostQuoted, 0), mostQuoted))
	return text, err
}

// syscallInfo is the kernel's ptrace_syscall_info, which is the same on every architecture.
type syscallInfo struct {
	Op   uint8
	_    [3]byte
	Arch uint32
	_    [2]uint64
	// Value is the call's number on entry, and its result on exit.
	Value int64
	Args  [6]uint64
}

type tracer struct {
	standIn *standIn
	// entered has each thread's present call.
	entered map[int]syscallInfo
}

func trace(cmd *exec.Cmd, standIn *standIn) error {
	runtime.LockOSThread() // Only the thread that started the program may trace it.
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("it cannot be run under ptrace; a container needs the capability SYS_PTRACE: %w", err)
	}
	pid, t := cmd.Process.Pid, tracer{standIn, map[int]syscallInfo{}}
	defer func() { _ = cmd.Process.Release() }()

	var failure error
	for {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case status.Stopped() && failure == nil:
			if failure = t.resume(thread, status); failure != nil {
				_ = unix.Kill(pid, unix.SIGKILL) // The loop goes on until it is gone.
			}
		case status.Stopped() || thread != pid:
		case failure != nil:
			return failure
		case status.Signaled():
			return fmt.Errorf("it was ended by a signal: %s", status.Signal())
		case status.ExitStatus() != 0:
			return ExitError(status.ExitStatus())
		default:
			return nil
		}
	}
}

// resume handles a thread's stop, and lets it run to the next.
func (t tracer) resume(thread int, status unix.WaitStatus) error {
	const atSyscall = unix.SIGTRAP | 0x80
	var err error
	var deliver unix.Signal
	switch signal := status.StopSignal(); signal {
	case atSyscall:
		err = t.follow(thread)
	case unix.SIGTRAP, unix.SIGSTOP: // The program or a thread has started. e2fsprogs reads bitmaps with several.
		err = unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL)
	default:
		deliver = signal
	}
	if err == nil {
		err = unix.PtraceSyscall(thread, int(deliver))
	}
	if errors.Is(err, unix.ESRCH) { // It was killed meanwhile, which the next wait shows.
		return nil
	}
	return err
}

func (t tracer) follow(thread int) error {
	var info syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	const is64Bit = 1 << 31
	switch {
	case errno != 0:
		return fmt.Errorf("its calls cannot be read, which takes Linux 5.3: %w", errno)
	case info.Arch&is64Bit == 0:
		return errors.New("it is a 32-bit program; install a 64-bit one")
	case info.Op == unix.PTRACE_SYSCALL_INFO_ENTRY:
		t.entered[thread] = info
		return nil
	case info.Value < 0:
		return nil
	}
	entry, known := t.entered[thread]
	if !known {
		return nil
	}
	return t.standIn.relay(call{thread: thread, number: entry.Value, args: entry.Args, result: info.Value})
}
