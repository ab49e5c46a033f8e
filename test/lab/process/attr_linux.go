package process

import "syscall"

// dieWithParent covers the lab being killed. A group of its own keeps Ctrl-C from reaching a program before the lab does.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
