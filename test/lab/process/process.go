// Package process runs the lab's programs, on loopback, and leaves none behind.
package process

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Process is a program that was started.
type Process struct {
	cmd *exec.Cmd
	// Log is the file that holds its output.
	Log  string
	done chan struct{}
}

// Start runs a program with exactly the given environment, and appends its output to a file.
func Start(log string, env []string, program string, args ...string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append([]string{}, env...), out, out, dieWithParent()
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	p := &Process{cmd: cmd, Log: log, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // State has the outcome.
		close(p.done)
	}()
	return p, nil
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// State returns how the process ended, or nil while it runs.
func (p *Process) State() *os.ProcessState {
	select {
	case <-p.done:
		return p.cmd.ProcessState
	default:
		return nil
	}
}

// Signal signals the process, if it still runs.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process as a power cut would, and waits for that.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Tail returns the end of the log.
func (p *Process) Tail() string {
	const most = 3000
	text, _ := os.ReadFile(p.Log)
	return string(text[max(0, len(text)-most):])
}

// CPU returns the processor time of a process that has ended.
func (p *Process) CPU() time.Duration { return p.State().UserTime() + p.State().SystemTime() }

var handedOut sync.Map

// FreeAddress returns an unused loopback address. Its port is below the ephemeral range, so no
// outgoing connection takes it before the program does.
func FreeAddress() string {
	const first, count = 15000, 17000
	for {
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(first+rand.IntN(count)))
		if _, taken := handedOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
}
