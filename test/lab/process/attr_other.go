//go:build !linux

package process

import "syscall"

// dieWithParent has no equivalent here. The programs share the lab's process group, so Ctrl-C reaches them.
func dieWithParent() *syscall.SysProcAttr { return nil }
